"""`whet.InferenceSession`, and how it stands in for ONNX Runtime's."""
