"""TensorFlow's run-time errors, cut down to what a user can act on."""

import re


def op_error_text(message: str) -> str:
    """The operation's own complaint, without the graph's names for itself."""
    text = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*?\]( name: ?\S*)?", "", message)
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("  File")]
    noise = ("Graph execution error", "Detected at node", "<stack traces")
    return " ".join(line for line in lines if not line.startswith(noise))[-600:]
