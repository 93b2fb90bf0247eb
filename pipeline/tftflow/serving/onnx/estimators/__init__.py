"""Converts fitted scikit-learn, XGBoost and LightGBM models to ONNX, and shows that they predict the same."""
