"""ONNX Runtime, as an export's trial and a job call it."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tftflow.serving.onnx.nodes import EXTENSIONS


class Session:
    """Text is bytes on this side, as it is to TensorFlow."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # Beam keeps the cores busy; errors are raised
        if needs_extensions(model):
            options.register_custom_ops_library(_extensions())
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        feeds = {one.name: _recoded(inputs[one.name], bytes.decode) for one in self._session.get_inputs()}
        results = zip(self._session.get_outputs(), self._session.run(None, feeds), strict=True)
        return {output.name: _recoded(np.asarray(values), str.encode) for output, values in results}


def _extensions() -> str:
    """Their library. Bound as usual, it would call TensorFlow's copy of RE2, with which no pattern matches."""
    usual = sys.getdlopenflags()
    sys.setdlopenflags(usual | getattr(os, "RTLD_DEEPBIND", 0))
    try:
        return str(importlib.import_module("onnxruntime_extensions").get_library_path())
    finally:
        sys.setdlopenflags(usual)


def needs_extensions(model: onnx.ModelProto) -> bool:
    return any(one.domain == EXTENSIONS for one in model.opset_import)


def _recoded(array: np.ndarray, recode: Any) -> np.ndarray:
    return np.array([*map(recode, array.flat)], object).reshape(array.shape) if array.dtype == object else array
