"""`vonnx check`: compares a model on vonnx with ONNX Runtime's CPU provider, whole and node by node."""
