"""Seeded cases for every operator, which `test_sweep.py` compares with ONNX Runtime's CPU provider."""

from . import attention, control, elementwise, indexing, layers, quantized, retired, sampling, shapes, windows  # noqa: F401
