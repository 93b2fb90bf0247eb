"""The rules for text, of which ONNX has little: cutting, joining, hashing, and numbers to and from text."""
