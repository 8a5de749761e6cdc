"""Tuned choices that `vonnx tune` stores reach ONNX Runtime, the generator and the pipeline, which stay right.

The command is rigged to replace the default of every problem. The debug log then says which candidate each ran.
"""

import re
from pathlib import Path

import onnx
import pytest

from command import call, fails, succeeds
from harness import parse, random
from pictures import assert_same_picture, cases, read, unpack
from plugin_support import in_new_process
from test_generation import wrap_export

EXPORTS = Path(__file__).with_name("exports")
LLAMA = EXPORTS / "genai/llama-cpu-fp32"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VONNX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def command_line(*arguments):
    """Code that runs the command within a process."""
    return (
        f"from onnxruntime_ep_vulkan.__main__ import main; sys.argv[1:] = {[*map(str, arguments)]}; assert not main()"
    )


def tune(*arguments):
    """The problems that it reports tuned choices for."""
    report = in_new_process(f"hook('rig_tuning')\n{command_line('tune', *arguments)}").stdout
    rows = [re.split(r"\s{2,}", line.strip()) for line in report.splitlines() if re.match(r"\s*\d", line)]
    assert rows
    return {row[3] for row in rows}


def assert_runs_only_tuned_choices(log, tuned):
    assert re.findall(r".* has no tuned choice", log) == []
    assert [problem for problem in tuned if f"{problem} runs its tuned choice" not in log] == []


def test_a_session_in_onnx_runtime_runs_them(tmp_path):
    """Its optimiser makes a Gemm of these nodes."""
    text = "(float[rows, 40] x) => (float[rows, 32] y) { p = MatMul(x, w)  y = Add(p, b) }"
    path = tmp_path / "model.onnx"
    onnx.save(parse(text, w=random(40, 32), b=random(32)), path)
    tuned = tune(path, "-d", "rows=27")
    log = in_new_process(f"""
        ort.set_default_logger_severity(0)
        check({str(path)!r}, {{"x": random(27, 40)}})
    """).stderr
    assert_runs_only_tuned_choices(log, tuned)


@pytest.mark.long
@pytest.mark.parametrize("name", ["bert5-sdpa-dynamo18-f32", "bert4-eager-script17-f16"])
def test_bert_in_onnx_runtime_runs_them(name):
    path = EXPORTS / f"{name}.onnx"
    tuned = tune(path, *(f"--shape={each}=3,9" for each in ["input_ids", "attention_mask", "token_type_ids"]))
    log = in_new_process(f"""
        from real_models import TOLERANCES, Reference
        from test_models import tokens
        ort.set_default_logger_severity(0)
        feed = tokens(3, 9, 50)
        outputs = vulkan_session({str(path)!r}).run(None, feed)
        assert max(Reference(onnx.load({str(path)!r})).errors(feed, outputs)) <= TOLERANCES[{name[-3:]!r}]
    """).stderr
    assert_runs_only_tuned_choices(log, tuned)


def check_generator(folder, prompt=27):
    """Returns the sizes that it was tuned for."""
    sizes = ["-d", f"sequence_length={prompt}", "-d", f"total_sequence_length={prompt + 1}"]
    tuned = tune(folder, *sizes)
    # The command leaves its logger in the process.
    log = in_new_process(f"""
        from generation import Cpu, genai, start
        {command_line("devices", "-vv")}
        model, steps = genai.Model({str(folder)!r}), []
        generator = start(model, list(range(3, 3 + {prompt})), min_length=64, max_length=64)
        for _ in range(4):
            steps.append(generator.get_logits())
            generator.generate_next_token()
        Cpu(Path({str(folder)!r})).check(steps, generator.get_sequence(0)[:-1])
    """).stderr
    assert_runs_only_tuned_choices(log, tuned)
    return sizes


def test_the_generator_runs_them_until_they_are_forgotten(cache):
    """It packs this graph's three products for attention into one. A longer prompt would double the shaders."""
    folder = EXPORTS / "genai/llamauntied-dml-int4"
    sizes = check_generator(folder, prompt=1)
    stored = len(list(cache.glob("winners/*")))
    assert succeeds("tune", folder, *sizes, "--forget") == f"Forgot {stored} tuned choices\n"


@pytest.mark.long
@pytest.mark.parametrize("name", ["llama-cpu-fp32", "qwen3-dml-int4", "gemma3-cpu-int4"])
def test_generators_of_other_builds_run_them(name):
    check_generator(EXPORTS / "genai" / name)


@pytest.mark.long
def test_a_generator_whose_cache_is_copied_runs_them(tmp_path):
    wrap_export(tmp_path, onnx.load(EXPORTS / "llama/model.onnx"))
    check_generator(tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(("index", "sizes"), [(0, []), (4, ["width=96", "height=48", "batch_size=1"])])
def test_the_pipeline_runs_them(index, sizes, tmp_path):
    folder, case = unpack("sd1-f32", tmp_path), cases("sd1-f32")[index]
    tuned = tune(folder, *(f"--dim={size}" for size in sizes))
    flags = [f"--{key}={case[key]}" for key in ["steps", "guidance", "seed"]]
    flags += [f"--size={case['width']}x{case['height']}"] if "width" in case else []
    done = call("imagine", folder, case["prompt"], *flags, "-o", folder / "out.png", "-vv")
    assert done.returncode == 0, done.stderr
    assert_runs_only_tuned_choices(done.stderr, tuned)
    assert_same_picture(read(folder / "out.png"), read(folder / f"expected/{index}.png"), "f32")


def test_a_folder_takes_only_its_own_sizes(tmp_path):
    assert "has batch_size, sequence_length, total_sequence_length" in fails("tune", LLAMA, "-d", "kv_cache_dim=64")
    assert "context_length, 512" in fails("tune", LLAMA, "-d", "total_sequence_length=513")
    assert "batch_size is 0" in fails("tune", LLAMA, "-d", "batch_size=0")
    assert "--input is for an ONNX file" in fails("tune", LLAMA, "-i", "x.npy")
    pipeline = unpack("sd1-f32", tmp_path)
    assert "--dim with batch_size, height, width" in fails("tune", pipeline, "--shape", "sample=2,4,8,8")
    assert "batch_size must be 2, or 1" in fails("tune", pipeline, "-d", "batch_size=3")
    assert "the height is 1," in fails("tune", pipeline, "-d", "height=1")
