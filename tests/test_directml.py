"""What a program brings from DirectML: its options, and the guide's examples in C and Rust."""

import os
import shlex
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import pytest
from huggingface_hub import hf_hub_download

from command import output_of
from harness import assert_close, cpu_session, parse, random, vulkan_session
from plugin_support import MIB, affine, affine_model, ep_devices, in_new_process, two_lavapipes, whole_numbers
from real_models import MINILM, TOLERANCES

ROOT = Path(__file__).resolve().parents[1]
TOKENS = [101, 7592, 2088, 102]


def with_keys(**keys):
    options = ort.SessionOptions()
    for key, value in keys.items():
        options.add_session_config_entry(f"ep.dml.{key}", value)
    return options


def test_a_session_set_up_for_directml_runs():
    keys = ["enable_graph_capture", "enable_cpu_sync_spinning", "enable_graph_serialization"]
    options = with_keys(**dict.fromkeys(keys, "1"))
    options.enable_mem_pattern, options.execution_mode = False, ort.ExecutionMode.ORT_SEQUENTIAL
    provider = {"performance_preference": "high_performance", "device_filter": "any", "disable_metacommands": False}
    session = vulkan_session(affine_model(), provider, session_options=options)
    # A capture must not replay the first run's inputs or shape.
    for x in [whole_numbers(5), whole_numbers(5, seed=1), whole_numbers(9)]:
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], affine(x))


@pytest.mark.parametrize(
    ("options", "keys", "message"),
    [
        ({"performance_preference": "fast"}, {}, "fast.*default, high_performance or minimum_power"),
        ({"device_filter": "tpu"}, {}, "tpu.*gpu, npu or any"),
        ({"device_filter": "npu"}, {}, "device_filter=npu.*no NPUs"),
        ({"disable_metacommands": "yes"}, {}, "disable_metacommands.*yes.*true or false"),
        ({"metacommands": "0"}, {}, "metacommands.*disable_metacommands.*performance_preference"),
        ({}, {"enable_graph_capture": "yes"}, "ep.dml.enable_graph_capture.*yes.*true or false"),
        ({}, {"disable_arena": "1"}, "ep.dml.disable_arena.*disable_memory_arena"),
    ],
    ids=str,
)
def test_a_wrong_option_lists_the_valid_ones(options, keys, message):
    with pytest.raises(Exception, match=message):
        vulkan_session(affine_model(), options, session_options=with_keys(**keys))


def test_the_gpu_filter_refuses_software():
    if ep_devices()[0].ep_metadata["kind"] == "software":
        with pytest.raises(Exception, match="no device for device_filter=gpu"):
            vulkan_session(affine_model(), {"device_filter": "gpu"})
    else:
        x = whole_numbers(3)
        session = vulkan_session(affine_model(), {"device_filter": "gpu"})
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], affine(x))


def kernels_of(capfd, model, feed, options, **keys):
    """The lines of the log that describe the session's device and kernels."""
    session_options = with_keys(**keys)
    session_options.log_severity_level = 0
    session_options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session_options.add_provider_for_devices(ep_devices()[:1], options)
    capfd.readouterr()
    ort.InferenceSession(model.SerializeToString(), session_options, enable_fallback=False).run(None, feed)
    return capfd.readouterr().err


def test_metacommands_and_fusion_can_be_disabled(capfd):
    model, feed = affine_model(), {"x": whole_numbers(4)}
    log = kernels_of(capfd, model, feed, {})
    assert f"{ep_devices()[0].ep_metadata['tier']} tier" in log
    assert "into 1 kernels" in log
    assert "portable tier" in kernels_of(capfd, model, feed, {"disable_metacommands": "True"})
    assert "into 2 kernels" in kernels_of(capfd, model, feed, {}, disable_graph_fusion="1")
    assert "into 1 kernels" in kernels_of(capfd, model, feed, {"fusion": "1"}, disable_graph_fusion="1")


def test_without_an_arena_a_run_gives_its_memory_back():
    text = "(float[N, 1] x) => (float[N, 1] y) { t = MatMul(x, w)  y = MatMul(t, v) }"
    model, x = parse(text, w=random(1, 4096), v=random(4096, 1)), random(4096, 1)
    kept = {}
    for disabled in "10":
        session = vulkan_session(model, session_options=with_keys(disable_memory_arena=disabled))
        vk.trim()
        before = vk.memory_stats()["reserved"]
        assert_close(session.run(None, {"x": x})[0], cpu_session(model).run(None, {"x": x})[0])
        kept[disabled] = vk.memory_stats()["reserved"] - before
    assert kept["1"] <= kept["0"] - 32 * MIB


def test_minimum_power_moves_a_session_to_another_device(tmp_path):
    """ORT still takes the session's memory to be on the default device."""
    code = """
        ort.set_default_logger_severity(1)
        model, feed = layers_model(24), {"h0": random(5, 24)}
        session = vulkan_session(model, {"performance_preference": "minimum_power"})
        expected = cpu_session(model).run(None, feed)[0]
        assert_close(session.run(None, feed)[0], expected)
        binding = session.io_binding()
        binding.bind_ortvalue_input("h0", ort.OrtValue.ortvalue_from_numpy(feed["h0"], "gpu", device_id()))
        binding.bind_output("h3", "gpu", device_id())
        session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu()[0], expected)
        assert device_id() == 0
    """
    assert "running on device 1," in in_new_process(code, env=two_lavapipes(tmp_path)).stderr


@pytest.fixture(scope="module")
def runtime():
    return next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so.*"))


def check_example(*command):
    model = hf_hub_download(MINILM, "onnx/model.onnx")
    printed = output_of(*command, vk.get_library_path(), model, *TOKENS)
    ids = np.array([TOKENS])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    expected = cpu_session(Path(model)).run(None, feed)[0][0, 0]
    actual = np.array(printed.split(), np.float32)
    assert np.linalg.norm(actual - expected) <= TOLERANCES["f32"] * np.linalg.norm(expected)


def test_the_c_example_agrees_with_the_cpu(runtime, tmp_path):
    headers = os.getenv("ORT_INCLUDE_DIR") or pytest.skip("set ORT_INCLUDE_DIR to the folder of onnxruntime_c_api.h")
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    compiler = [*shlex.split(os.getenv("CC", "cc")), "-std=c99", "-Wall", "-Wextra", "-Werror", "-isystem", headers]
    output_of(*compiler, ROOT / "examples/ort/run.c", runtime, f"-Wl,-rpath,{tmp_path}", "-o", tmp_path / "run")
    check_example(tmp_path / "run")


def test_the_rust_example_agrees_with_the_cpu(runtime):
    manifest, target = ROOT / "examples/ort/rust/Cargo.toml", ROOT / "target/examples"
    check_example("cargo", "run", "--quiet", "--manifest-path", manifest, "--target-dir", target, "--", runtime)
