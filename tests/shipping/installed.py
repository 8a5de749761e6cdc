"""An installed wheel and the standalone command (VONNX_COMMAND), on Linux or Windows, as a user meets them."""

import functools
import json
import os
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import onnxruntime_ep_vulkan as vk
import onnxruntime_ep_vulkan.genai as og
import pytest

import command
import real_models
from harness import vulkan_session
from plugin_support import affine, affine_model, whole_numbers
from test_models import tokens

CHAT = Path(__file__).resolve().parents[1] / "exports/genai/llama-cpu-fp32"
COMMANDS = {"wheel": Path(sysconfig.get_path("scripts")) / "vonnx"}
if "VONNX_COMMAND" in os.environ:
    COMMANDS["standalone"] = os.environ["VONNX_COMMAND"]


@pytest.fixture(params=COMMANDS)
def program(request):
    return COMMANDS[request.param]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its name is in no single code page of Windows."""
    path = tmp_path_factory.mktemp("models") / "déjà vu 模型 🙂"
    path.mkdir()
    return path


@pytest.fixture(scope="module")
def minilm(folder):
    """The model's file, with its weights in another, and a check of outputs against the CPU provider's."""
    model = real_models.minilm()
    reference = real_models.Reference(model)
    onnx.save(model, folder / "minilm.onnx", save_as_external_data=True, location="weights.data")

    def check(feed, outputs):
        [error] = reference.errors(feed, outputs)
        print(f"relative error {error:.1e}")
        assert error <= real_models.TOLERANCES["f32"]

    return folder / "minilm.onnx", check


output_of = functools.partial(command.output_of, encoding="utf-8", timeout=600)


def test_the_package_finds_its_own_library_and_header():
    package = Path(sysconfig.get_path("platlib"), "onnxruntime_ep_vulkan").resolve()
    assert Path(vk.get_library_path()).parent == package / "_native"
    assert (Path(vk.get_include()) / "vonnx.h").is_file()


def test_minilm_in_onnx_runtime(minilm):
    path, check = minilm
    session = vulkan_session(path)
    for feed in [tokens(3, 17), tokens(2, 11), tokens(3, 17, seed=1)]:
        check(feed, session.run(None, feed))


def test_the_command_gives_its_version_and_a_default_device(program):
    assert output_of(program, "--version").split() == ["vonnx", metadata.version("onnxruntime-ep-vulkan")]
    assert "(default device)" in output_of(program, "devices")


def test_the_command_runs_minilm_and_replaces_an_older_output(program, minilm, folder):
    (path, check), feed = minilm, tokens(2, 11)
    np.savez(folder / "in.npz", **feed)
    (folder / "out.npz").write_text("older")
    output_of(program, "run", path, "-i", folder / "in.npz", "-o", folder / "out.npz")
    with np.load(folder / "out.npz") as outputs:
        check(feed, outputs.values())


def test_the_command_keeps_shaders_in_the_cache_that_it_is_given(program, tmp_path):
    onnx.save(affine_model(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", whole_numbers(7))
    environment = os.environ | {"VONNX_CACHE_DIR": "кэш"}
    # The second run reads the cache, and the third replaces what is damaged.
    for damages in [False, True, False]:
        output_of(program, "run", "model.onnx", "-i", "x.npy", "-o", "y.npy", cwd=tmp_path, env=environment)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), affine(whole_numbers(7)))
        entries = list(tmp_path.glob("кэш/*/*"))
        assert entries
        assert all(entry.read_bytes() != b"damaged" for entry in entries)
        for entry in entries if damages else []:
            entry.write_bytes(b"damaged")


def test_the_command_generates_what_onnxruntime_genai_does(program):
    expected = json.loads((CHAT / "expected.json").read_text(encoding="utf-8"))
    reply = output_of(program, "chat", CHAT, "--raw", "-n", "8", "-p", expected["text"])
    assert reply == og.Tokenizer(CHAT).decode(expected["tokens"][:8]) + "\n"


if sys.platform == "win32":
    PRESS_CTRL_C = """
import ctypes, subprocess, sys
kernel32 = ctypes.windll.kernel32
kernel32.SetConsoleCtrlHandler(None, False)
pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
with subprocess.Popen([sys.argv[1], "chat", sys.argv[2], "-n", "2"], **pipes, text=True, encoding="utf-8") as chat:
    print("Hello", file=chat.stdin, flush=True)
    assert chat.stdout.readline()
    kernel32.SetConsoleCtrlHandler(None, True)
    assert kernel32.GenerateConsoleCtrlEvent(0, 0)
    assert chat.wait(60) == 130, chat.returncode
"""

    def test_the_usual_cache_is_in_local_application_data(minilm):
        vulkan_session(minilm[0]).run(None, tokens(2, 11))
        assert any(Path(os.environ["LOCALAPPDATA"]).glob("vonnx/*/*"))

    def test_ctrl_c_ends_a_chat_cleanly(program):
        # Ctrl-C reaches every process of a console, so it is pressed in a new one.
        output_of(sys.executable, "-c", PRESS_CTRL_C, program, CHAT, creationflags=subprocess.CREATE_NO_WINDOW)
