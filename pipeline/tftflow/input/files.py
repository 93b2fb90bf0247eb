"""Which files an input names, which split each is in, and what format each holds."""

from __future__ import annotations

import contextlib
import glob
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tftflow.columns.parsed import spread
from tftflow.columns.read_spec import InputFile
from tftflow.errors import TftflowError, explained, listed
from tftflow.formats import streams
from tftflow.formats.base import InputFormat
from tftflow.formats.jsonl.reader import has_several_rows, start_of
from tftflow.formats.registry import INPUT_FORMATS
from tftflow.formats.tfds import reader as tfds_input
from tftflow.system import globs, storage

_KEY = ("input", "files")
_HIDDEN = re.compile(r"(^|/)([._]|~\$)|(_\$folder\$|\.crc|\.partial|(^|/)(Thumbs\.db|desktop\.ini))$")
_NOT_DATA = re.compile(r"\.(md|pbtxt|ya?ml|html|py|ipynb|pdf|avsc)$|(^|/)(README|LICENSE)(\.txt)?$", re.IGNORECASE)
_ABOUT_DATA = re.compile(r"(?i)(^|[/._-])(schema|meta(data)?|manifest|info|config|datapackage)\.json$")
# JSON that is not rows: an object over several lines, an array of something else, or a document below a comment.
_OTHER_JSON = re.compile(
    r'\s*((#|//|```)[^\n]*+\s*+)*+((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\[|\[\s*("[^"\n]*"|[-\d.]+)\s*,)'
)
_SPLIT_FOLDER = re.compile(r"(?:transformed_examples/)?Split-([A-Za-z0-9][A-Za-z0-9_-]*)/")
_LONGEST_BY_CHANCE = 4096  # bytes of text that inflate without an error
# What a table keeps beside its files, as a glob.
_TABLE_LOGS = {"Delta Lake": "_delta_log/*.json", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie/hoodie.*"}
_FOREIGN = {
    rb"PK\x03\x04": "a zip archive or an Excel workbook",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"(?s).{257}ustar[\x00 ][0 ]": "a tar archive",
    rb"ARROW1\x00": "an Arrow file",
    rb"SQLite format 3\x00": "an SQLite database",
    rb"%PDF-": "a PDF",
    rb"(?i)\s*<(\?xml|!doctype|html)": "XML or HTML",
}


def find_files(patterns: Mapping[str, Sequence[str]] | Sequence[str]) -> tuple[list[InputFile], list[str]]:
    """Each named file once, and notes on what was left out."""
    by_split: Mapping[str | None, Sequence[str]]
    by_split = dict(patterns.items()) if isinstance(patterns, Mapping) else {None: patterns}
    if not by_split or not all(by_split.values()):
        raise TftflowError("No input is given. Pass --input, or set input.files in the config.", _KEY)
    found: dict[str, InputFile] = {}
    notes: list[str] = []
    checked: set[str] = set()
    for split, some in by_split.items():
        for file in (file for pattern in some for file in _expand(pattern, notes, checked)):
            file = replace(file, split=split or file.split)
            if (other := found.setdefault(file.path, file)).split != file.split:
                raise TftflowError(
                    f"{file.path} is in both split {other.split!r} and split {file.split!r}. Name it in one.", _KEY
                )
    files = list(found.values())
    if (loose := [file.path for file in files if file.split is None]) and len(loose) < len(files):
        raise TftflowError(
            f"The input has ready splits, but {loose[0]} is in none. List the files by split: "
            "input.files: {train: ..., eval: ...}.",
            _KEY,
        )
    return files, notes


def _expand(pattern: str, notes: list[str], checked: set[str]) -> list[InputFile]:
    with explained(pattern):
        if storage.exists(pattern):
            return [InputFile(*storage.stat(pattern))]
        below = storage.list_files(pattern)
        files = _folder_files(pattern, below, notes) if below else _glob_files(pattern)
    for file in spread([file for file in files if file.path.endswith(".parquet")], 8):
        _refuse_table(storage.parent(file.path), checked)
    if not files:
        raise TftflowError(
            f"No data file matches {pattern}. Check the path; in a folder or a glob, names that start with "
            "'.' or '_' are left out.",
            _KEY,
        )
    return files


def _refuse_table(folder: str, checked: set[str]) -> None:
    """A table's folder also holds the files that it has deleted or rewritten, and only its log tells which."""
    while folder not in checked and folder.count("/") > storage.is_remote(folder):
        checked.add(folder)
        for table, log in _TABLE_LOGS.items():
            with contextlib.suppress(PermissionError):  # access may start further down
                if globs.match(storage.join(glob.escape(folder), log)):
                    raise TftflowError(
                        f"{folder} is a table of {table} (it has {log.partition('/')[0]}/), so some of its files may "
                        "hold rows that it has deleted. Export the table to plain Parquet, or list its live files by "
                        "name in input.files.",
                        _KEY,
                    )
        folder = storage.parent(folder)


def _glob_files(pattern: str) -> list[InputFile]:
    if not re.search(r"[*?[]", pattern):
        return []
    fixed = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
    asks_for_hidden = _HIDDEN.search(storage.relative(pattern, fixed))

    def visible(wanted: str) -> list[InputFile]:
        files = [InputFile(*file) for file in globs.match(wanted)]
        return [file for file in files if asks_for_hidden or not _HIDDEN.search(storage.relative(file.path, fixed))]

    return visible(pattern) or visible(storage.join(pattern, "**"))  # a glob of folders


def _folder_files(folder: str, below: list[storage.FileInfo], notes: list[str]) -> list[InputFile]:
    named = {storage.relative(file.path, folder): file for file in below}
    visible = {name: file for name, file in named.items() if not _HIDDEN.search(name)}
    if "_SUCCESS" not in named and any(name.startswith("_runs/") for name in named):
        raise TftflowError(f"{folder} is the output of a run that has not finished. Run that job to its end.", _KEY)
    ready = {name: found[1] for name in visible if (found := _SPLIT_FOLDER.match(name))}
    if not ready and (prepared := tfds_input.prepared_files(list(visible.values()), notes)) is not None:
        return prepared
    data = [name for name in ready or visible if not _NOT_DATA.search(name)]
    notices = _json_notices({name: visible[name] for name in data}, "transform_fn/saved_model.pb" in visible)
    data = [name for name in data if name not in notices]
    if (others := sorted(visible.keys() - set(data))) and "transform_fn/saved_model.pb" not in visible:
        notes.append(f"Not read as data in {folder}: {listed(others, 5)}.")
    return [InputFile(*visible[name], ready.get(name)) for name in data]


def _json_notices(files: Mapping[str, storage.FileInfo], is_output: bool) -> set[str]:
    """The .json files that describe the data beside them. BigQuery and Spark give that name to data too."""
    named = {name for name in files if name.lower().endswith(".json")}
    others = files.keys() - named
    if is_output or not named:
        return named
    notices = set(filter(_ABOUT_DATA.search, named))
    if others and not INPUT_FORMATS["jsonl"].recognizes("", streams.read_head(files[min(others)].path)):
        notices |= {name for name in named - notices if not has_several_rows(streams.read_head(files[name].path))}
    return notices if others or notices != named else set()


def detect_format(path: str, head: streams.Head) -> InputFormat:
    """The format that a file's first bytes show. The default is CSV, which has no mark of its own."""
    for input_format in INPUT_FORMATS.values():
        if input_format.recognizes(path, head):
            return input_format
    if what := _foreign_format(head):
        raise TftflowError(
            f"{path} is {what}. tftflow reads CSV, JSON and TFRecord files, compressed or not, Parquet and Avro: "
            "convert the file, or leave it out of the input. If it is CSV after all, give --input_format=csv.",
            _KEY,
        )
    return INPUT_FORMATS["csv"]


def _foreign_format(head: streams.Head) -> str | None:
    """What a file is, if its first bytes show something that we cannot read."""
    for magic, what in _FOREIGN.items():
        if re.match(magic, head.data):
            return what
    if _OTHER_JSON.match(start_of(head)):
        return "JSON, but neither one object a line nor one array of objects alone"
    if streams.codec_of(head.data):
        return "compressed twice"
    return "compressed with zlib" if _is_zlib(head.data) else None


def _is_zlib(start: bytes) -> bool:
    """Its two bytes of magic also start text, such as a column x in Hive's files."""
    stream = zlib.decompressobj()
    try:
        return bool(stream.decompress(start, 1 << 20)) and (stream.eof or len(start) > _LONGEST_BY_CHANCE)
    except zlib.error:
        return False
