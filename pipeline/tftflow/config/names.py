"""Names that TensorFlow, Keras and file systems all take."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable

TRANSFORM_FN = "transform_fn"  # TFT's, for the folder and for the function that is saved in it

_MAX_LENGTH = 100


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Returns a safe, unique name for each. A name that is safe already stays, and their order does not matter.

    Uniqueness ignores case, as some file systems do.
    """
    wanted = {name: _simplified(name) for name in names}
    taken: set[str] = set()
    for name in sorted(wanted, key=lambda name: (wanted[name] != name, name)):
        stem, number = wanted[name], 1
        while wanted[name].lower() in taken:
            number += 1
            wanted[name] = f"{stem}_{number}"
        taken.add(wanted[name].lower())
    return wanted


def _simplified(name: str) -> str:
    if keyword.iskeyword(name) or name == "self":  # A signature's inputs become Python parameters.
        return f"{name}_"
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) and len(name) <= _MAX_LENGTH:
        return name
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", unaccented))[:_MAX_LENGTH]
    return _simplified(stem) if stem[:1].isalpha() else f"column_{stem}".rstrip("_")
