import pytest

from other_onnxruntime import oldest_onnxruntime
from tftflow.serving.onnx.runtime import Session


@pytest.fixture(params=["newest", pytest.param("oldest", marks=pytest.mark.slow)])
def runtime(request):
    """Loads a model in each ONNX Runtime that is tested, and gives a function from feeds to outputs."""
    return Session if request.param == "newest" else oldest_onnxruntime().session
