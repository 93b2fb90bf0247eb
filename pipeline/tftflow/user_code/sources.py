"""A user's module and the sibling modules that it imports, found without running any of them."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterator

from tftflow.errors import TftflowError
from tftflow.system import storage

_KEY = ("preprocessing", "module_file")
_MAX_BYTES = 8 << 20


def module_sources(path: str) -> dict[str, bytes]:
    """Returns the source files by their path below the import root. The module itself is the first.

    The root is the module's folder, or the folder above its package when it imports its siblings through that
    package (``from models import features`` in ``models/preprocessing.py``, or ``from . import features``).
    """
    if not path.endswith(".py") or not storage.exists(path):
        raise TftflowError(f"{path} is not a .py file that exists. Check the path.", _KEY)
    root = _import_root(path)
    module_file = storage.relative(path, root)
    sources = {module_file: _read(path)}
    pending = [module_file]
    while pending:
        name = pending.pop()
        tree = _parse(sources[name], storage.join(root, name))
        for candidate in _candidates(name, tree, posixpath.dirname(module_file)):
            if candidate not in sources and storage.exists(storage.join(root, candidate)):
                sources[candidate] = _read(storage.join(root, candidate))
                pending.append(candidate)
    if sum(map(len, sources.values())) > _MAX_BYTES:
        raise TftflowError(
            f"{path} and its siblings pass {_MAX_BYTES >> 20} MB, too much to travel in a job graph. "
            "Install them as a package, and give --preprocessing_fn=package.module.name.",
            _KEY,
        )
    return sources


def _read(path: str) -> bytes:
    return storage.read_bytes(path, _MAX_BYTES + 1)


def _parse(source: bytes, path: str) -> ast.Module:
    try:
        return ast.parse(source, path)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        text = (getattr(error, "text", None) or "").strip()
        raise TftflowError(f"{path}:{line}: SyntaxError: {getattr(error, 'msg', error)}\n    {text}") from None


def _imports(tree: ast.Module) -> Iterator[tuple[int, list[str]]]:
    """Yields each import's count of leading dots, and its dotted name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, alias.name]) for alias in node.names)


def _import_root(path: str) -> str:
    folder = storage.parent(path)
    levels_up = 0
    for dots, parts in _imports(_parse(_read(path), path)):
        levels_up = max(levels_up, dots or _package_depth(folder, parts))
    folder_names = folder.split("/")
    return "/".join(folder_names[: len(folder_names) - levels_up]) or "/"


def _package_depth(folder: str, parts: list[str]) -> int:
    """Returns how many of an absolute import's first names are this folder's last ones, if it imports a sibling."""
    if any(storage.exists(storage.join(folder, parts[0]) + ending) for ending in (".py", "/__init__.py")):
        return 0
    folder_names = folder.split("/")
    for depth in reversed(range(1, min(len(parts), len(folder_names)))):
        if folder_names[-depth:] == parts[:depth] and storage.exists(storage.join(folder, f"{parts[depth]}.py")):
            return depth
    return 0


def _candidates(name: str, tree: ast.Module, home: str) -> Iterator[str]:
    """Yields the files that a source's imports could mean. ``home`` is the folder of the user's module."""
    package = name.split("/")[:-1]
    targets = [package]
    for dots, parts in _imports(tree):
        if dots:
            targets.append(package[: len(package) - dots + 1] + parts)
        else:
            targets += [parts, [*home.split("/"), *parts]] if home else [parts]
    for stem in dict.fromkeys("/".join(parts[: end + 1]) for parts in targets for end in range(len(parts))):
        yield f"{stem}.py"
        yield f"{stem}/__init__.py"
