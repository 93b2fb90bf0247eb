"""An ONNX file with boosted trees, on a fit that has a lookup and a history."""

import numpy as np
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier

import tftflow

out = tftflow.load("../../jobs/payments/output")
X, y, weights = out.matrix("train")
X = X.to_numpy(np.float32)
model = GradientBoostingClassifier(n_estimators=10, max_depth=2, max_features=4, random_state=0)
model.fit(X, y, sample_weight=weights)
out.export_onnx("export", to_onnx(model, X[:1], options={"zipmap": False}))
