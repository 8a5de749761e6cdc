"""The demo and the benchmark."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import field
from harness import parse, random

ROOT = Path(__file__).resolve().parents[1]


def script(path, *arguments):
    command = [sys.executable, ROOT / path, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)


def test_the_demo_ranks_by_meaning():
    done = script("scripts/rank_sentences.py", "a small dog", "tax law", "a puppy")
    assert done.returncode == 0, done.stderr
    assert done.stdout.index("a puppy") < done.stdout.index("tax law")
    assert float(field(done.stdout, "Agreement").split()[2]) <= 1e-5


def test_the_benchmark_fails_on_a_wrong_output(tmp_path):
    x, w = random(2, 8), random(8, 4)
    # Rows whose files exist are not written again, so these need no PyTorch.
    rows = {"bert-f32-b1": x @ w, "bert-f32-b2": x @ w * 1.001}
    for row, reference in rows.items():
        (tmp_path / row).mkdir()
        onnx.save(parse("(float[2, 8] x) => (float[2, 4] y) { y = MatMul(x, w) }", w=w), tmp_path / row / "model.onnx")
        np.savez(tmp_path / row / "inputs.npz", x=x)
        np.savez(tmp_path / row / "reference.npz", reference)
    flags = [f"--folder={tmp_path}", f"--json={tmp_path / 'all.json'}", "--seconds=0", "--rounds=2"]
    done = script("bench/run.py", *rows, *flags, "-r", "vonnx", "-r", "native:tier=portable")

    assert done.returncode == 1, done.stderr
    assert field(done.stdout, "| `bert-f32-b1`").count(" ms |") == 2
    assert field(done.stdout, "| `bert-f32-b2`") == "| wrong | wrong |"
    records = json.loads((tmp_path / "all.json").read_text())
    assert [record.get("peak_bytes", 0) >= w.nbytes for record in records] == [False, True] * 2


CRASH_AT_EXIT = """
import sys, unittest.mock, run
run.write_models = lambda folder, rows: rows
run.Worker = unittest.mock.MagicMock()
worker = run.Worker.return_value
worker.__enter__.return_value = worker
worker.answer.return_value = {answer!r}
worker.finish.return_value = "at exit"
sys.exit(run.main())
"""


@pytest.mark.parametrize(
    ("answer", "failure"),
    [({"failure": "in the run"}, "in the run"), ({"p10_ms": 1, "median_ms": 1, "p90_ms": 1, "error": 0}, "at exit")],
)
def test_the_benchmark_reports_the_first_failure_of_a_row(tmp_path, answer, failure):
    code = CRASH_AT_EXIT.format(answer=answer)
    command = [sys.executable, "-c", code, "bert-f32-b1", "-r", "vonnx", f"--json={tmp_path / 'all.json'}"]
    done = subprocess.run(command, cwd=ROOT / "bench", capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1, done.stderr
    [record] = json.loads((tmp_path / "all.json").read_text())
    assert record["failure"] == failure
