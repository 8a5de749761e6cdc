"""Text generation with the interface of `onnxruntime_genai`, on any GPU through Vulkan.

>>> import onnxruntime_ep_vulkan.genai as og
>>> model = og.Model("smollm2-int4")
>>> tokenizer, generator = og.Tokenizer(model), og.Generator(model, og.GeneratorParams(model))
>>> generator.append_tokens(tokenizer.encode("The sky is blue because"))
>>> while not generator.is_done():
...     generator.generate_next_token()
>>> print(tokenizer.decode(generator.get_sequence(0)))

Failures raise `RuntimeError`. Calls release the GIL, and threads that share an object take turns with it.
"""

from typing import TYPE_CHECKING

from .._c_api import library as _library
from ._generator import Generator, GeneratorParams
from ._model import Config, Model
from ._tokenizer import Tokenizer, TokenizerStream
from ._tokens import Tensor
from ._unsupported import absent as _absent
from ._unsupported import refusal as _refusal

__all__ = [
    "Audios",
    "Config",
    "Generator",
    "GeneratorParams",
    "Images",
    "Model",
    "Tensor",
    "Tokenizer",
    "TokenizerStream",
    "disable_telemetry_events",
    "is_cuda_available",
    "is_dml_available",
    "is_openvino_available",
    "is_qnn_available",
    "is_webgpu_available",
]
__version__: str = _library.version().decode()
# The text examples of onnxruntime-genai share a module with those for pictures and sound.
Images, Audios = _absent("Images"), _absent("Audios")


def disable_telemetry_events() -> None:
    """Does nothing, as vonnx sends none."""


def _is_available() -> bool:
    """False: every model runs on Vulkan."""
    return False


is_cuda_available = is_dml_available = is_openvino_available = is_qnn_available = is_webgpu_available = _is_available

if not TYPE_CHECKING:

    def __getattr__(name):
        raise _refusal("genai", name)
