"""Keeps a bound GPU tensor from going stale where a node on the CPU reads it.

ONNX Runtime copies such an input to the host when it is bound, and not when it is run. So every run would read the
tensor's first contents, though an output or a copy had changed it since. A plugin sees nothing of this, so the
package has ONNX Runtime's own classes bind those inputs again before each run.
"""

import functools
from collections.abc import Callable
from typing import Any

from ._patching import Method, wrap

# On a binding of a session with such inputs: for each of their names, how to bind it again, if it is on the GPU.
_STATE = "_vonnx_rebinds"


@functools.cache
def keep_fresh(runtime: Any, provider: str) -> None:
    def watch_host_inputs(original: Method, binding: Any, session: Any) -> None:
        original(binding, session)
        # `get_providers` may give the name that vonnx stands in for.
        if provider in session._providers:
            places = zip(session.get_inputs(), session.get_input_memory_infos(), strict=False)
            setattr(binding, _STATE, {declared.name: None for declared, place in places if place.name == "Cpu"})

    wrap(runtime.IOBinding, "__init__", watch_host_inputs)
    wrap(runtime.IOBinding, "bind_cpu_input", _noting(lambda *_, **__: False))
    wrap(runtime.IOBinding, "bind_input", _noting(lambda device_type, *_, **__: device_type != "cpu"))
    wrap(runtime.IOBinding, "bind_ortvalue_input", _noting(lambda ortvalue: ortvalue.device_name() != "cpu"))
    wrap(runtime.IOBinding, "clear_binding_inputs", _clear)
    wrap(runtime.capi.onnxruntime_inference_collection.Session, "run_with_iobinding", _run)


def _noting(is_on_gpu: Callable[..., bool]) -> Method:
    def bind(original: Method, binding: Any, name: str, *arguments: Any, **keywords: Any) -> None:
        original(binding, name, *arguments, **keywords)
        if name in (rebinds := getattr(binding, _STATE, {})):
            rebinds[name] = (original, arguments, keywords) if is_on_gpu(*arguments, **keywords) else None

    return bind


def _clear(original: Method, binding: Any) -> None:
    original(binding)
    setattr(binding, _STATE, dict.fromkeys(getattr(binding, _STATE, {})))


def _run(original: Method, session: Any, iobinding: Any, *arguments: Any, **keywords: Any) -> Any:
    for name, rebind in getattr(iobinding, _STATE, {}).items():
        if rebind:
            bind, its_arguments, its_keywords = rebind
            bind(iobinding, name, *its_arguments, **its_keywords)
    return original(session, iobinding, *arguments, **keywords)
