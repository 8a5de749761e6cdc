"""Arrays of tokens."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._unsupported import Partial

Tokens = NDArray[np.int32]


class Tensor(Partial):
    """An array, as `Tokenizer.encode_batch` returns it."""

    __slots__ = ("_array",)

    def __init__(self, array: ArrayLike) -> None:
        self._array = np.asarray(array)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def as_numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)


def as_tokens(tokens: ArrayLike) -> Tokens:
    given = np.asarray(tokens)
    if given.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            converted = given.astype(np.int32, order="C")
        # `np.append` and `np.concatenate` with an empty list turn tokens into floats.
        if np.array_equal(converted, given):
            return converted
    raise TypeError(f"tokens must be whole numbers of 32 bits, but these are {np.array2string(given, threshold=6)}")
