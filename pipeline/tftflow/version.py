"""The one place that holds the version; setup.py reads it."""

__version__ = "0.4.0"

_LIBRARIES = ("apache-beam", "tensorflow", "tensorflow-cpu", "tensorflow-transform", "tfx-bsl", "pyarrow", "numpy")


def versions() -> dict[str, str]:
    """Returns the versions of everything that has a part in a result, for the manifest."""
    import importlib.metadata
    import platform

    libraries = {
        name: installed.version for name in _LIBRARIES for installed in importlib.metadata.distributions(name=name)
    }
    return {"tftflow": __version__, "python": platform.python_version(), **libraries}
