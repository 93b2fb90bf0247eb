"""An ONNX file on the default steps, whose classifier gives a dict of three probabilities."""

import numpy as np
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import tftflow

out = tftflow.load("../../jobs/plain/output")
X, y, _ = out.matrix("train")
X = X.to_numpy(np.float32)
out.export_onnx("export", to_onnx(LogisticRegression().fit(X, y), X[:1]))
