"""The C API through ctypes, which releases the GIL for each call. `vonnx.h` holds the contracts."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_size_t, c_uint64, c_void_p
from typing import Any, ClassVar, NoReturn

from . import _fork, _library

# The types of arguments, by letter: a pointer, a string, an int32_t, a size_t and a double.
_TYPES: dict[str, Any] = {"p": c_void_p, "s": c_char_p, "i": c_int32, "n": c_size_t, "d": c_double}
_FALLIBLE = {
    "cancel_token_new": "p",
    "cancel_token_unwatch": "p",
    "cancel_token_watch": "p",
    "config_new": "sp",
    "config_overlay": "ps",
    "config_get_info": "pp",
    "generator_append_tokens": "ppn",
    "generator_generate_next_token": "p",
    "generator_get_logits": "ppn",
    "generator_get_next_tokens": "ppp",
    "generator_get_sequence": "pnpp",
    "generator_new": "ppp",
    "generator_params_get": "psp",
    "generator_params_new": "pp",
    "generator_params_set": "psd",
    "generator_rewind_to": "pn",
    "generator_set_logits": "ppn",
    "model_get_config": "pp",
    "model_new": "ppp",
    "options_new": "p",
    "options_set": "pss",
    "tensor_get_info": "pp",
    "tensor_read": "ppn",
    "tokenizer_apply_chat_template": "ppp",
    "tokenizer_decode": "ppnp",
    "tokenizer_encode": "pppnp",
    "tokenizer_new": "pp",
    "tokenizer_set_option": "psi",
    "tokenizer_stream_decode": "pip",
    "tokenizer_stream_new": "pp",
    "tokenizer_to_token_id": "psp",
}
_INFALLIBLE = {
    "cancel_token_cancel": ("p", None),
    "cancel_token_is_cancelled": ("p", c_int32),
    "error_message": ("p", c_char_p),
    "generator_is_done": ("p", c_int32),
    "generator_token_count": ("p", c_size_t),
    "version": ("", c_char_p),
}


class _Library:
    """The functions, without their prefix. Those that return an error raise it."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = _library.load()[f"vonnx_{name}"]
        if name in _FALLIBLE:
            letters, function.restype, function.errcheck = _FALLIBLE[name], c_void_p, _raise
        else:
            letters, function.restype = ("p", None) if name.endswith("_free") else _INFALLIBLE[name]
        function.argtypes = [_TYPES[letter] for letter in letters]
        setattr(self, name, function)
        return function


def _raise(error: Any, *_: object) -> Any:
    if error:
        message = library.error_message(error).decode()
        library.error_free(error)
        raise RuntimeError(message)


library = _Library()


class Handle:
    """Owns an object of the library's. A call holds a reference to it, so no thread can free it under another."""

    __slots__ = ("_as_parameter_", "_free", "lock")

    def __init__(self, kind: str, make: Callable[..., None], *arguments: object) -> None:
        self._as_parameter_, self._free = c_void_p(), getattr(library, f"{kind}_free")
        # Held around each call, for an object that any call changes.
        self.lock = _fork.Lock()
        make(*arguments, byref(self._as_parameter_))

    def __del__(self) -> None:
        self._free(self._as_parameter_)

    def __reduce__(self) -> NoReturn:
        raise TypeError("vonnx's objects cannot be copied or pickled")


def c_string(text: str) -> bytes:
    if "\0" in checked(text, str):
        raise ValueError(f"embedded null character in {text[:40]!r}")
    return text.encode()


def checked(value: Any, expected: type) -> Any:
    """A wrong object's handle must not reach the library."""
    if not isinstance(value, expected):
        raise TypeError(f"expected a {expected.__name__}, not {type(value).__name__}")
    return value


class _Text(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t))


def text_from(function: Callable[..., None], *arguments: object) -> str:
    text = POINTER(_Text)()
    try:
        function(*arguments, byref(text))
        return ctypes.string_at(text[0].data, text[0].length).decode()
    finally:
        library.text_free(text)


class _Sized(ctypes.Structure):
    _fields_: ClassVar[Sequence[Any]] = (("struct_size", c_size_t),)

    def __init__(self, *fields: object) -> None:
        super().__init__(ctypes.sizeof(self), *fields)


class ConfigInfo(_Sized):
    _fields_ = (
        ("model_type", c_char_p),
        ("vocab_size", c_size_t),
        ("context_length", c_size_t),
        ("bos_token_id", c_int32),
        ("pad_token_id", c_int32),
        ("eos_token_ids", POINTER(c_int32)),
        ("eos_token_count", c_size_t),
    )


class Chat(_Sized):
    _fields_ = (
        *((name, c_char_p) for name in ("messages", "tools", "variables", "template_text")),
        ("without_generation_prompt", c_int32),
    )


class TensorInfo(_Sized):
    _fields_ = (
        ("dtype", c_int32),
        ("rank", c_size_t),
        ("shape", POINTER(c_size_t)),
        *((name, c_uint64) for name in ("bytes", "buffer", "offset", "address")),
    )
