"""`vonnx tune`. Which candidate wins depends on timing, so the search and the store have their own tests in Rust."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from command import call, fails, field, run, succeeds

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((2048, 8), np.float32)
X = RNG.standard_normal((3, 2048), np.float32)


def save(path, body, **weights):
    text = f'<ir_version: 9, opset_import: ["": 18]> g (float[rows, 2048] x) => (float[rows, any] y) {{ {body} }}'
    model = parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("VONNX_CACHE_DIR", str(tmp_path / "cache"))
    return save(tmp_path / "model.onnx", "p = MatMul(x, w)  y = Relu(p)", w=WEIGHTS)


def kernel(model):
    report = json.loads(succeeds("bench", model, "-d", "rows=3", "--runs=1", "--profile", "--json"))
    return report["steps"][0]["kernel"]


def test_later_sessions_run_what_tune_reports_until_it_is_forgotten(model, tmp_path):
    default = kernel(model)
    done = call("tune", model, "-d", "rows=3", "--seconds=600")
    assert done.returncode == 0, done.stderr
    assert "Trying tiles" in done.stderr
    tried, _, candidates = field(done.stdout, "Tried").split()[:3]
    assert int(tried) == int(candidates) > 0

    stored = list(tmp_path.glob("cache/winners/*"))
    assert len(stored) == int("1 tuned choice stored" in done.stdout)
    assert done.stdout.endswith(f"{kernel(model)}\n") if stored else kernel(model) == default
    want = np.maximum(X.astype(np.float64) @ WEIGHTS, 0)
    assert np.linalg.norm(run(model, {"x": X}, tmp_path)["y"] - want) <= 1e-5 * np.linalg.norm(want)

    assert succeeds("tune", model, "-d", "rows=3", "--forget").startswith(f"Forgot {len(stored)} tuned choice")
    assert kernel(model) == default


def test_forgetting_everything_needs_no_model_and_spares_other_files(model, tmp_path):
    assert succeeds("tune", "--forget") == "Forgot 0 tuned choices\n"
    folder = tmp_path / "cache/winners"
    folder.mkdir(parents=True)
    for name in ["a.winner", "b.winner", "notes.txt"]:
        (folder / name).touch()
    assert succeeds("tune", "--forget") == "Forgot 2 tuned choices\n"
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_a_model_with_no_choice_keeps_its_defaults(model):
    report = succeeds("tune", save(model, "y = Relu(x)"))
    assert field(report, "Tried").endswith("0 problems")
    assert field(report, "Tuned").startswith("no gain")


def test_what_keeps_it_from_tuning_is_named(model, tmp_path):
    assert "<MODEL>" in fails("tune", code=2)
    assert "VONNX_CACHE_DIR" in fails("tune", model, VONNX_CACHE_DIR="")
    assert "allow at least" in fails("tune", model, "--seconds=0")
    # Permissions would not stop the superuser.
    (tmp_path / "cache/winners").rmdir()
    (tmp_path / "cache/winners").touch()
    assert f"cannot store tuned choices in {tmp_path / 'cache/winners'}" in fails("tune", model)
    succeeds("bench", model, "--runs=1")
