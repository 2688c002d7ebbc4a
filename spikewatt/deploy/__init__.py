"""Graph → ONNX, Lava and NIR, and running what was written."""
