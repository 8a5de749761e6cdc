"""The `vonnx-python` command, which runs a script or a module with vonnx standing in for another provider."""

import argparse
import importlib.util
import runpy
import sys
from pathlib import Path

from ._stand_in import request, stand_in


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    return key, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "vonnx-python",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGUMENTS]",
        description="Run a Python program, and put the sessions that it makes for another provider on Vulkan.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--as", dest="providers", action="append", choices=request.CHOICES, help="the provider to stand in for (dml)")
    add("--option", action="append", type=_option, metavar="KEY=VALUE", help="one of vonnx's provider options")
    add("--keep-on-cpu", action="append", metavar="PATTERN", help="models that stay on the CPU, such as '*vad*'")
    add("-m", dest="is_module", action="store_true", help="the program is a module")
    add("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
    return parser


def main() -> None:
    parser = _parser()
    given = parser.parse_args()
    if not given.program:
        parser.error("name a script, or a module after -m")
    program = given.program[0]
    # As Python itself would have set them.
    sys.argv = given.program
    if not sys.flags.safe_path:
        sys.path[0] = str(Path.cwd() if given.is_module else Path(program).resolve().parent)
    if not (importlib.util.find_spec(program.partition(".")[0]) if given.is_module else Path(program).exists()):
        parser.error(f"there is no {'module' if given.is_module else 'script'} {program}")
    stand_in(*given.providers or [], options=dict(given.option or []), keep_on_cpu=given.keep_on_cpu or [])
    if given.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(str(Path(program).absolute()), run_name="__main__")


if __name__ == "__main__":
    main()
