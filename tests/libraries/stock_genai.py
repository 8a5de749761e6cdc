"""Stock onnxruntime-genai on the plugin. scripts/test-libraries runs these."""

import json
from pathlib import Path

import numpy as np
import pytest

from plugin_support import in_new_process, python, two_lavapipes

FOLDERS = Path(__file__).resolve().parents[1] / "exports" / "genai"
COUNTING = """
from onnxruntime_ep_vulkan import _library, launch
launch.main()
print(_library.figures(_library.load().vonnx_testing_counters)["partitions"])
"""
PRELUDE = f"""
        import json, onnxruntime_genai as og
        og.disable_telemetry_events()
        FOLDERS = Path({str(FOLDERS)!r})

        def start(model, prompt, **options):
            params = og.GeneratorParams(model)
            params.set_search_options(**options)
            generator = og.Generator(model, params)
            generator.append_tokens(np.array(prompt, np.int32))
            return generator

        def finish(generator):
            while not generator.is_done():
                generator.generate_next_token()
            return generator.get_sequence(0).tolist()

        def check(model, name):
            expected = json.loads((FOLDERS / name / "expected.json").read_text())
            generator = start(model, expected["prompt"])
            for token, margin in list(zip(expected["tokens"], expected["margins"]))[:8]:
                before = counters()["host_bytes"]
                generator.generate_next_token()
                moved = counters()["host_bytes"] - before
                if generator.get_next_tokens()[0] != token:
                    assert margin < 0.02
                    return
            # A step moves its logits and its mask. One layer's keys alone are larger than this.
            assert 0 < moved < 8192, moved
"""


def run(code, **options):
    return in_new_process(PRELUDE + code, **options)


def provider_of(folder):
    options = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["session_options"]
    return next((name for entry in options["provider_options"] for name in entry if name != "webgpu"), "cpu")


@pytest.mark.parametrize(
    "folder", [file.parent for file in sorted(FOLDERS.glob("*/expected.json"))], ids=lambda f: f.name
)
def test_a_folder_runs_unedited_with_its_cache_on_the_gpu(folder):
    code = f"""
        vk.stand_in({provider_of(folder)!r})
        check(og.Model({str(folder)!r}), {folder.name!r})
    """
    assert f"{folder.name} runs on Vulkan" in run(code).stderr


def test_beams_batches_rewinding_and_guidance_are_as_on_the_cpu():
    code = """
        def results(model):
            rewound = start(model, [272, 300, 335], max_length=10)
            finish(rewound)
            rewound.rewind_to(4)
            rewound.append_tokens(np.array([80], np.int32))
            params = og.GeneratorParams(model)
            params.set_search_options(max_length=10)
            params.set_guidance("regex", "[0-9]{3}")
            guided = og.Generator(model, params)
            guided.append_tokens(np.array([272, 300], np.int32))
            return {
                "rewound": finish(rewound),
                "guided": finish(guided),
                "batch": finish(start(model, [[272, 300, 335], [80, 306, 368]], max_length=8, batch_size=2)),
                "beams": finish(start(model, [272, 300, 335], max_length=8, num_beams=3)),
            }

        og.register_execution_provider_library("WebGpuExecutionProvider", vk.get_library_path())
        config = og.Config(str(FOLDERS / "llama-cpu-fp32"))
        expected = results(og.Model(config))
        config.append_provider("webgpu")
        with counting() as rise:
            actual = results(og.Model(config))
        assert actual == expected and rise["traces"], (actual, expected)
    """
    run(code)


@pytest.mark.parametrize("order", ["generate, infer, generate", "infer, generate, infer"])
def test_a_program_may_use_onnx_runtime_too(order):
    """Each of the two packages loads a copy of ONNX Runtime."""
    code = f"""
        vk.stand_in()
        def generate():
            check(og.Model(str(FOLDERS / "llama-dml-int4")), "llama-dml-int4")
        def infer():
            session = ort.InferenceSession(affine_model().SerializeToString(), providers=["DmlExecutionProvider"])
            assert session.run(None, dict(x=np.ones(2, np.float32)))[0].tolist() == [3, 3]
        for step in [{order}]:
            step()
    """
    assert run(code).stderr.count("runs on Vulkan") == 3


def test_a_model_runs_on_the_device_that_is_asked_for(tmp_path):
    code = """
        vk.stand_in(options={"device_id": 1})
        config = og.Config(str(FOLDERS / "llama-dml-int4"))
        check(og.Model(config), "llama-dml-int4")
    """
    run(code, env=two_lavapipes(tmp_path))


@pytest.mark.parametrize("provider", ["dml", "cpu"])
@pytest.mark.parametrize(("name", "parts"), [("adapters", 1), ("whisper", 2), ("vision", 3)])
def test_every_part_of_a_model_runs_on_the_gpu_as_on_the_cpu(tmp_path, name, parts, provider):
    def results(folder, *arguments):
        folder.mkdir()
        done = python(*arguments[:-1], Path(__file__).with_name("genai_features.py"), name, folder, arguments[-1])
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout, np.load(folder / f"{name}.npz")

    _, expected = results(tmp_path / "expected", "cpu")
    printed, actual = results(tmp_path / "actual", "-c", COUNTING, "--as", provider, provider)
    assert int(printed.split()[-1]) == parts
    for key, wanted in expected.items():
        np.testing.assert_allclose(actual[key], wanted, atol=1e-4)
