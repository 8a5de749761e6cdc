"""Changes a module once it is imported, so that a process that never uses it does not load it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Patch = Callable[[ModuleType], None]


def after(name: str, patch: _Patch) -> None:
    if module := sys.modules.get(name):
        patch(module)
    else:
        sys.meta_path.insert(0, _Finder(name, patch))


class _Finder:
    def __init__(self, name: str, patch: _Patch) -> None:
        self._name, self._patch, self._is_searching = name, patch, False

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != self._name or self._is_searching or name in sys.modules:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return None
        spec.loader = _Loader(spec.loader, self._patch)
        return spec  # type: ignore[no-any-return]


class _Loader:
    def __init__(self, loader: Any, patch: _Patch) -> None:
        self._loader, self._patch = loader, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._patch(module)
