"""The `vonnx` command."""

import ctypes
import importlib.util
import os
import signal
import sys

from . import _library, no_stand_in

_Checker = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


def _check(request: bytes) -> int:
    if importlib.util.find_spec("onnx") is None:
        print("error: `vonnx check` needs the onnx package: run `pip install onnx`", file=sys.stderr)
        return 1
    from ._check import command

    if hasattr(signal, "SIGPIPE"):
        # The reader may have had enough, as in `vonnx check model.onnx | head`.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # The reference must be the real CPU provider.
    with no_stand_in():
        return command.main(request)


def main() -> int:
    # Python's own handler would not run until the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = [b"vonnx", *map(os.fsencode, sys.argv[1:])]
    # A request is served after the call, because ctypes would swallow an exception within it.
    requests: list[bytes] = []

    def keep(request: int, length: int) -> None:
        requests.append(bytes((ctypes.c_char * length).from_address(request)))

    command = _library.load().vonnx_python_main
    command.restype = ctypes.c_uint8
    code = command((ctypes.c_char_p * len(arguments))(*arguments), ctypes.c_size_t(len(arguments)), _Checker(keep))
    return _check(requests[0]) if requests else int(code)


if __name__ == "__main__":
    sys.exit(main())
