"""The C API: its header against the library, and the C programs in c_api/ and in the manual."""

import os
import re
import shlex
from pathlib import Path

import onnx
import onnxruntime_ep_vulkan as vk
import pytest

from command import output_of

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "tests/c_api"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
OPSETS = '<ir_version: 9, opset_import: ["": 18, "example": 2]>'

PLAIN = """
plain (float[N, 4] x, float[4] bias = {10, 20, 30, 40}) => (float[N, 4] y, float[N, 4] negative) {
    negative = Neg(x)
    y = Add(negative, bias)
}"""
CUSTOM = """
custom (float[N, 4] x) => (float[N, 4] y) <float[4] bias = {10, 20, 30, 40}> {
    negative = Neg(x)
    [turn] turned = example.Rotate <
        by = 3, gain = 0.5, gains = [1.5, 2.5], axes = [1, 2, -3], mode = "wrap", modes = ["a", "b"],
        table = float[8] {1, 2, 3, 4, 5, 6, 7, 8}
    > (negative)
    y = Add(turned, bias)
}"""


def build(folder, *sources):
    program, library = folder / "program", Path(vk.get_library_path())
    linking = [library, f"-Wl,-rpath,{library.parent}", "-lvulkan"]
    output_of(
        *shlex.split(os.getenv("CC", "cc")),
        "-std=c99",
        *STRICT,
        "-I",
        vk.get_include(),
        *sources,
        *linking,
        "-o",
        program,
    )
    return program


def save(folder, text):
    model = onnx.parser.parse_model(OPSETS + text)
    path = folder / f"{model.graph.name}.onnx"
    onnx.save(model, path)
    return path


@pytest.fixture
def header():
    return Path(vk.get_include()) / "vonnx.h"


def test_the_package_carries_the_header_and_it_is_valid_cpp(header):
    assert header.read_text() == (ROOT / "include/vonnx.h").read_text()
    output_of(*shlex.split(os.getenv("CXX", "c++")), "-x", "c++", "-std=c++11", *STRICT, "-fsyntax-only", header)


def test_the_header_declares_what_the_library_exports_and_the_program_calls_it_all(header):
    def functions(paths, pattern=r"\b(vonnx_\w+)\("):
        return {name for path in paths for name in re.findall(pattern, path.read_text())}

    exported = functions((ROOT / "crates/vonnx-c/src").glob("*.rs"), r'extern "C" fn (vonnx_\w+)')
    assert functions([header]) == exported == functions([*SOURCES.iterdir(), *(ROOT / "tests/sharing").iterdir()])


def test_a_c_program_runs_models_on_its_own_device_with_its_own_operator(tmp_path):
    program = build(tmp_path, *SOURCES.glob("*.c"))
    models = save(tmp_path, PLAIN), save(tmp_path, CUSTOM), ROOT / "tests/exports/genai/llama-cpu-fp32"
    assert re.fullmatch(r"vonnx [\d.]+ passed\n", output_of(program, *models))


def test_the_manuals_c_program_runs(tmp_path):
    source = tmp_path / "manual.c"
    source.write_text(re.search(r"```c\n(.*?)```", (ROOT / "docs/interop.md").read_text(), re.DOTALL)[1])
    model = save(tmp_path, "negate (float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }")
    assert output_of(build(tmp_path, source), model) == "-1\n"


def test_a_forked_child_exits_whether_or_not_it_frees_its_session(tmp_path):
    source = tmp_path / "fork.c"
    source.write_text("""
        #define _POSIX_C_SOURCE 200809L
        #include <assert.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include <vonnx.h>

        int main(int count, char **arguments) {
            const char *name = "x";
            size_t shape[] = {1, 4};
            float data[4] = {0};
            vonnx_session *session;
            vonnx_tensor *x, *y;
            assert(count == 2 && !vonnx_session_new(arguments[1], NULL, &session));
            assert(!vonnx_tensor_new(VONNX_FLOAT32, shape, 2, data, sizeof data, &x));
            for (int frees = 0, status; frees < 2; frees++) {
                assert(!vonnx_session_run_on_device(session, &name, &x, 1, NULL, &y, 1));
                if (fork() == 0) {
                    alarm(60);
                    assert(strstr(vonnx_error_message(vonnx_tensor_read(y, data, sizeof data)), "fork"));
                    if (frees) vonnx_tensor_free(y), vonnx_session_free(session);
                    return printf("child\\n") < 0;
                }
                assert(wait(&status) > 0 && status == 0);
                assert(!vonnx_tensor_read(y, data, sizeof data));
                vonnx_tensor_free(y);
            }
            vonnx_session_free(session);
            return 0;
        }
    """)
    model = save(tmp_path, "negate (float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }")
    assert output_of(build(tmp_path, source), model) == "child\n" * 2
