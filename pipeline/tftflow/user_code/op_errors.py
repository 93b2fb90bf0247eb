"""TensorFlow's run-time errors, cut down to what a user can act on."""

import re

from google.protobuf import text_encoding


def op_error_text(message: str) -> str:
    """Returns the operation's own complaint, without the graph's names for itself."""
    text = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*?\]( name: ?\S*)?", "", message)
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("  File")]
    noise = ("Graph execution error", "Detected at node", "<stack traces")
    return _without_brackets(" ".join(line for line in lines if not line.startswith(noise)))[-600:]


def _without_brackets(text: str) -> str:
    """A failed assertion prints each part of its message in brackets, with the escapes of C."""
    before, _, parts = text.partition("assertion failed: [")
    if not parts.endswith("]"):
        return text
    message = text_encoding.CUnescape(parts[:-1].replace("] [", " ")).decode(errors="replace")
    return f"{before}{message}"
