# The plug-in for ONNX Runtime.
