"""`vonnx imagine`, against the pictures that diffusers made from the same seeded weights."""

import json
import os
import pty
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from command import COMMAND, call, fails, succeeds
from pictures import assert_same_picture, cases, read, unpack

FOLDERS = ["sd1-f32", "sd2-f32", "turbo-f16", "sd1-olive-cuda", "sd2-olive-directml"]
# These share their shaders. On a software device, each other folder's take 20 seconds to compile.
QUICK = [("sd1-f32", 1), ("sd2-f32", 0)]
CASES = [
    pytest.param(name, index, marks=[] if (name, index) in QUICK else [pytest.mark.long])
    for name in FOLDERS
    for index in range(len(cases(name)))
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack("sd1-f32", tmp_path)


def flags(case, folder):
    given = [f"--{key.replace('_', '-')}={case[key]}" for key in case.keys() - {"prompt", "latents", "width", "height"}]
    given += [f"--size={case['width']}x{case['height']}"] if "width" in case else []
    given += [f"--latents={folder / 'expected/latents.npy'}"] if "latents" in case else []
    return [case["prompt"], *given]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_graph(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, path)


def refusal(folder, *arguments, code=1):
    before = sorted(folder.parent.iterdir())
    message = fails("imagine", folder, "a horse", "-o", "out.png", *arguments, code=code)
    assert sorted(folder.parent.iterdir()) == before
    return message


def check_case(folder, index, precision, *arguments):
    succeeds("imagine", folder, *flags(cases(folder.name)[index], folder), "-o", folder / "out.png", *arguments)
    assert_same_picture(read(folder / "out.png"), read(folder / f"expected/{index}.png"), precision)


@pytest.mark.parametrize(("name", "index"), CASES)
def test_the_picture_is_that_of_diffusers(name, index, tmp_path):
    check_case(unpack(name, tmp_path), index, "f32" if name.endswith("f32") else "f16")


def test_models_larger_than_the_limit_make_the_same_picture(folder):
    arguments = [*flags(cases(folder.name)[1], folder), "-o", "out.png", "--gpu-mem-limit=2MiB"]
    done = call("imagine", folder, *arguments)
    assert (done.returncode, done.stderr.count("are in host memory")) == (0, 1), done.stderr
    assert_same_picture(read(folder.parent / "out.png"), read(folder / "expected/1.png"), "f32")


def retype_input(path, name, dtype, shape):
    """The model takes another type, and a scalar as a vector, but computes as before."""

    def change(graph):
        declared = next(value for value in graph.input if value.name == name)
        old = declared.type.tensor_type
        for node in graph.node:
            node.input[:] = [f"old {name}" if each == name else each for each in node.input]
        graph.node.insert(
            0, helper.make_node("Identity" if old.shape.dim else "Squeeze", [f"cast {name}"], [f"old {name}"])
        )
        graph.node.insert(0, helper.make_node("Cast", [name], [f"cast {name}"], to=old.elem_type))
        declared.CopyFrom(helper.make_tensor_value_info(name, dtype, shape))

    edit_graph(path, change)


def test_each_input_gets_the_type_and_batch_that_it_declares_and_configs_may_be_absent(folder):
    retype_input(folder / "text_encoder/model.onnx", "input_ids", TensorProto.INT32, [1, 77])
    retype_input(folder / "unet/model.onnx", "timestep", TensorProto.INT64, ["steps"])
    retype_input(folder / "unet/model.onnx", "sample", TensorProto.FLOAT16, ["batch", 4, "height", "width"])
    retype_input(folder / "unet/model.onnx", "encoder_hidden_states", TensorProto.FLOAT16, ["batch", 77, 32])
    for config in folder.glob("*/config.json"):
        config.unlink()
    check_case(folder, 0, "f16", "--size=64")


@pytest.mark.long
def test_an_export_with_fixed_shapes_sets_the_size(folder):
    def fix(graph):
        graph.input[0].CopyFrom(helper.make_tensor_value_info("sample", TensorProto.FLOAT, [2, 4, 6, 12]))

    edit_graph(folder / "unet/model.onnx", fix)
    assert "the height is 64, but must be 48, the only one" in refusal(folder, "--size=64")
    # It is not guided, so the prompt fills both rows of the batch.
    succeeds("imagine", folder, cases(folder.name)[4]["prompt"], "--steps=4", "--seed=1", "--guidance=0", "-o", "a.png")
    assert_same_picture(read("a.png"), read(folder / "expected/4.png"), "f32")


def test_pictures_take_consecutive_seeds_and_another_scheduler_can_stand_in(folder):
    edit(folder / "model_index.json", scheduler=["diffusers", "DPMSolverMultistepScheduler"])
    edit(folder / "scheduler/scheduler_config.json", solver_order=2, thresholding=True)
    assert "vonnx does not have DPMSolverMultistepScheduler; choose the scheduler" in refusal(folder)
    assert "scheduler_config.json: thresholding is set" in refusal(folder, "--scheduler=ddim")

    arguments = flags(cases(folder.name)[0] | {"seed": 0, "scheduler": "pndm"}, folder)
    done = call("imagine", folder, *arguments, "--count=2", "--json", "-vv", "-o", "horse.png")
    assert done.returncode == 0, done.stderr
    first, second = map(json.loads, done.stdout.splitlines())
    assert [(each["file"], each["seed"]) for each in (first, second)] == [("horse-0.png", 0), ("horse-1.png", 1)]
    assert_same_picture(read("horse-1.png"), read(folder / "expected/0.png"), "f32")
    assert not np.array_equal(read("horse-0.png"), read("horse-1.png"))
    assert first["peak_bytes"] == second["peak_bytes"]
    # The three models and the update, each in one stage: no step reads a value back or needs another trace.
    assert done.stderr.count("traced") == 4


@pytest.mark.long
def test_a_terminal_gets_a_progress_bar_and_the_random_seed_repeats_the_picture(folder):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "imagine", folder, "a horse", "--steps=2", "-o", "a.png"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True
    )
    os.write(theirs, b"\n")
    assert re.search(rb"[0-3]/3", os.read(ours, 1 << 16))
    for end in (ours, theirs):
        os.close(end)
    seed = re.fullmatch(r"a.png: 64x64, seed (\d+), .*\n", done.stdout.decode())[1]
    succeeds("imagine", folder, "a horse", "--steps=2", "--seed", seed, "-o", "b.png")
    np.testing.assert_array_equal(read("a.png"), read("b.png"))


