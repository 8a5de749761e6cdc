"""`vonnx selftest`."""

import json

import pytest

from command import fails, succeeds


def report_of(tmp_path, *arguments):
    printed = succeeds("selftest", *arguments, "-o", tmp_path / "report.json")
    return printed, json.loads((tmp_path / "report.json").read_text())


def test_it_verifies_and_times_the_cases_that_are_named(tmp_path):
    printed, report = report_of(tmp_path, "gemv-f32", "layer-norm-f16")
    assert [result["case"] for result in report["results"]] == ["gemv-f32", "layer-norm-f16"]
    assert all(result["failure"] is None and result["gpu_ms"] > 0 for result in report["results"])
    assert 0 < report["results"][0]["error"] < 1e-5
    assert report["results"][0]["kernels"][0] in [pipeline["name"] for pipeline in report["results"][0]["pipelines"]]
    assert report["running"] is None
    assert report["proofs"]["subgroup shuffles"] is True
    assert report["driver"] in printed


def test_mistakes_are_named_before_any_case_runs(tmp_path):
    assert "matmul-large-f16" in fails("selftest", "nonsense", "-o", tmp_path / "report.json")
    assert "there is no folder" in fails("selftest", "-o", tmp_path / "missing" / "report.json")


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--tier", "portable"], ["--rivals", "decode-64-f16", "matmul-small"]])
def test_every_case_is_right(tmp_path, flags):
    _, report = report_of(tmp_path, *flags)
    assert all(result["error"] is not None for result in report["results"])
    assert any(result["rival"] for result in report["results"]) == ("--rivals" in flags)
