#!/usr/bin/env python3
"""Write src/ort/sys.rs from ONNX Runtime's C headers. Needs a C preprocessor, bindgen and rustfmt.

Usage: generate_bindings.py PATH/TO/onnxruntime_c_api.h

conda-forge's onnxruntime-cpp has the headers, and `cargo install bindgen-cli` gives bindgen, which loads libclang.

The tables of functions keep only the entries that this crate names; the others become padding. So does an entry that
the oldest supported runtime lacks. The plugin declares that runtime's version, so ORT ignores any newer callback.
"""

import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "src"
OUTPUT = SOURCES / "ort" / "sys.rs"
# The first release that finds a plugin by name.
OLDEST_VERSION = 25
TABLES = ("OrtApi", "OrtEpApi", "OrtModelEditorApi")
TYPES = "OrtApiBase|OrtApi|OrtEpApi|OrtEp|OrtEpFactory|OrtAllocator|OrtDataTransferImpl|OrtKernelImpl"
PREAMBLE = """\
//! ONNX Runtime's C interface. Written by `generate_bindings.py` from headers (c) Microsoft, under the MIT licence.
#![allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]
use std::ffi;
#[cfg(windows)] pub type OrtChar = u16;
#[cfg(not(windows))] pub type OrtChar = ffi::c_char;
pub enum OrtResourceCount {}"""


def trim_table(header: str, table: str, used: set[str]) -> str:
    def is_used(member: str) -> bool:
        name = re.search(r"\(\s*\*\s*(\w+)\s*\)", member)
        if name is None:
            raise ValueError(f"{table} has a member that is not a function pointer: {member}")
        return name[1] in used

    def trim(found: re.Match[str]) -> str:
        kept: list[str] = []
        for run, (keep, members) in enumerate(itertools.groupby(found[1].split(";")[:-1], is_used)):
            kept += list(members) if keep else [f"size_t unused_{run}[{len(list(members))}]"]
        # An older runtime's table is shorter, and a reference to it must not reach past its end.
        if kept and kept[-1].startswith("size_t unused_"):
            kept.pop()
        return f"struct {table} {{ {';'.join(kept)}; }};"

    return re.sub(rf"struct {table} \{{(.*?)\}};", trim, header, flags=re.DOTALL)


def too_new(folder: Path) -> set[str]:
    """The functions whose comments say that they came after the oldest supported runtime."""
    text = "".join((folder / name).read_text() for name in ("onnxruntime_c_api.h", "onnxruntime_ep_c_api.h"))
    name = r"(?:ORT_API2_STATUS\(|ORT_API_T\([^,]*,\s*|ORT_API_CALL\s*\*\s*)(\w+)"
    found = re.findall(rf"\\since Version 1\.(\d+)(?:(?!\*/).)*\*/[^;/]*?{name}", text, flags=re.DOTALL)
    return {function for version, function in found if int(version) > OLDEST_VERSION}


def main(path: Path) -> None:
    text = path.read_text()
    if int(re.findall(r"#define ORT_API_VERSION (\d+)", text)[0]) < OLDEST_VERSION:
        sys.exit(f"{path} is older than ONNX Runtime 1.{OLDEST_VERSION}")
    text = "typedef char OrtChar;\n" + text.replace("#define ORTCHAR_T char", "#define ORTCHAR_T OrtChar")
    header = subprocess.check_output(["cc", "-E", "-P", "-I", path.parent, "-"], input=text, text=True)
    # The C library's declarations give way to includes, which bindgen's own compiler resolves.
    header = header[header.index("typedef enum ONNXTensorElementDataType") :]
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdbool", "stddef", "stdint"))
    used = {word for file in SOURCES.rglob("*.rs") if file != OUTPUT for word in re.findall(r"\w+", file.read_text())}
    used -= too_new(path.parent)
    for table in TABLES:
        header = trim_table(header, table, used)

    with tempfile.TemporaryDirectory() as folder:
        trimmed = Path(folder, "ort.h")
        trimmed.write_text(f"{includes}#define ORT_API_VERSION {OLDEST_VERSION}\ntypedef char OrtChar;\n{header}")
        flags = ["--no-doc-comments", "--no-layout-tests", "--no-prepend-enum-name", "--disable-header-comment"]
        flags += ["--no-derive-debug", "--no-derive-copy", "--with-derive-default", "--ctypes-prefix=ffi"]
        flags += [f"--allowlist-type={TYPES}", "--allowlist-var=ORT_API_VERSION", "--blocklist-type=OrtChar"]
        # It holds a union, and only a callback newer than the oldest runtime takes it.
        flags += ["--blocklist-type=OrtResourceCount.*"]
        flags += ["--rust-target=1.88", "--rust-edition=2024", f"--raw-line={PREAMBLE}"]
        bindings = subprocess.check_output(["bindgen", *flags, trimmed], text=True)
    # Only structs of optional callbacks need a default, and theirs is derived.
    bindings = re.sub(r"^impl Default for .*?^\}\n", "", bindings, flags=re.DOTALL | re.MULTILINE)
    OUTPUT.write_text(bindings.replace("::std::option::Option", "Option"))
    subprocess.check_call(["rustfmt", "--edition=2024", OUTPUT])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
