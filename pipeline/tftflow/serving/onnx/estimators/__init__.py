"""Fitted scikit-learn, XGBoost and LightGBM models as ONNX models that are shown to predict the same."""
