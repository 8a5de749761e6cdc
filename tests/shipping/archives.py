"""The contents of the wheel in the folder VONNX_DIST, and of the sdist and the programs beside it."""

import email
import os
import platform
import posixpath
import re
import subprocess
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DIST = Path(os.environ["VONNX_DIST"])
[WHEEL] = DIST.glob("*.whl")
IS_FOR_WINDOWS = "-win" in WHEEL.name
PACKAGE = "onnxruntime_ep_vulkan"
LIBRARY = f"{PACKAGE}/_native/{'_native.dll' if IS_FOR_WINDOWS else 'lib_native.so'}"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
INFO = f"{PACKAGE}-{VERSION}.dist-info"

# What every manylinux system and every Windows 10 has. The Vulkan loader is opened at run time.
ON_LINUX = r"(ld-linux-[\w-]+|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so\.\d+"
ON_WINDOWS = (
    r"(api-ms-win-[\w-]+|advapi32|bcrypt|bcryptprimitives|combase|crypt32|kernel32|msvcrt|ncrypt|ntdll|secur32"
    r"|shell32|userenv|ws2_32)\.dll"
)


@pytest.fixture(scope="module")
def wheel():
    with zipfile.ZipFile(WHEEL) as archive:
        yield archive


def test_one_wheel_serves_every_python():
    assert re.fullmatch(rf"{PACKAGE}-{VERSION}-py3-none-(win_amd64|manylinux_2_\d+_\w+)\.whl", WHEEL.name)


def test_the_wheel_has_the_sources_and_the_library_and_no_more(wheel):
    sources = ROOT / "python"
    tracked = [path for pattern in ("*.py", "*.h", "py.typed") for path in sources.rglob(pattern)]
    expected = {path.relative_to(sources).as_posix() for path in tracked} | {LIBRARY}
    unused_wrapper = {f"{PACKAGE}/_native/{name}" for name in ("__init__.py", "ffi.py")}
    assert {name for name in wheel.namelist() if not name.startswith(INFO)} - unused_wrapper == expected
    assert f"{PACKAGE}/py.typed" in expected


@pytest.mark.skipif(os.getenv("VONNX_PROFILE") == "dev", reason="a debug build has them")
def test_a_release_exports_the_c_api_and_no_hooks_for_tests(wheel):
    library = wheel.read(LIBRARY)
    assert b"vonnx_session_run\0" in library
    assert b"vonnx_testing_" not in library


def test_the_metadata(wheel):
    metadata = email.message_from_bytes(wheel.read(f"{INFO}/METADATA"))
    assert [needed for needed in metadata.get_all("Requires-Dist") if "extra" not in needed] == ["onnxruntime>=1.25"]
    # ONNX Runtime 1.25 has wheels from Python 3.11 on.
    assert metadata["Requires-Python"] == ">=3.11"
    assert metadata["License-Expression"] == "MIT OR Apache-2.0"
    assert {f"{INFO}/licenses/LICENSE-MIT", f"{INFO}/licenses/LICENSE-APACHE"} <= set(wheel.namelist())
    assert metadata.get_payload().startswith("# vonnx")


def test_the_notices_cover_every_crate_and_what_else_is_linked(wheel):
    notices = wheel.read(f"{INFO}/licenses/LICENSE-THIRD-PARTY.txt").decode()
    target = "x86_64-pc-windows-gnu" if IS_FOR_WINDOWS else f"{platform.machine()}-unknown-linux-gnu"
    command = ["cargo", "tree", "--locked", "--package=vonnx-ort", "--package=vonnx-cli", f"--target={target}"]
    tree = subprocess.check_output([*command, "--edges=normal,no-proc-macro", "--prefix=none"], cwd=ROOT, text=True)
    crates = set(re.findall(r"^(?!vonnx)(\S+) v(\S+)", tree, re.MULTILINE))
    assert len(crates) > 100
    assert crates <= {tuple(line.split()[:2]) for line in notices.splitlines()}
    # If a checksum in about.toml is out of date, cargo-about only warns, and leaves that text out.
    holders = ["3Dlabs", "NVIDIA Corporation", "Rich Felker", *["mingw-w64"] * IS_FOR_WINDOWS]
    assert [holder for holder in holders if holder not in notices] == []


def test_only_the_systems_libraries_are_needed(wheel, tmp_path):
    objdump = "x86_64-w64-mingw32-objdump" if IS_FOR_WINDOWS else "objdump"
    for binary in [wheel.extract(LIBRARY, tmp_path), DIST / ("vonnx.exe" if IS_FOR_WINDOWS else "vonnx")]:
        headers = subprocess.check_output([objdump, "--private-headers", binary], text=True)
        needed = re.findall(r"(?:NEEDED|DLL Name:) +(\S+)", headers)
        assert needed
        allowed = ON_WINDOWS if IS_FOR_WINDOWS else ON_LINUX
        assert [name for name in needed if not re.fullmatch(allowed, name.lower())] == [], binary


@pytest.mark.skipif(IS_FOR_WINDOWS, reason="the sdist is built with the Linux wheel")
def test_the_sdist_has_every_file_that_rust_includes():
    with tarfile.open(DIST / f"{PACKAGE}-{VERSION}.tar.gz") as sdist:
        names, included = set(sdist.getnames()), set()
        for name in filter(lambda name: name.endswith(".rs"), sdist.getnames()):
            for path in re.findall(r'include_(?:str|bytes)!\("(.+?)"\)', sdist.extractfile(name).read().decode()):
                included.add(posixpath.normpath(posixpath.join(posixpath.dirname(name), path)))
    assert f"{PACKAGE}-{VERSION}/docs/rust.md" in included
    assert included <= names
