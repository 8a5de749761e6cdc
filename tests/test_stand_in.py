"""Programs that were written for another provider, and are not edited."""

import os
import textwrap

import pytest

from harness import parse
from plugin_support import CPU_NODE, affine_model, in_new_process, python, two_lavapipes

PRELUDE = """
import numpy as np, onnxruntime as ort
DML, CUDA, CPU = "DmlExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
X = np.arange(5, dtype=np.float32)

def uses_gpu(make):
    '''Whether the session that `make` gives builds a partition. Its results are checked too.'''
    from onnxruntime_ep_vulkan import _library
    count = lambda: _library.figures(_library.load().vonnx_testing_counters)["partitions"]
    before, session = count(), make()
    assert session.run(None, {"x": X})[0].tolist() == [1, 3, 5, 7, 9]
    return count() > before
"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs a program beside affine.onnx, and gives the lines that say where its sessions run."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "affine.onnx").write_bytes(affine_model().SerializeToString())

    def run(code, *arguments, env=None):
        (tmp_path / "program.py").write_text(PRELUDE + textwrap.dedent(code))
        result = python("-m", "onnxruntime_ep_vulkan.launch", *arguments, env=env, timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr
        return [line.removeprefix("vonnx: ") for line in result.stderr.splitlines() if line.startswith("vonnx: ")]

    return run


def places(lines):
    return ["gpu" if " runs on Vulkan device" in line else line.partition(" runs on ")[2] for line in lines]


def test_a_program_for_directml_runs_on_vulkan(launch, tmp_path):
    split = parse(f"(float[N] x) => (float[N] y) {{ t = {CPU_NODE}(x)  y = Neg(t) }}")
    (tmp_path / "split.onnx").write_bytes(split.SerializeToString())
    code = """
        import pickle, sys
        from onnxruntime import InferenceSession, get_available_providers
        assert sys.argv[1:] == ["--as", "-m"] and __name__ == "__main__"
        assert get_available_providers()[0] == DML and CUDA not in get_available_providers()

        class Picklable(InferenceSession):
            def __init__(self, path, **keywords):
                super().__init__(path, **keywords)
                self.path = path
            def __getstate__(self):
                return self.path, self.get_providers()
            def __setstate__(self, state):
                self.__init__(state[0], providers=state[1])

        options = {"device_id": 0, "arena_extend_strategy": "kSameAsRequested"}
        session = Picklable("affine.onnx", providers=[CUDA, DML, CPU], provider_options=[{}, options, {}])
        assert session.get_providers() == [DML, CPU]
        assert session.get_provider_options()[DML]["device_id"] == "0"
        assert uses_gpu(lambda: pickle.loads(pickle.dumps(session)))
        assert uses_gpu(lambda: InferenceSession("affine.onnx", None, get_available_providers()))

        value, binding = ort.OrtValue.ortvalue_from_numpy(X, "dml", 0), session.io_binding()
        binding.bind_input("x", value.device_name(), 0, np.float32, [5], value.data_ptr())
        binding.bind_output("y", device_type="dml")
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == "dml"
        assert binding.copy_outputs_to_cpu()[0].tolist() == [1, 3, 5, 7, 9]

        assert not uses_gpu(lambda: InferenceSession("affine.onnx"))
        assert not uses_gpu(lambda: session.set_providers([CPU]) or session)
        assert session.get_providers() == [CPU]
        assert uses_gpu(lambda: session.set_providers([(DML, options)]) or session)

        # A tensor that a node on the CPU reads does not go stale.
        session = InferenceSession("split.onnx", providers=[DML])
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y")
        value.update_inplace(X + 1)
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == (-2 * X).tolist()
    """
    lines = launch(code, "program.py", "--as", "-m")
    assert places(lines) == ["gpu"] * 3 + ["the CPU"] * 2 + ["gpu"] * 2
    assert lines[0].startswith("affine.onnx runs on")
    assert lines[-1].endswith("except for 1 of its 2 nodes")


def test_vonnx_takes_cudas_name_and_goes_first(launch):
    code = """
        import shutil, onnxruntime_ep_vulkan as vk
        assert ort.get_device() == "GPU" and ort.get_available_providers()[0] == CUDA
        providers = ["TensorrtExecutionProvider", (CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})]
        assert uses_gpu(lambda: ort.InferenceSession("affine.onnx", providers=providers))
        assert uses_gpu(lambda: ort.InferenceSession(open("affine.onnx", "rb").read()))
        assert uses_gpu(lambda: ort.InferenceSession("affine.onnx", providers=[CPU]))
        assert ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32, "cuda").device_name() == "cuda"

        assert not uses_gpu(lambda: ort.InferenceSession(shutil.copy("affine.onnx", "vad.onnx"), providers=[CUDA]))
        saving = ort.SessionOptions()
        saving.optimized_model_filepath = "saved.onnx"
        assert not uses_gpu(lambda: ort.InferenceSession("affine.onnx", saving))
        with vk.no_stand_in():
            assert not uses_gpu(lambda: ort.InferenceSession("affine.onnx", providers=[CPU]))
    """
    lines = launch(code, "--as", "cuda", "--as", "cpu", "--keep-on-cpu", "vad*", "-m", "program")
    assert places(lines) == ["gpu"] * 3 + ["the CPU"] * 2


def test_workers_stand_in_too_and_keep_their_own_sitecustomize(launch, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 7")
    monkeypatch.syspath_prepend(tmp_path / "site")
    code = """
        import multiprocessing

        def work():
            import sitecustomize
            assert sitecustomize.MARK == 7
            assert uses_gpu(lambda: ort.InferenceSession("affine.onnx", providers=[DML]))

        if __name__ == "__main__":
            assert DML in ort.get_available_providers()
            for method in {"spawn", "fork"} & set(multiprocessing.get_all_start_methods()):
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start()
                worker.join()
                assert worker.exitcode == 0
    """
    assert places(launch(code, "program.py")) == ["gpu"] * (1 + hasattr(os, "fork"))


def test_the_users_device_prevails_for_sessions_and_tensors(launch, tmp_path):
    code = """
        session = ort.InferenceSession("affine.onnx", providers=[(DML, {"device_id": 0})])
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X, "dml", 0))
        binding.bind_output("y", "dml", 0)
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == [1, 3, 5, 7, 9]
    """
    [line] = launch(code, "--option", "device_id=1", "program.py", env=two_lavapipes(tmp_path))
    assert "Vulkan device 1," in line


def test_directmls_device_id_is_dxgis():
    from onnxruntime_ep_vulkan._stand_in.devices import find

    fast = {"name": "fast", "kind": "discrete", "dxgi_adapter": "1"}
    slow = {"name": "slow", "kind": "integrated", "dxgi_adapter": "0"}
    software = {"name": "lavapipe", "kind": "software"}
    assert [find([fast, software, slow], "dml", number) for number in (0, "1")] == [slow, fast]
    assert [find([fast, software, slow], "cuda", number) for number in (0, 1)] == [fast, slow]
    with pytest.raises(ValueError, match=r"dml device 2.* 0 \(slow\), 1 \(fast\)"):
        find([fast, software, slow], "dml", 2)


def test_nothing_changes_until_it_is_asked_for_and_an_idle_provider_is_reported():
    code = """
        vk.register()
        model, feed = affine_model().SerializeToString(), {"x": whole_numbers(3)}
        assert "DmlExecutionProvider" not in ort.get_available_providers()
        ort.InferenceSession(model, providers=["CPUExecutionProvider", vk.get_ep_name()]).run(None, feed)
        with pytest.raises(ValueError, match="'rocm'.*dml, cuda, cpu"):
            vk.stand_in("rocm")

        vk.stand_in()
        with counting() as rise:
            ort.InferenceSession(model, providers=["DmlExecutionProvider"])
        assert rise["partitions"] == 1
        with pytest.raises(ValueError, match="same length"):
            ort.InferenceSession(model, None, ["DmlExecutionProvider"], [], enable_fallback=False)
    """
    assert in_new_process(code).stderr.count("nothing runs on Vulkan") == 1
