"""Rewrites the providers of ONNX Runtime's sessions. Its classes change in place, as libraries subclass them."""

import collections
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._patching import Method, wrap
from . import devices, request, tensors
from .request import CPU, VULKAN

_Providers = dict[str, dict[str, str]]
_RECORD_NODES = "session.record_ep_graph_assignment_info"
# On a session: its `_Choice`.
_STATE = "_vonnx_choice"


class _Choice(NamedTuple):
    providers: _Providers
    # The names under which the program asked for vonnx, with their options.
    asked: _Providers


def patch(runtime: Any) -> None:
    really_available = runtime.get_available_providers

    def available(original: Method) -> list[str]:
        aliases = request.current.aliases()
        return list(dict.fromkeys([*aliases, VULKAN, *original()]))

    def device(original: Method) -> Any:
        """What the builds for CUDA and DirectML return."""
        wanted = request.current.providers
        return "GPU" if "cuda" in wanted else "CPU-DML" if "dml" in wanted else original()

    def create(
        original: Method,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **keywords: Any,
    ) -> None:
        asked = _normalise(providers, provider_options)
        if asked is None or request.is_suspended.get():
            original(session, path_or_bytes, sess_options, providers, provider_options, **keywords)
            return
        sess_options = sess_options or runtime.SessionOptions()
        # ONNX Runtime cannot save a graph that has compiled partitions.
        is_free = not sess_options.optimized_model_filepath and (bool(asked) or not sess_options.has_providers())
        name = _name(path_or_bytes)
        choice = _choose(name, asked, really_available(), goes_first=is_free and "cpu" in request.current.providers)
        _record_nodes(sess_options)
        original(session, path_or_bytes, sess_options, list(choice.providers.items()) or None, **keywords)
        _settle(session, name, choice)

    def set_providers(original: Method, session: Any, providers: Any = None, provider_options: Any = None) -> None:
        """A move to the CPU is always meant, and is also how ONNX Runtime recovers from a provider's error."""
        asked = _normalise(providers, provider_options)
        if asked is None or request.is_suspended.get():
            vars(session).pop(_STATE, None)
            original(session, providers, provider_options)
            return
        name = _name(session._model_path or session._model_bytes)
        choice = _choose(name, asked, really_available(), goes_first=False)
        original(session, list(choice.providers.items()) or None)
        _settle(session, name, choice)

    wrap(runtime, "get_available_providers", available)
    wrap(runtime, "get_device", device)
    wrap(runtime.InferenceSession, "__init__", create)
    wrap(runtime.InferenceSession, "set_providers", set_providers)
    wrap(runtime.InferenceSession, "get_providers", _get_providers)
    wrap(runtime.InferenceSession, "get_provider_options", _get_provider_options)


def _normalise(providers: Any, options: Any) -> _Providers | None:
    """Gives None for arguments that ONNX Runtime will refuse, in its own words."""
    if not isinstance(providers or [], Sequence) or isinstance(providers, str):
        return None
    entries = list(providers or [])
    if entries and options is not None:
        if not isinstance(options, Sequence) or len(options) != len(entries):
            return None
        entries = list(zip(entries, options, strict=True))
    found: _Providers = {}
    for entry in entries:
        match entry:
            case str(name):
                found.setdefault(name, {})
            case (str(name), Mapping() as given):
                found.setdefault(name, {str(key): str(value) for key, value in given.items()})
            case _:
                return None
    return found


def _choose(model: str, asked: _Providers, available: list[str], *, goes_first: bool) -> _Choice:
    aliases = request.current.aliases()
    ours = {name: options for name, options in asked.items() if name in aliases or name == VULKAN}
    if not ours and not goes_first:
        return _Choice(asked, {})
    if request.current.keeps_on_cpu(model):
        return _Choice({CPU: asked.get(CPU, {})}, {})
    first = next(iter(ours), VULKAN)
    options = devices.options_for(aliases[first], ours[first]) if first in aliases else {}
    options |= ours.get(VULKAN, {}) | request.current.options
    device = devices.chosen(options)
    if first in aliases:
        tensors.place(aliases[first], ours[first].get("device_id", "0"), device)
    providers = {VULKAN: options} if goes_first else {}
    for name, given in asked.items():
        if name in ours:
            providers[VULKAN] = options
        # One that is missing, such as TensorRT before CUDA, would make ONNX Runtime fall back to the CPU.
        elif name in available:
            providers[name] = given
    return _Choice(providers, ours)


def _name(model: object) -> str:
    if isinstance(model, bytes):
        return f"a model of {len(model):,} bytes"
    return os.fsdecode(model) if isinstance(model, os.PathLike) else str(model)


def _record_nodes(options: Any) -> None:
    try:
        options.get_session_config_entry(_RECORD_NODES)
    except RuntimeError:
        options.add_session_config_entry(_RECORD_NODES, "1")


def _settle(session: Any, name: str, choice: _Choice) -> None:
    setattr(session, _STATE, choice)
    nodes: collections.Counter[str] = collections.Counter()
    try:
        for part in session.get_provider_graph_assignment_info():
            nodes[part.ep_name] += len(part.get_nodes())
    except Exception:  # The record is off. ONNX Runtime's exceptions have no other base in common.
        nodes[session._providers[0]] = 1
    if not nodes[VULKAN]:
        used = [provider for provider in nodes if provider not in (CPU, VULKAN)]
        request.report(name, used[0] if used else "the CPU")
        return
    place = devices.describe(choice.providers[VULKAN]) if VULKAN in choice.providers else "Vulkan"
    left = nodes.total() - nodes[VULKAN]
    request.report(name, place + (f", except for {left} of its {nodes.total()} nodes" if left else ""))


def _names(session: Any, provider: str) -> _Providers:
    choice = getattr(session, _STATE, None)
    return choice.asked if choice and provider == VULKAN else {}


def _get_providers(original: Method, session: Any) -> list[str]:
    return [name for provider in original(session) for name in _names(session, provider) or [provider]]


def _get_provider_options(original: Method, session: Any) -> _Providers:
    found = original(session)
    places = (_names(session, provider) or {provider: found.get(provider, {})} for provider in session._providers)
    return {name: options for place in places for name, options in place.items()}
