"""Search options, and the generator that follows them."""

import numbers
import operator
from collections.abc import Callable
from ctypes import byref, c_double, c_size_t, c_void_p, string_at
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._c_api import Handle, c_string, checked, library
from ._model import Model
from ._tokens import Tokens, as_tokens
from ._unsupported import Partial

_FLAGS = ("do_sample", "early_stopping", "past_present_share_buffer")
_NUMBERS = (
    "batch_size",
    "chunk_size",
    "diversity_penalty",
    "length_penalty",
    "max_length",
    "min_length",
    "no_repeat_ngram_size",
    "num_beams",
    "num_return_sequences",
    "random_seed",
    "repetition_penalty",
    "temperature",
    "top_k",
    "top_p",
)


class GeneratorParams(Partial):
    """Search options, which start as the model's folder has them."""

    __slots__ = ("_handle",)

    def __init__(self, model: Model) -> None:
        self._handle = Handle("generator_params", library.generator_params_new, checked(model, Model)._handle)

    def set_search_options(self, **options: float | bool) -> None:
        for name, value in options.items():
            if not isinstance(value, numbers.Real | np.bool_):
                raise RuntimeError(f"the search option {name} is {value!r}, but must be a number or a bool")
            with self._handle.lock:
                library.generator_params_set(self._handle, c_string(name), float(value))

    def get_search_options(self) -> dict[str, float | bool]:
        with self._handle.lock:
            options = {name: self._get(name) for name in sorted(_FLAGS + _NUMBERS)}
        return options | {name: bool(options[name]) for name in _FLAGS}

    def _get(self, name: str) -> float:
        value = c_double()
        library.generator_params_get(self._handle, c_string(name), byref(value))
        return value.value


class Generator(Partial):
    """A batch of sequences and their cache on the device."""

    __slots__ = ("_handle", "_logits_shape")

    def __init__(self, model: Model, params: GeneratorParams) -> None:
        with checked(params, GeneratorParams)._handle.lock:
            self._handle = Handle("generator", library.generator_new, checked(model, Model)._handle, params._handle)
            self._logits_shape = (int(params._get("batch_size")), 1, model._settings.vocab_size)

    def append_tokens(self, tokens: ArrayLike) -> None:
        """Add a prompt, or more of one. For a batch, give a row for each sequence."""
        array, batch = as_tokens(tokens), self._logits_shape[0]
        if array.ndim > 1 and array.shape[:-1] != (batch,):
            raise RuntimeError(f"the tokens' shape is {array.shape}, but the search option batch_size is {batch}")
        with self._handle.lock:
            library.generator_append_tokens(self._handle, array.ctypes.data, array.size)

    def generate_next_token(self) -> None:
        with self._handle.lock:
            library.generator_generate_next_token(self._handle)

    def is_done(self) -> bool:
        """Whether every sequence has ended or has `max_length` tokens."""
        with self._handle.lock:
            return bool(library.generator_is_done(self._handle))

    def token_count(self) -> int:
        with self._handle.lock:
            return int(library.generator_token_count(self._handle))

    def get_next_tokens(self) -> Tokens:
        """Each sequence's latest token."""
        return self._copy(library.generator_get_next_tokens)

    def get_sequence(self, index: SupportsIndex) -> Tokens:
        """One sequence of the batch, with its prompt."""
        return self._copy(library.generator_get_sequence, _size(index, "the sequence's index"))

    def _copy(self, lend: Callable[..., None], *arguments: int) -> Tokens:
        start, count = c_void_p(), c_size_t()
        with self._handle.lock:
            lend(self._handle, *arguments, byref(start), byref(count))
            return np.frombuffer(bytearray(string_at(start, 4 * count.value)), np.int32)

    def get_logits(self) -> NDArray[np.float32]:
        """The logits that the next token is chosen from, as `[batch_size, 1, vocab_size]`."""
        logits = np.empty(self._logits_shape, np.float32)
        with self._handle.lock:
            library.generator_get_logits(self._handle, logits.ctypes.data, logits.size)
        return logits

    def set_logits(self, logits: ArrayLike) -> None:
        """Replace the logits that the next token is chosen from."""
        array = np.require(logits, np.float32, ["C", "A"])
        with self._handle.lock:
            library.generator_set_logits(self._handle, array.ctypes.data, array.size)

    def rewind_to(self, length: SupportsIndex) -> None:
        """Forget the tokens from `length` on, and keep the cache of those before."""
        with self._handle.lock:
            library.generator_rewind_to(self._handle, _size(length, "the length to rewind to"))


def _size(value: SupportsIndex, what: str) -> int:
    """ctypes would wrap a number that does not fit."""
    number = operator.index(value)
    if c_size_t(number).value != number:
        raise RuntimeError(f"{what} cannot be {number}")
    return number