@pytest.mark.long
def test_what_is_left_out_is_said(folder):
    edit(folder / "model_index.json", safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"])
    arguments = ["--steps=1", "--guidance=1", "--negative-prompt=blurry", "-o", "a.png"]
    done = call("imagine", folder, "a " * 75 + "red horse", *arguments)
    assert done.returncode == 0
    assert "has a safety checker, which vonnx does not run" in done.stderr
    assert 'this is left out: "red horse"' in done.stderr
    assert "the negative prompt has no effect" in done.stderr


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--size=100x64", "the width is 100, but must be a multiple of 16, such as 112"),
        ("--size=64x0", "the height is 0, but must be from 16 to 4096"),
        ("--size=18446744073709551615", "but must be from 16 to 4096"),
        ("--steps=0", "at least 1 step"),
        ("--steps=18446744073709551615", "fewer steps than 1000"),
        ("--guidance=nan", "the guidance is NaN"),
        ("--guidance=-1", "the guidance is -1"),
        ("--latents=missing.npy", "cannot read missing.npy"),
        ("--gpu-mem-limit=1KiB", "gpu_mem_limit"),
    ],
)
def test_bad_options_are_refused(folder, argument, expected):
    assert expected in refusal(folder, argument)


def test_bad_latents_are_refused(folder):
    arrays = {
        "are float64 of shape [1, 4, 8, 8], but must be float32 or float16": np.zeros((1, 4, 8, 8)),
        "of shape [2, 4, 8, 8], but must be float32 or float16 of shape [1, 4, 8, 8]": np.zeros((2, 4, 8, 8), "f4"),
        "the latents hold inf": np.full((1, 4, 8, 8), np.inf, "f2"),
    }
    for expected, array in arrays.items():
        np.save("latents.npy", array)
        assert expected in refusal(folder, "--latents=latents.npy")


def test_the_destination_is_checked_first(tmp_path):
    assert "end the name in .png" in fails("imagine", tmp_path, "a", "-o", tmp_path / "a.jpg")
    assert "there is no folder" in fails("imagine", tmp_path, "a", "-o", tmp_path / "missing/a.png")
    assert "such as 768x512" in fails("imagine", tmp_path, "a", "-o", tmp_path / "a.png", "--size=3x", code=2)


def add_input(graph):
    graph.input.append(helper.make_tensor_value_info("timestep_cond", TensorProto.FLOAT, ["batch", 256]))


def inpaint(graph):
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = 9


DAMAGE = {
    "has no model_index.json": lambda folder: (folder / "model_index.json").unlink(),
    "there is no unet/model.onnx; make an ONNX pipeline": lambda folder: shutil.rmtree(folder / "unet"),
    "has a text_encoder_2; vonnx runs": lambda folder: edit(folder / "model_index.json", text_encoder_2=["a", "b"]),
    "scheduler_config.json: it is damaged": lambda folder: (folder / "scheduler/scheduler_config.json").write_text("{"),
    "sample_size is": lambda folder: edit(folder / "unet/config.json", sample_size="large"),
    "scaling_factor is 0": lambda folder: edit(folder / "vae_decoder/config.json", scaling_factor=0),
    "tokenizer/merges.txt": lambda folder: (folder / "tokenizer/merges.txt").unlink(),
    "cannot read the tokenizer": lambda folder: (folder / "tokenizer/merges.txt").write_text("one two three"),
    'it has no token "<pad>"': lambda folder: edit(folder / "tokenizer/tokenizer_config.json", pad_token="<pad>"),
    "vae_decoder/model.onnx": lambda folder: os.truncate(folder / "vae_decoder/model.onnx", 1000),
    'takes the input "timestep_cond"': lambda folder: edit_graph(folder / "unet/model.onnx", add_input),
    "latents of 9 channels": lambda folder: edit_graph(folder / "unet/model.onnx", inpaint),
}


@pytest.mark.parametrize("expected", DAMAGE)
def test_bad_folders_are_refused(folder, expected):
    DAMAGE[expected](folder)
    assert expected in refusal(folder)


@pytest.mark.long
def test_an_overflow_is_an_error_and_leaves_the_old_picture(folder):
    def overflow(graph):
        bias = next(tensor for tensor in graph.initializer if tensor.name.endswith("conv_out.bias"))
        bias.CopyFrom(numpy_helper.from_array(np.float32([0, np.inf, 0]), bias.name))

    edit_graph(folder / "vae_decoder/model.onnx", overflow)
    (old := folder.parent / "out.png").write_bytes(b"old")
    assert "the picture holds infinities or NaNs" in refusal(folder, "--steps=1")
    assert old.read_bytes() == b"old"
