"""The `vonnx` command."""

import ctypes
import os
import signal
import sys

from . import _library


def main() -> int:
    # Python's own handler would not run until the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = [b"vonnx", *map(os.fsencode, sys.argv[1:])]
    command = _library.load().vonnx_python_main
    command.restype = ctypes.c_uint8
    return int(command((ctypes.c_char_p * len(arguments))(*arguments), ctypes.c_size_t(len(arguments))))


if __name__ == "__main__":
    sys.exit(main())
