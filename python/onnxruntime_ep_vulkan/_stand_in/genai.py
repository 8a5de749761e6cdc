"""Moves the models of stock onnxruntime-genai to vonnx.

That package keeps its cache on the GPU only for providers that it knows, so vonnx takes WebGPU's name there.
"""

import functools
from typing import Any

from .. import _library
from .._patching import Method, wrap
from . import request
from .genai_folder import Folder, short


def patch(genai: Any) -> None:
    original_config = genai.Config

    class Config(genai.Config):  # type: ignore[misc]
        """Remembers its providers, which the original does not tell."""

        def __init__(self, path: str) -> None:
            # The original refuses a damaged folder in its own words.
            original_config(path)
            folder = Folder(path)
            self._path, self._providers = path, folder.providers
            twin = None if request.is_suspended.get() else folder.unified(request.current.providers)
            super().__init__(twin or path)

        def clear_providers(self) -> None:
            super().clear_providers()
            self._providers = set()

        def append_provider(self, provider: str) -> None:
            super().append_provider(provider)
            self._providers.add(short(provider))

    @functools.cache
    def register() -> None:
        genai.register_execution_provider_library("WebGpuExecutionProvider", str(_library.path()))

    def create(original: Method, model: Any, source: Any) -> None:
        config = Config(source) if isinstance(source, str) else source
        wanted = request.current
        if request.is_suspended.get() or not isinstance(config, Config):
            original(model, source)
        elif "cpu" not in wanted.providers and config._providers.isdisjoint(wanted.providers):
            original(model, source)
            request.report(config._path, "the CPU" if model.device_type == "CPU" else model.device_type)
        else:
            # The base's methods leave the program's choice on record, for the next model of this config.
            super(Config, config).clear_providers()
            place = "the CPU"
            if not wanted.keeps_on_cpu(config._path):
                register()
                super(Config, config).append_provider("webgpu")
                for key, value in wanted.options.items():
                    config.set_provider_option("webgpu", "deviceId" if key == "device_id" else key, value)
                place = f"Vulkan device {wanted.options['device_id']}" if "device_id" in wanted.options else "Vulkan"
            original(model, config)
            request.report(config._path, place)

    genai.Config = Config
    wrap(genai.Model, "__init__", create)
    wrap(genai, "is_dml_available", lambda original: "dml" in request.current.providers or original())
    wrap(genai, "is_cuda_available", lambda original: "cuda" in request.current.providers or original())
