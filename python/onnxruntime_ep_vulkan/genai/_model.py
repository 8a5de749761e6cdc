"""A model folder's settings, and the model on a device."""

import os
from ctypes import byref

from .._c_api import ConfigInfo, Handle, c_string, library
from ._unsupported import Partial

_PROVIDER_NAMES = {"vulkan", "vulkanexecutionprovider", "vonnx"}


class Config(Partial):
    """The `genai_config.json` of a folder or a Hugging Face name. Vulkan runs the model, whatever it names."""

    __slots__ = ("_handle", "_options")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._handle = Handle("config", library.config_new, c_string(os.fspath(path)))
        self._options = Handle("options", library.options_new)

    def overlay(self, json: str) -> None:
        """Override settings with JSON in the file's form, such as `{"search": {"max_length": 256}}`."""
        with self._handle.lock:
            library.config_overlay(self._handle, c_string(json))

    def clear_providers(self) -> None:
        """Forget the options that `set_provider_option` has set."""
        self._options = Handle("options", library.options_new)

    def append_provider(self, provider: str) -> None:
        """Has no effect."""

    def set_provider_option(self, provider: str, name: str, value: str) -> None:
        """Set a session option, such as `device_id`, for the provider "vulkan". Other providers' have no effect."""
        if provider.lower() in _PROVIDER_NAMES:
            with self._handle.lock:
                library.options_set(self._options, c_string(name), c_string(str(value)))


class Settings:
    """What Python needs to know of a config."""

    def __init__(self, config: Handle) -> None:
        info = ConfigInfo()
        with config.lock:
            library.config_get_info(config, byref(info))
            self.model_type: str = info.model_type.decode()
            self.eos_token_ids: list[int] = info.eos_token_ids[: info.eos_token_count]
        self.vocab_size: int = info.vocab_size
        self.bos_token_id: int = info.bos_token_id
        self.pad_token_id: int = info.pad_token_id


class Model(Partial):
    """A language model on a device, which is held until the model and its generators are gone."""

    __slots__ = ("_config", "_handle", "_settings")

    def __init__(self, config: Config | str | os.PathLike[str]) -> None:
        if not isinstance(config, Config):
            config = Config(config)
        with config._handle.lock:
            self._handle = Handle("model", library.model_new, config._handle, config._options)
        self._config = Handle("config", library.model_get_config, self._handle)
        self._settings = Settings(self._config)

    @property
    def type(self) -> str:
        """The architecture, such as "llama"."""
        return self._settings.model_type

    @property
    def device_type(self) -> str:
        return "Vulkan"
