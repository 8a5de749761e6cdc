"""Text to tokens and back."""

import operator
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int32, c_size_t
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from .._c_api import Chat, Handle, TensorInfo, c_string, checked, library, text_from
from ._model import Config, Model, Settings
from ._tokens import Tensor, Tokens, as_tokens
from ._unsupported import Partial

_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class Tokenizer(Partial):
    """A model's tokenizer and chat template. It holds no device."""

    __slots__ = ("_handle", "_settings", "_template_variables")

    def __init__(self, model: Model | Config | str | os.PathLike[str]) -> None:
        if not isinstance(model, Model | Config):
            model = Config(model)
        config = model._config if isinstance(model, Model) else model._handle
        with config.lock:
            self._handle = Handle("tokenizer", library.tokenizer_new, config)
        self._settings = Settings(config)
        self._template_variables = ""

    @property
    def bos_token_id(self) -> int:
        return self._settings.bos_token_id

    @property
    def eos_token_ids(self) -> Tokens:
        return np.array(self._settings.eos_token_ids, np.int32)

    @property
    def pad_token_id(self) -> int:
        return self._settings.pad_token_id

    def update_options(self, **options: str | bool) -> None:
        """Set `add_special_tokens`, `skip_special_tokens`, or `chat_template_kwargs`, which is a JSON object."""
        for name, value in options.items():
            if name == "chat_template_kwargs":
                self._template_variables = checked(value, str)
                continue
            if (flag := _FLAGS.get(str(value).lower())) is None:
                raise RuntimeError(f"the tokenizer option {name} is {value!r}, but only true and false are supported")
            with self._handle.lock:
                library.tokenizer_set_option(self._handle, c_string(name), flag)

    def encode(self, text: str) -> Tokens:
        return self._encode([text]).reshape(-1)

    def encode_batch(self, texts: Sequence[str]) -> Tensor:
        """A row for each text, padded at its end with `pad_token_id`."""
        if isinstance(texts, str):
            raise TypeError("encode_batch takes a list of texts; encode takes one")
        return Tensor(self._encode(texts))

    def _encode(self, texts: Sequence[str]) -> Tokens:
        encoded = [checked(text, str).encode() for text in texts]
        count = len(encoded)
        starts, lengths = (c_char_p * count)(*encoded), (c_size_t * count)(*map(len, encoded))
        with self._handle.lock:
            tensor = Handle("tensor", library.tokenizer_encode, self._handle, starts, lengths, count)
        info = TensorInfo()
        library.tensor_get_info(tensor, byref(info))
        tokens = np.empty(info.shape[: info.rank], np.int32)
        library.tensor_read(tensor, tokens.ctypes.data, tokens.nbytes)
        return tokens

    def decode(self, tokens: ArrayLike) -> str:
        array = as_tokens(tokens)
        with self._handle.lock:
            return text_from(library.tokenizer_decode, self._handle, array.ctypes.data, array.size)

    def decode_batch(self, tokens: ArrayLike) -> list[str]:
        rows = as_tokens(tokens)
        if rows.ndim != 2:
            raise RuntimeError(f"decode_batch takes a row of tokens for each text, but the shape is {rows.shape}")
        return [self.decode(row) for row in rows]

    def to_token_id(self, spelling: str) -> int:
        """The token that the vocabulary spells so, or -1."""
        token = c_int32()
        with self._handle.lock:
            library.tokenizer_to_token_id(self._handle, c_string(spelling), byref(token))
        return token.value

    def apply_chat_template(
        self,
        messages: str,
        *,
        template_str: str | None = None,
        tools: str | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        """The prompt for a conversation. `messages` and `tools` are JSON arrays."""
        optional = (c_string(text) if text else None for text in (tools, self._template_variables, template_str))
        chat = Chat(c_string(messages), *optional, not add_generation_prompt)
        with self._handle.lock:
            return text_from(library.tokenizer_apply_chat_template, self._handle, byref(chat))

    def create_stream(self) -> "TokenizerStream":
        return TokenizerStream(self)


class TokenizerStream(Partial):
    """Decodes one sequence, a token at a time."""

    __slots__ = ("_handle",)

    def __init__(self, tokenizer: Tokenizer) -> None:
        with checked(tokenizer, Tokenizer)._handle.lock:
            self._handle = Handle("tokenizer_stream", library.tokenizer_stream_new, tokenizer._handle)

    def decode(self, token: SupportsIndex) -> str:
        """The text that this token completes. It is empty while a character is split between tokens."""
        number = operator.index(token)
        if not 0 <= number < 2**31:
            raise RuntimeError(f"{number} is not a token")
        with self._handle.lock:
            return text_from(library.tokenizer_stream_decode, self._handle, number)
