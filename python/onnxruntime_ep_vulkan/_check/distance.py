"""How far one result is from another."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from .model import Array, Value

# Relative L2 error. Other types must be equal.
_TOLERANCES: dict[int, float] = {
    TensorProto.DOUBLE: 1e-10,
    TensorProto.FLOAT: 1e-5,
    TensorProto.FLOAT16: 3e-3,
    TensorProto.BFLOAT16: 2e-2,
}
# The most that rounding to the type can change a number, as a share of it.
_ROUNDING: dict[int, float] = {
    TensorProto.DOUBLE: 2**-53,
    TensorProto.FLOAT: 2**-24,
    TensorProto.FLOAT16: 2**-11,
    TensorProto.BFLOAT16: 2**-8,
}
# Masks are this large, and would hide any error in the numbers beside them.
_MASK = 1e4


def tolerance(value: Value) -> float:
    return _TOLERANCES.get(value.type.tensor_type.elem_type, 0.0)


def rounding(value: Value) -> float:
    """0 for anything but floats."""
    return _ROUNDING.get(value.type.tensor_type.elem_type, 0.0)


def distance(got: Any, want: Any) -> float:
    """Relative L2 error, or the share that differ among integers. Other shapes or NaNs are infinitely far."""
    if isinstance(want, dict):
        return distance(np.array([got.get(key, np.nan) for key in want]), np.array(list(want.values())))
    if isinstance(want, list):
        return max(map(distance, got, want), default=0.0) if len(got) == len(want) else math.inf
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return math.inf
    if np.array_equal(got, want):
        return 0.0
    if want.dtype.kind in "biuOU":
        return float(np.mean(got != want))
    # GPUs may flush what is below this to zero.
    least = float(np.finfo(np.float64 if want.dtype == np.float64 else np.float32).tiny)
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return math.inf
    large = np.abs(want) >= _MASK
    # Where sizes spread evenly across the threshold, the small numbers are no kind of their own.
    apart = large.any() and not (~large & (np.abs(want) > _MASK / 10)).any()
    parts = [finite & large, finite & ~large] if apart else [finite]
    return max(_relative(got[part], want[part], least) for part in parts)


def _relative(got: Array, want: Array, least: float) -> float:
    gaps = np.abs(got - want)
    gaps[gaps <= least] = 0
    if not gaps.any():
        return 0.0
    scale = max(np.abs(want).max(), np.abs(got).max())
    return float(np.linalg.norm(gaps / scale) / (np.linalg.norm(want / scale) or np.linalg.norm(got / scale)))


def shaken(value: Value, share: float, generator: np.random.Generator) -> Value:
    """The value with each element off by about this share of itself."""
    wide = value.data.astype(np.float64)
    moved = wide * (1 + share * generator.standard_normal(wide.shape))
    # A mask at the type's limit must not become infinite.
    moved = np.asarray(moved).astype(value.data.dtype)
    return Value(value.type, np.where(np.isfinite(moved), moved, value.data))


def worst_element(got: Array, want: Array) -> str:
    if got.shape != want.shape:
        return f"its shape is {list(got.shape)} on vonnx and {list(want.shape)} on the CPU"
    same = (got == want) | ((got != got) & (want != want))
    gaps = np.nan_to_num(np.abs(got.astype(np.float64) - want.astype(np.float64)), nan=np.inf)
    place = np.unravel_index(np.argmax(np.where(same, -1, gaps)), got.shape)
    return f"element {[int(index) for index in place]} is {got[place]!s} on vonnx and {want[place]!s} on the CPU"
