"""Writes a policy as an ONNX file, through jax2onnx."""
