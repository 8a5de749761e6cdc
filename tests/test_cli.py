"""The `vonnx` command on small models: its files, its reports and its errors."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

from command import call, fails, field, run, succeeds

RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.standard_normal(shape, np.float32) for name, shape in [("w1", (6, 40)), ("w2", (40, 3))]}
X, Y = RNG.standard_normal((5, 6), np.float32), RNG.standard_normal((5, 3), np.float32)
PRODUCT = np.maximum(X.astype(np.float64) @ WEIGHTS["w1"], 0) @ WEIGHTS["w2"]


def save(path, text, weights=None, **options):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "custom": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in (weights or {}).items())
    onnx.save(model, path, **options)
    return path


def save_layers(path, **options):
    text = """layers (float[batch, 6] x, float[batch, 3] y) => (float[batch, 3] product, float[batch, 3] total) {
        hidden = MatMul(x, w1)  active = Relu(hidden)  product = MatMul(active, w2)  total = Add(product, y)
    }"""
    return save(path, text, WEIGHTS, **options)


def assert_close(got, want):
    assert (got.dtype, got.shape) == (np.float32, want.shape)
    assert np.linalg.norm(got - want) <= 1e-5 * np.linalg.norm(want)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_layers("model.onnx")
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savez("both.npz", x=X, y=Y)


def test_devices_marks_one_default():
    header, *rows = succeeds("devices").splitlines()
    assert header.split() == ["ID", "Device", "Kind", "Memory", "Driver", "Tier"]
    assert sum(bool(re.search(r" [MG]iB .* (portable|coopmat2?) \(default device\)$", row)) for row in rows) == 1


@pytest.mark.parametrize("arguments", [["devices"], ["run", "model.onnx", "-i", "both.npz"]])
def test_no_driver_says_what_to_install(arguments):
    message = fails(*arguments, VK_DRIVER_FILES="absent.json", VK_ICD_FILENAMES="absent.json")
    assert re.search("Vulkan.*install", message, re.IGNORECASE | re.DOTALL)


def test_run_reads_and_writes_archives(tmp_path):
    outputs = run("model.onnx", {"y": Y, "x": X}, tmp_path)
    assert list(outputs) == ["product", "total"]
    assert_close(outputs["product"], PRODUCT)
    assert_close(outputs["total"], PRODUCT + Y)


def test_run_names_single_arrays_by_flag_or_by_file():
    np.save("naïve name.npy", Y)
    printed = succeeds("run", ".", "-i", "x.npy", "-i", "y=naïve name.npy", "-o", "total=out.npy")
    assert_close(np.load("out.npy"), PRODUCT + Y)
    assert float(field(printed, "product").removeprefix("float32[5, 3]").split()[0]) == pytest.approx(
        PRODUCT[0, 0], 1e-4
    )


def test_run_reads_fortran_order_big_endian_and_compressed_arrays():
    np.savez_compressed("odd.npz", x=np.asfortranarray(X), y=Y.astype(">f4"))
    succeeds("run", "model.onnx", "-i", "odd.npz", "-o", "total=out.npy")
    assert_close(np.load("out.npy"), PRODUCT + Y)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_type_comes_back_as_it_went(shape, tmp_path):
    names = ["float16", "float32", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"]
    feed = {name: RNG.integers(0, 2 if name == "bool" else 100, shape).astype(name) for name in names}
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feed.items()}
    graph = helper.make_graph(
        [helper.make_node("Identity", [name], [f"{name}/out"]) for name in names],
        "identities",
        *([helper.make_tensor_value_info(name + end, types[name], shape) for name in names] for end in ("", "/out")),
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), "identities.onnx")
    outputs = run("identities.onnx", feed, tmp_path)
    for name, array in feed.items():
        np.testing.assert_array_equal(outputs[f"{name}/out"], array, strict=True)


def test_external_data_loads_and_is_named_when_missing(tmp_path):
    save_layers("split.onnx", save_as_external_data=True, location="split.onnx.data", size_threshold=0)
    assert_close(run("split.onnx", {"x": X, "y": Y}, tmp_path)["product"], PRODUCT)
    (tmp_path / "split.onnx.data").unlink()
    assert "split.onnx.data" in fails("run", "split.onnx", "-i", "both.npz")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("absent.onnx", ["absent.onnx", "no such file"]),
        ("x.npy", ["x.npy", "ONNX"]),
        ("model.onnx -i x.npy", ['"y" is missing', "y: float32[batch, 3]"]),
        ("model.onnx -i both.npz -i z=x.npy", ['no input "z"', "x: float32[batch, 6]"]),
        ("model.onnx -i both.npz -i x.npy", ['"x" is given twice']),
        ("model.onnx -i x=doubles.npy -i y.npy", ["x", "float32", "float64"]),
        ("model.onnx -i x=y.npy -i y.npy", ["x", "6", "[5, 3]"]),
        ("model.onnx -i doubles.npy", ["--input NAME=doubles.npy"]),
        ("model.onnx -i x=both.npz", ["leave out `x=`"]),
        ("model.onnx -i absent.npy", ["cannot read absent.npy"]),
        ("model.onnx -i model.onnx", ["neither a .npy nor a .npz"]),
        ("model.onnx -i x=text.npy", ["text.npy", "not a float, an integer or a bool"]),
        ("model.onnx -i x=cut.npy", ["cut.npy", "cut off"]),
        ("model.onnx -i cut.npz", ["cut.npz", "cut off"]),
        ("model.onnx -i x=vast.npy", ["vast.npy", "too large"]),
        ("model.onnx -i both.npz -o out.npy", ["one array", "total: float32[batch, 3]"]),
        ("model.onnx -i both.npz -o sum=out.npy", ['no output "sum"']),
        ("model.onnx -i both.npz -o out.txt", [".npy or .npz"]),
        ("model.onnx -i both.npz -o absent/out.npz", ["no folder absent"]),
        ("model.onnx -i both.npz --device-id 99", ["99"]),
        ("model.onnx -i both.npz --streams 0", ["streams"]),
        ("model.onnx -i both.npz --gpu-mem-limit 300", ["limit"]),
    ],
)
def test_errors_say_what_was_expected(arguments, expected, tmp_path):
    np.save("doubles.npy", X.astype(np.float64))
    np.save("text.npy", np.array(["a"]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "both.npz").read_bytes()[:200])
    with (tmp_path / "vast.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,) * 3})
    message = fails("run", *arguments.split())
    assert [part for part in expected if part not in message] == [], message


@pytest.mark.parametrize("arguments", ["run model.onnx --tier best", "bench model.onnx --runs 0", "fly"])
def test_a_wrong_command_line_exits_with_2(arguments):
    assert arguments.split()[-1] in fails(*arguments.split(), code=2)


def test_a_failed_write_replaces_no_file(tmp_path):
    before = sorted(tmp_path.iterdir())
    fails("run", "model.onnx", "-i", "both.npz", "-o", "total=y.npy", "-o", "absent/out.npz")
    np.testing.assert_array_equal(np.load("y.npy"), Y)
    assert sorted(tmp_path.iterdir()) == before


def test_bench_reports_times_and_writes_the_last_outputs():
    arguments = ["-i", "both.npz", "-o", "total=out.npy", "--runs", 4, "--tier", "portable", "--profile", "--json"]
    report = json.loads(succeeds("bench", "model.onnx", *arguments))
    assert_close(np.load("out.npy"), PRODUCT + Y)
    assert (report["runs"], report["tier"]) == (4, "portable")
    assert 0 < report["p10_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert report["reserved_bytes"] >= report["peak_bytes"] >= report["weight_bytes"] >= 4 * (240 + 120)
    assert report["scratch_bytes"] >= report["live_peak_bytes"] >= 4 * 5 * 40
    assert sum(step["operators"].count("MatMul") for step in report["steps"]) == 2
    assert sum(step["gpu_ms"] for step in report["steps"]) > 0


def test_bench_makes_up_missing_inputs():
    report = succeeds("bench", "model.onnx", "--dim", "batch=7", "--seconds", 0, "--profile")
    assert field(report, "Inputs") == "x: float32[7, 6], y: float32[7, 3]"
    assert field(report, "Median").endswith("over 3 runs")
    assert re.search(r"%.* MatMul, Relu", report)
    assert field(succeeds("bench", "model.onnx", "-i", "x.npy", "--runs", 1), "Inputs").endswith("y: float32[5, 3]")
    assert "the model names batch" in fails("bench", "model.onnx", "--dim", "bacth=7")


@pytest.mark.parametrize("verb", ["bench", "explain", "tune"])
def test_a_failure_on_made_up_inputs_names_the_sizes_that_were_left_at_1(verb, tmp_path):
    save("pair.onnx", "pair (float[rows, depth] a, float[4, 2] b) => (float[rows, 2] y) { y = MatMul(a, b) }")
    message = fails(verb, "pair.onnx", "-d", "rows=1", VONNX_CACHE_DIR=str(tmp_path))
    assert re.search("MatMul.*--dim.*: depth$", message.strip())


def test_explain_lists_steps_and_draws_memory():
    fused = succeeds("explain", "model.onnx", "--shape", "x=4,6", "--memory", "plan.svg")
    assert "MatMul, Relu" in fused
    assert field(fused, "Unsupported") == "none"
    assert field(fused, "Run with") == "x: float32[4, 6], y: float32[4, 3]"
    assert ElementTree.parse("plan.svg").findall(".//{http://www.w3.org/2000/svg}rect")
    unfused = succeeds("explain", "model.onnx", "--shape", "x=4,6", "--no-fusion")
    assert int(field(unfused, "Dispatches").split()[0]) > int(field(fused, "Dispatches").split()[0])


def test_independent_steps_take_turns_only_if_they_are_long_and_read_much():
    save("two.onnx", "two (float[N] x) => (float[N] y, float[N] z) { y = Neg(x)  z = Abs(x) }")
    small, large = (field(succeeds("explain", "two.onnx", "-d", f"N={n}"), "Dispatches") for n in (1 << 20, 35 << 20))
    assert (small, large) == ("2 in 2 steps, with 0 barriers", "2 in 2 steps, with 1 barriers")


def test_explain_prints_each_kernel_with_its_primitives():
    lines = succeeds("explain", "model.onnx", "--shape", "x=4,6", "--ir").splitlines()
    product = next(index for index, line in enumerate(lines) if " = Product(" in line)
    assert lines[product - 1].startswith("kernel for ")
    assert " = Max(" in lines[product + 1]
    assert any(line.startswith("export %") for line in lines)


def test_unsupported_nodes_are_listed_with_reasons():
    save("odd.onnx", "odd (float[5, 6] x) => (float[5, 6] y) { r = Relu(x)  y = custom.Frobnicate(r) }")
    done = call("explain", "odd.onnx")
    assert done.returncode == 1
    [header, row] = done.stdout.splitlines()
    assert header.split() == ["Unsupported", "Reason"]
    assert "Frobnicate" in row
    assert re.search("Frobnicate.*ONNX Runtime", fails("run", "odd.onnx", "-i", "x.npy"), re.DOTALL)


@pytest.mark.parametrize("kind", ["complex64", "complex128"])
@pytest.mark.parametrize("source", ["initializer", "constant", "input"])
def test_a_type_that_vonnx_lacks_is_blamed_at_its_reader(kind, source):
    weight = helper.make_tensor("w", getattr(onnx.TensorProto, kind.upper()), [2], [1, 2])
    text = "low (float[2] x, float s) => (float[2] y) { d = DequantizeLinear(w, s)  y = Mul(x, d) }"
    model = parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {text}')
    if source == "initializer":
        model.graph.initializer.append(weight)
    elif source == "constant":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=weight))
    else:
        model.graph.input.append(helper.make_tensor_value_info("w", weight.data_type, [2]))
    onnx.save(model, "low.onnx")
    [_, row] = call("explain", "low.onnx").stdout.splitlines()
    assert re.match(f'a DequantizeLinear node +"w" is a tensor of {kind}, ', row)


def test_a_genai_folder_supplies_the_sizes_that_its_graph_only_names():
    folder = Path(__file__).parent / "exports/genai/gemma3-cpu-int4"
    head_size = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]["head_size"]
    inputs = field(succeeds("explain", folder, "-d", "total_sequence_length=6"), "Run with")
    # The first layer keeps a window of 8 tokens.
    assert f"0.key: float32[1, 1, 8, {head_size}]" in inputs
    assert f"1.key: float32[1, 1, 5, {head_size}]" in inputs
    assert json.loads(succeeds("bench", folder / "model.onnx", "--runs", "1", "--json"))["runs"] == 1


@pytest.mark.parametrize("node", ["Add(x, x)", "Equal(x, x)", "NonZero(x)", "EyeLike<dtype=17>(f)"])
def test_arithmetic_on_8_bit_floats_is_declined(node):
    text = f"low (float8e4m3fn[2, 2] x, float[2, 2] f) => (y) {{ y = {node} }}"
    onnx.save(parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> {text}'), "low.onnx")
    assert "stores and converts float8e4m3fn, but does not compute in it" in call("explain", "low.onnx").stdout
