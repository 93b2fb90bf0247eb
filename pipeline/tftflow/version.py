"""The one place that holds the version; setup.py reads it."""

__version__ = "0.4.0"

_LIBRARIES = ("apache-beam", "tensorflow", "tensorflow-cpu", "tensorflow-transform", "tfx-bsl", "pyarrow", "numpy")


def versions() -> dict[str, str]:
    """Of all that has a part in a result."""
    import importlib.metadata
    import platform

    found = {name: one.version for name in _LIBRARIES for one in importlib.metadata.distributions(name=name)}
    return {"tftflow": __version__, "python": platform.python_version(), **found}
