"""Registration, options, logs, errors and the command."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_vulkan as vk
import pytest

from harness import check, parse, random, vulkan_session
from plugin_support import (
    CPU_NODE,
    affine,
    affine_model,
    device_id,
    ep_devices,
    in_new_process,
    layers_model,
    python,
    whole_numbers,
)


def test_the_public_names():
    assert vk.get_ep_name() == "VulkanExecutionProvider"
    assert Path(vk.get_library_path()).is_file()
    assert Path(vk.__file__).with_name("py.typed").is_file()
    assert {"in_use", "peak", "reserved"} <= vk.memory_stats().keys()


def test_registering_twice_lists_each_device_once():
    vk.register()
    ids = [device.ep_metadata["device_id"] for device in ep_devices()]
    assert len(ids) == len(set(ids)) > 0


def test_a_plain_session_runs_on_the_provider():
    vk.register()
    session = ort.InferenceSession(affine_model().SerializeToString(), providers=["VulkanExecutionProvider"])
    x = whole_numbers(5)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], affine(x))
    assert session.get_providers()[0] == "VulkanExecutionProvider"
    assert vk.memory_stats()["peak"] > 0


def test_a_session_can_be_given_a_listed_device():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(ep_devices()[:1], {"tier": "portable"})
    session = ort.InferenceSession(affine_model().SerializeToString(), options, enable_fallback=False)
    x = whole_numbers(5)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], affine(x))


@pytest.mark.parametrize(
    "options",
    [{"tier": "portable"}, {"streams": 4}, {"allocator": "bucketized"}, {"fusion": 0}, {"gpu_mem_limit": 1 << 28}],
    ids=str,
)
def test_options_keep_the_results(options):
    check(layers_model(24), {"h0": random(5, 24)}, options={"device_id": device_id(), **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tire": "portable"}, "tire.*gpu_mem_limit"),
        ({"tier": "fast"}, "fast.*portable"),
        ({"gpu_mem_limit": "much"}, "gpu_mem_limit.*much|much.*gpu_mem_limit"),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        vulkan_session(affine_model(), options)


def test_a_failed_run_raises_and_the_session_stays_on_the_gpu():
    model = parse("(int64[N] i) => (float[N, 3] y) { y = Gather(table, i) }", table=random(4, 3))
    session = vulkan_session(model)
    session.enable_fallback()
    with pytest.raises(Exception, match=r"vonnx: .*(range|bounds)"):
        session.run(None, {"i": np.array([1, 4], np.int64)})
    assert session.get_providers()[0] == vk.get_ep_name()
    np.testing.assert_array_equal(session.run(None, {"i": np.array([3], np.int64)})[0], random(4, 3)[3:])


def test_shapes_that_do_not_fit_name_the_node():
    model = parse("(float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }")
    model.graph.node[0].name = "the_sum"
    with pytest.raises(Exception, match=r"vonnx: .*the_sum"):
        vulkan_session(model).run(None, {"a": random(3), "b": random(4)})


def narrowed(log):
    """On Windows, ONNX Runtime writes its log in UTF-16."""
    return log.replace("\0", "")


SPLIT = f"(float[3] x) => (float[3] y) {{ t = Relu(x)  y = {CPU_NODE}(t) }}"


@pytest.mark.parametrize(("severity", "is_shown"), [(1, True), (2, False)])
def test_a_declined_node_is_explained_in_the_sessions_log(capfd, severity, is_shown):
    options = ort.SessionOptions()
    options.log_severity_level, options.logid = severity, "my_session"
    options.add_provider_for_devices(ep_devices()[:1], {})
    ort.InferenceSession(parse(SPLIT).SerializeToString(), options, enable_fallback=False)
    lines = narrowed(capfd.readouterr().err).splitlines()
    assert any("my_session" in line and "declined a Scaler" in line for line in lines) == is_shown


def test_a_provider_that_is_chosen_by_name_logs_to_the_default_logger():
    result = in_new_process(f"ort.set_default_logger_severity(1); vulkan_session(parse({SPLIT!r}), on_cpu=ON_CPU)")
    assert "declined a Scaler" in narrowed(result.stderr)


def test_only_a_software_device_gets_a_warning_and_only_one():
    result = in_new_process("for _ in range(2): check(affine_model(), {'x': random(3)})")
    warnings = [line for line in narrowed(result.stderr).splitlines() if "vonnx" in line]
    assert len(warnings) == (ep_devices()[0].ep_metadata["kind"] == "software"), result.stderr
    assert all("software" in line for line in warnings)


def test_without_a_driver_registering_says_what_to_install(tmp_path):
    missing = str(tmp_path / "none.json")
    no_driver = {"VK_DRIVER_FILES": missing, "VK_ICD_FILENAMES": missing}
    result = python("-c", "import onnxruntime_ep_vulkan as vk; vk.register()", env=no_driver)
    last_line = result.stderr.strip().splitlines()[-1]
    assert last_line.startswith("RuntimeError: cannot register"), result.stderr
    assert "Vulkan" in last_line
    assert "install" in last_line.lower()


def test_the_command_runs_a_model(tmp_path):
    folder = tmp_path / "déjà vu"
    folder.mkdir()
    x = whole_numbers(7)
    onnx.save(affine_model(), folder / "model.onnx")
    np.savez(folder / "in.npz", x=x)
    arguments = ["run", folder / "model.onnx", "--input", folder / "in.npz", "--output", folder / "out.npz"]
    result = python("-m", "onnxruntime_ep_vulkan", *arguments)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(folder / "out.npz")["y"], affine(x))


def test_the_command_passes_on_its_exit_code():
    result = python("-m", "onnxruntime_ep_vulkan", "--no-such-flag")
    assert result.returncode == 2
    assert "Usage: vonnx" in result.stderr


def test_naming_a_device_prints_no_warning(capfd):
    vulkan_session(affine_model())
    capfd.readouterr()
    vulkan_session(affine_model(), {"device_id": device_id()})
    ort.SessionOptions().add_provider_for_devices(ep_devices()[:1], {"device_id": str(device_id())})
    assert not capfd.readouterr().err


@pytest.mark.parametrize("policy", ["DEFAULT", "PREFER_CPU", "PREFER_GPU", "MAX_PERFORMANCE", "MIN_OVERALL_POWER"])
def test_a_policy_picks_a_gpu_and_never_software(policy):
    has_gpu = ep_devices()[0].ep_metadata["kind"] != "software"
    options = ort.SessionOptions()
    options.set_provider_selection_policy(getattr(ort.OrtExecutionProviderDevicePolicy, policy))
    session = ort.InferenceSession(affine_model().SerializeToString(), options, enable_fallback=False)
    assert (vk.get_ep_name() in session.get_providers()) == (has_gpu and policy in ("PREFER_GPU", "MAX_PERFORMANCE"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [({}, "files are missing"), ({"__init__.py": "__version__ = '1.24.4'"}, "this is 1.24.4")],
    ids=["deleted", "overwritten"],
)
def test_registering_names_a_runtime_that_another_build_has_damaged(tmp_path, files, cause):
    for name, text in {
        **{f"onnxruntime/{name}": text for name, text in files.items()},
        "onnxruntime/capi/left_over.txt": "",
        "onnxruntime_directml-1.24.4.dist-info/METADATA": "Name: onnxruntime-directml\nVersion: 1.24.4\n",
        "onnxruntime_directml-1.24.4.dist-info/top_level.txt": "onnxruntime\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copytree(Path(vk.__file__).parent, tmp_path / vk.__name__, ignore=shutil.ignore_patterns("_native"))
    result = python("-S", "-c", "import onnxruntime_ep_vulkan as vk; vk.register()", env={"PYTHONPATH": str(tmp_path)})
    last_line = result.stderr.strip().splitlines()[-1]
    assert last_line.startswith("RuntimeError"), result.stderr
    assert cause in last_line
    assert "pip uninstall -y onnxruntime onnxruntime-directml" in last_line
