"""Runs SavedModels in TensorFlow's C++ loader, which is the one that TF Serving uses, through the C API.

As a script it answers a pickled call from another process. That is how an older TensorFlow is asked, so this file
imports nothing of the project, and passes tensors as plain values: a DataType's number, a shape, and the content.
"""

import contextlib
import ctypes
import functools
import importlib.util
import math
import pickle
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

STRING = 7  # The number of this DataType. Its content is a list of bytes, and that of any other is its memory.
STRING_SIZE = 24  # of a TF_TString


class Port(ctypes.Structure):
    """A TF_Output."""

    _fields_ = [("operation", c_void_p), ("index", c_int)]


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t)]


# Each function's result, and then its arguments.
PROTOTYPES = {
    "TF_NewStatus": [c_void_p],
    "TF_GetCode": [c_int, c_void_p],
    "TF_Message": [c_char_p, c_void_p],
    "TF_NewGraph": [c_void_p],
    "TF_DeleteGraph": [None, c_void_p],
    "TF_NewSessionOptions": [c_void_p],
    "TF_LoadSessionFromSavedModel": [c_void_p, c_void_p, c_void_p, c_char_p, c_void_p, c_int, *[c_void_p] * 3],
    "TF_DeleteSession": [None, c_void_p, c_void_p],
    "TF_GraphOperationByName": [c_void_p, c_void_p, c_char_p],
    "TF_SessionRun": [None, *[c_void_p] * 4, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p],
    "TF_AllocateTensor": [c_void_p, c_int, c_void_p, c_int, c_size_t],
    "TF_TensorType": [c_int, c_void_p],
    "TF_TensorData": [c_void_p, c_void_p],
    "TF_TensorByteSize": [c_size_t, c_void_p],
    "TF_NumDims": [c_int, c_void_p],
    "TF_Dim": [c_int64, c_void_p, c_int],
    "TF_StringInit": [None, c_void_p],
    "TF_StringCopy": [None, c_void_p, c_char_p, c_size_t],
    "TF_StringGetDataPointer": [c_void_p, c_void_p],
    "TF_StringGetSize": [c_size_t, c_void_p],
    "TF_GetAllOpList": [POINTER(Buffer)],
}


@functools.cache
def library():
    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    loaded = ctypes.CDLL(str(package / "libtensorflow_cc.so.2"))
    for name, (result, *arguments) in PROTOTYPES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


@contextlib.contextmanager
def checked_status():
    status = library().TF_NewStatus()
    yield status
    if library().TF_GetCode(status):
        raise RuntimeError(library().TF_Message(status).decode(errors="replace"))


def to_c(dtype, shape, content):
    c = library()
    size = STRING_SIZE * len(content) if dtype == STRING else len(content)
    tensor = c.TF_AllocateTensor(dtype, (c_int64 * len(shape))(*shape), len(shape), size)
    data = c.TF_TensorData(tensor)
    if dtype != STRING:
        ctypes.memmove(data, content, size)
        return tensor
    for place, text in enumerate(content):
        c.TF_StringInit(data + STRING_SIZE * place)
        c.TF_StringCopy(data + STRING_SIZE * place, text, len(text))
    return tensor


def from_c(tensor):
    c = library()
    dtype, data = c.TF_TensorType(tensor), c.TF_TensorData(tensor)
    shape = [c.TF_Dim(tensor, axis) for axis in range(c.TF_NumDims(tensor))]
    if dtype != STRING:
        return dtype, shape, ctypes.string_at(data, c.TF_TensorByteSize(tensor))
    texts = [data + STRING_SIZE * place for place in range(math.prod(shape))]
    return dtype, shape, [ctypes.string_at(c.TF_StringGetDataPointer(text), c.TF_StringGetSize(text)) for text in texts]


def run(session, graph, feeds, fetches):
    c = library()

    def ports(names):
        pairs = (name.rsplit(":", 1) for name in names)
        ports = [Port(c.TF_GraphOperationByName(graph, node.encode()), int(index)) for node, index in pairs]
        return (Port * len(ports))(*ports)

    given = (c_void_p * len(feeds))(*(to_c(*tensor) for tensor in feeds.values()))
    results = (c_void_p * len(fetches))()
    inputs, outputs = (ports(feeds), given, len(feeds)), (ports(fetches), results, len(fetches))
    with checked_status() as status:
        c.TF_SessionRun(session, None, *inputs, *outputs, None, 0, None, status)
    return [from_c(tensor) for tensor in results]


def serve(folder, calls):
    """Each call is the tensors to feed, by their names in the graph, and the names of those to fetch."""
    c = library()
    graph, tags = c.TF_NewGraph(), (c_char_p * 1)(b"serve")
    with checked_status() as status:
        options = c.TF_NewSessionOptions()
        session = c.TF_LoadSessionFromSavedModel(options, None, folder.encode(), tags, 1, graph, None, status)
    try:
        return [run(session, graph, feeds, fetches) for feeds, fetches in calls]
    finally:
        c.TF_DeleteSession(session, c.TF_NewStatus())
        c.TF_DeleteGraph(graph)


def operations():
    """The serialized OpList of all that this TensorFlow knows."""
    buffer = library().TF_GetAllOpList().contents
    return ctypes.string_at(buffer.data, buffer.length)


if __name__ == "__main__":
    name, *arguments = pickle.load(sys.stdin.buffer)
    pickle.dump({"serve": serve, "operations": operations}[name](*arguments), sys.stdout.buffer)
