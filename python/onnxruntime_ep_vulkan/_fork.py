"""Lets a child exit that was forked while a device was open. The library refuses its calls, and frees nothing."""

import ctypes
import gc
import sys
import threading
import weakref
from collections.abc import Iterator

from . import _library


class Lock:
    """A lock that a forked child finds free, since the thread that held it is not there to release it."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def after_fork_in_child() -> None:
    for lock in _locks:
        lock.reset()
    runtime = sys.modules.get("onnxruntime.capi.onnxruntime_inference_collection")
    if runtime and _library.is_loaded() and _library.load().vonnx_python_is_forked():
        # Releasing a session waits for ONNX Runtime's own thread pool, which the child lacks. Bindings and their
        # outputs hold their session too.
        _keep_for_ever((runtime.Session, runtime.IOBinding, runtime.OrtValue))


def _keep_for_ever(classes: tuple[type, ...]) -> None:
    """Pins what the live instances of these classes hold."""
    is_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    # Unlike a list of all objects, this writes to no page that is shared with the parent.
    found = gc.get_referrers(*(kind for base in classes for kind in _family(base)))
    if is_frozen:
        gc.freeze()
    held = [dict(vars(instance)) for instance in found if issubclass(type(instance), classes)]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


def _family(base: type[object]) -> Iterator[type]:
    yield base
    for subclass in base.__subclasses__():
        yield from _family(subclass)
