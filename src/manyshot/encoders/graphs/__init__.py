"""The built-in encoders as ONNX graphs, which are built from the makers' weights and cached."""
