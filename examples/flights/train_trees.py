"""Train gradient-boosted trees on flight delays, and export them with their features as one ONNX file.

Usage: python train_trees.py OUTPUT EXPORT_FOLDER
"""

import sys

from sklearn.ensemble import GradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import tftflow


def main(output, export):
    out = tftflow.load(output)
    X, y, weights = out.matrix("train")
    model = GradientBoostingClassifier(max_depth=4, subsample=0.3, random_state=0).fit(X, y, weights)

    X_eval, y_eval, _ = out.matrix("eval")
    print(f"eval AUC: {roc_auc_score(y_eval, model.predict_proba(X_eval)[:, 1]):.3f}")

    out.export_onnx(export, model)
    return model


if __name__ == "__main__":
    main(*sys.argv[1:])
