"""Keeps a bound GPU tensor from going stale where a node on the CPU reads it.

ONNX Runtime copies such an input to the host when it is bound, and not when it is run. So every run would read the
tensor's first contents, though an output or a copy had changed it since. A plugin sees nothing of this, so the
package has ONNX Runtime's own classes bind those inputs again before each run.
"""

import functools
from collections.abc import Callable
from typing import Any

_Method = Callable[..., Any]
# On a binding of a session with such inputs: for each of their names, how to bind it again, if it is on the GPU.
_STATE = "_vonnx_rebinds"


@functools.cache
def keep_fresh(runtime: Any, provider: str) -> None:
    def watch_host_inputs(original: _Method, binding: Any, session: Any) -> None:
        original(binding, session)
        if provider in session.get_providers():
            places = zip(session.get_inputs(), session.get_input_memory_infos(), strict=False)
            setattr(binding, _STATE, {declared.name: None for declared, place in places if place.name == "Cpu"})

    _wrap(runtime.IOBinding, "__init__", watch_host_inputs)
    _wrap(runtime.IOBinding, "bind_cpu_input", _noting(lambda *_, **__: False))
    _wrap(runtime.IOBinding, "bind_input", _noting(lambda device_type, *_, **__: device_type != "cpu"))
    _wrap(runtime.IOBinding, "bind_ortvalue_input", _noting(lambda ortvalue: ortvalue.device_name() != "cpu"))
    _wrap(runtime.IOBinding, "clear_binding_inputs", _clear)
    _wrap(runtime.capi.onnxruntime_inference_collection.Session, "run_with_iobinding", _run)


def _wrap(owner: type, name: str, around: _Method) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    setattr(owner, name, method)


def _noting(is_on_gpu: Callable[..., bool]) -> _Method:
    def bind(original: _Method, binding: Any, name: str, *arguments: Any, **keywords: Any) -> None:
        original(binding, name, *arguments, **keywords)
        if name in (rebinds := getattr(binding, _STATE, {})):
            rebinds[name] = (original, arguments, keywords) if is_on_gpu(*arguments, **keywords) else None

    return bind


def _clear(original: _Method, binding: Any) -> None:
    original(binding)
    setattr(binding, _STATE, dict.fromkeys(getattr(binding, _STATE, {})))


def _run(original: _Method, session: Any, iobinding: Any, *arguments: Any, **keywords: Any) -> Any:
    for name, rebind in getattr(iobinding, _STATE, {}).items():
        if rebind:
            bind, its_arguments, its_keywords = rebind
            bind(iobinding, name, *its_arguments, **its_keywords)
    return original(session, iobinding, *arguments, **keywords)
