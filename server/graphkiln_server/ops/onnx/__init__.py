"""ONNX's operators. Each function covers the opsets from its `since` up to the next function's."""
