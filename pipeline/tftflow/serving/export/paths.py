"""Takes out of a SavedModel the paths that tracing a fit left in it. Stored fits have them too, so it is done here."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

from tftflow.graph.subgraph import all_nodes

_STEP_MESSAGE = re.compile(rb".+\.py:(\w+ must return one row for each row)", re.DOTALL)


def remove_paths(folder: str) -> None:
    """Rewrites the graph of the SavedModel in a local folder, if it holds any path."""
    path = Path(folder, "saved_model.pb")
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    is_changed = False
    for node in all_nodes(saved.meta_graphs[0].graph_def):
        if _rename_table(node) or _shorten_message(node):
            is_changed = True
    if is_changed:
        path.write_bytes(saved.SerializeToString(deterministic=True))
        Path(folder, "fingerprint.pb").unlink(missing_ok=True)  # It is optional, and describes the file as it was.


def _rename_table(node: Any) -> bool:
    """Replaces a table's name by its hash if it holds a path, and tells whether it did.

    TensorFlow names a table after the path of the file that it was first read from.
    """
    if "HashTable" not in node.op or "shared_name" not in node.attr or b"/" not in node.attr["shared_name"].s:
        return False
    name = node.attr["shared_name"]
    name.s = f"table_{hashlib.sha256(name.s).hexdigest()[:32]}".encode()
    return True


def _shorten_message(node: Any) -> bool:
    """Takes the path out of the assertion of a `python` step, and tells whether this node held one."""
    if node.op != "Const":
        return False
    texts = node.attr["value"].tensor.string_val
    message = _STEP_MESSAGE.fullmatch(texts[0]) if len(texts) == 1 else None
    if message is None:
        return False
    texts[0] = message[1]
    return True
