"""Models by their Hugging Face name, from a stand-in for the hub on this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import onnxruntime_ep_vulkan.genai as og
import pytest
from huggingface_hub import try_to_load_from_cache
from onnx import numpy_helper, parser

from command import COMMAND, call, fails, succeeds
from generation import Cpu, start
from pictures import unpack

COMMIT = "0123456789" * 4


class Hub(ThreadingHTTPServer):
    """Serves one repository, acme/adder. It also answers as a proxy for itself, under any name."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.token, self.takes_ranges = files, [], None, True
        # By the end of a path: what goes wrong with its next requests. A number is a status.
        self.faults = {}
        self.ranges, self.stalled, self.released = [], threading.Event(), threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        path = re.sub("^http://[^/]+", "", self.path)
        fault = next((faults.pop(0) for end, faults in hub.faults.items() if faults and path.endswith(end)), None)
        listing = {"sha": COMMIT, "siblings": [{"rfilename": name} for name in hub.files]}
        pages = {f"/acme/adder/resolve/{COMMIT}/{name}": body for name, body in hub.files.items()}
        pages |= {f"/api/models/acme/adder/revision/{name}": json.dumps(listing).encode() for name in ["main", COMMIT]}
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.send_error(401)
        if path not in pages:
            return self.send_error(404)
        if isinstance(fault, int):
            return self.answer(fault, {"Retry-After": 0, "Content-Length": 0})
        return None if fault == "hang up" else self.send_page(pages[path], fault)

    def send_page(self, page, fault):
        hub, start = self.server, int(re.sub(r"\D", "", self.headers.get("Range", "0")))
        hub.ranges += [start] if start else []
        if not (start and hub.takes_ranges):
            self.answer(200, {"Content-Length": len(page)})
        elif start < len(page):
            span = f"bytes {start}-{len(page) - 1}/{len(page)}"
            self.answer(206, {"Content-Length": len(page) - start, "Content-Range": span})
            page = page[start:]
        else:
            return self.answer(416, {"Content-Length": 0})
        self.wfile.write(page[:1] if fault else page)
        if fault == "stall":
            hub.stalled.set()
            hub.released.wait(60)
        return None

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


# A download that breaks off after one byte, and then meets a hub that stays down.
OUTAGE = ["cut", *[503] * 7]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    text = '<ir_version: 9, opset_import: ["": 18]> adder (float[3] x) => (float[3] y) { y = Add(x, w) }'
    model = parser.parse_model(text)
    model.graph.initializer.append(numpy_helper.from_array(np.float32([10, 20, 30]), "w"))
    onnx.save(model, tmp_path / "adder.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    files = {"onnx/model.onnx": "adder.onnx", "onnx/weights.bin": "weights.bin"}

    with Hub({name: (tmp_path / file).read_bytes() for name, file in files.items()}) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.chdir(tmp_path)
        np.save("x.npy", np.float32([1, 2, 3]))
        for name in [name for name in os.environ if re.match("HF_|HUGGING|TRANSFORMERS_|.*_PROXY$", name.upper())]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        yield server
        server.released.set()
        server.shutdown()


def assert_runs(name, **environment):
    assert "11.0 22.0 33.0" in succeeds("run", name, "-i", "x.npy", **environment)


def test_a_model_and_its_weights_are_downloaded_once_into_the_standard_cache(hub, tmp_path):
    assert_runs("acme/adder")
    assert len(hub.requests) == 3
    assert_runs(f"acme/adder@{COMMIT}:onnx/model.onnx")
    assert_runs("acme/adder", HF_HUB_OFFLINE="1")
    assert len(hub.requests) == 3
    assert try_to_load_from_cache("acme/adder", "onnx/weights.bin", cache_dir=tmp_path / "hub")


def cached(tmp_path):
    folder = tmp_path / "hub/models--acme--adder"
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def assert_only_the_model_is_cached(tmp_path):
    assert cached(tmp_path).keys() == {
        "refs/main",
        *(f"snapshots/{COMMIT}/onnx/{name}" for name in ["model.onnx", "weights.bin"]),
    }


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_download_outlasts_rate_limits_and_dropped_connections(hub, tmp_path, takes_ranges):
    hub.takes_ranges = takes_ranges
    hub.faults = {
        "main": [429, 503],
        "model.onnx": ["cut", 429],
        "weights.bin": ["cut", "cut" if takes_ranges else 502],
    }
    assert_runs("acme/adder")
    assert hub.ranges == ([1, 1, 2] if takes_ranges else [1, 1])
    assert_only_the_model_is_cached(tmp_path)


def test_a_request_that_gets_no_answer_or_stalls_is_made_again(hub):
    hub.faults = {"main": ["hang up"], "weights.bin": ["stall"]}
    assert_runs("acme/adder", HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert 1 in hub.ranges


@pytest.mark.parametrize("left", ["as it is", "too long"])
def test_a_failed_download_is_no_part_of_the_model_and_the_next_goes_on_from_it(hub, tmp_path, left):
    hub.faults = {"weights.bin": [*OUTAGE]}
    assert "HTTP 503; try again later" in fails("run", "acme/adder", "-i", "x.npy")
    assert "the cache has no file onnx/weights.bin" in fails("run", "acme/adder", HF_HUB_OFFLINE="1")
    [partial] = [path for name, path in cached(tmp_path).items() if name.endswith(".incomplete")]
    shutil.copy(partial, str(partial).replace(COMMIT, "f" * 40))
    if left == "too long":
        partial.write_bytes(bytes(100))
    assert_runs("acme/adder")
    assert hub.ranges == [100 if left == "too long" else 1]
    assert_only_the_model_is_cached(tmp_path)


def test_processes_take_over_from_one_that_is_killed_and_fetch_the_rest_once(hub, tmp_path):
    hub.faults = {"weights.bin": ["stall"]}
    with subprocess.Popen([*COMMAND, "run", "acme/adder"]) as first, ThreadPoolExecutor() as pool:
        assert hub.stalled.wait(60)
        others = [pool.submit(assert_runs, "acme/adder") for _ in range(2)]
        first.kill()
        for other in others:
            other.result()
    assert sum(path.endswith("weights.bin") for path in hub.requests) == 2
    assert_only_the_model_is_cached(tmp_path)


def test_the_proxy_for_the_scheme_is_used_unless_the_host_is_exempt(hub):
    address = os.environ["HF_ENDPOINT"]
    ways = [
        (True, {"http_proxy": address, "NO_PROXY": ""}),
        (True, {"ALL_PROXY": address, "NO_PROXY": ""}),
        (False, {"HTTPS_PROXY": address, "NO_PROXY": ""}),
        (False, {"HTTP_PROXY": address, "NO_PROXY": "localhost, 127.0.0.1"}),
    ]
    for is_proxied, variables in ways:
        hub.requests.clear()
        assert "check the spelling" in fails("run", "acme/addre", **variables)
        assert [path.startswith(address) for path in hub.requests] == [is_proxied], variables


def test_the_older_names_of_settings_and_variables_in_paths(hub, tmp_path):
    hub.token = "made-up"
    assert "OFFLINE" in fails("run", "acme/adder", TRANSFORMERS_OFFLINE="1")
    assert_runs("acme/adder", HUGGING_FACE_HUB_TOKEN=hub.token, HUGGINGFACE_HUB_CACHE="$HF_HOME/elsewhere")
    assert try_to_load_from_cache("acme/adder", "onnx/weights.bin", cache_dir=tmp_path / "elsewhere")


def test_a_private_model_needs_a_token(hub):
    hub.token = "made-up"
    assert "HF_TOKEN" in fails("run", "acme/adder")
    assert_runs("acme/adder", HF_TOKEN=hub.token)


def test_errors_say_what_to_do(hub):
    assert "check the spelling" in fails("run", "acme/addre")
    assert "HF_HUB_OFFLINE" in fails("run", "acme/adder", HF_HUB_OFFLINE="1")
    assert "acme/adder:onnx/model.onnx" in fails("run", "acme/adder:model_q4.onnx")
    hub.files = {"model.safetensors": b""}
    assert "optimum-cli export onnx" in fails("run", "acme/adder")


def test_a_mistyped_path_asks_nothing_of_the_hub(hub, tmp_path):
    (tmp_path / "models").mkdir()
    for path in ["models/adder", "acme/adder.onnx", "./acme/adder"]:
        assert "no such file" in fails("run", path)
        assert "no such file" in fails("tune", path)
    assert hub.requests == []


def serve_folders(hub, *folders):
    source = Path(__file__).parent / "exports/genai/llama-cpu-fp32"
    hub.files = {f"{folder}{file.name}": file.read_bytes() for folder in folders for file in source.iterdir()}


def fetched(hub):
    return {path.partition(f"{COMMIT}/")[2] for path in hub.requests} - {""}


def test_only_what_generation_needs_of_one_folder_is_downloaded_and_only_once(hub):
    serve_folders(hub, "cpu/int4/", "directml/int4/")
    small = {"genai_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}
    og.Tokenizer("acme/adder/directml/int4")
    assert fetched(hub) == {f"directml/int4/{file}" for file in small}

    hub.faults = {".data": [*OUTAGE]}
    assert "HTTP 503" in fails("chat", "acme/adder/directml")
    assert succeeds("chat", "acme/adder/directml", "-p", "Hello", "-n", "2").strip()
    assert fetched(hub) == {f"directml/int4/{file}" for file in {*small, "model.onnx", "model.onnx.data"}}

    hub.requests.clear()
    for name in ["acme/adder:directml/int4/", "acme/adder/directml@main", f"acme/adder@{COMMIT}:directml"]:
        assert og.Model(name).type == "llama"
    assert hub.requests == []


EXPORTS = Path(__file__).with_name("exports")
BUILT = EXPORTS / "genai/llama-cpu-fp32"
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 2, "eos_token_id": 2}


def serve_export(hub, graphs, **sizes):
    hub.files = {file.name: file.read_bytes() for file in BUILT.iterdir() if re.match("tokenizer|chat", file.name)}
    hub.files |= graphs | {"config.json": json.dumps(LLAMA | sizes).encode(), "model.safetensors": b""}


def test_optimums_export_gives_the_cpus_logits_with_its_own_settings(hub, tmp_path):
    graph = (EXPORTS / "llama/model.onnx").read_bytes()
    serve_export(hub, {"model.onnx": graph}, vocab_size=50, max_position_embeddings=64)
    hub.files["generation_config.json"] = b'{"eos_token_id": [2, 7], "top_k": 9, "max_length": 20, "top_p": null}'
    model = og.Model("acme/adder")
    options = og.GeneratorParams(model).get_search_options()
    assert (options["top_k"], options["max_length"], list(og.Tokenizer(model).eos_token_ids)) == (9, 64, [2, 7])

    (tmp_path / "model.onnx").write_bytes(graph)
    decoder = {"num_key_value_heads": 2, "head_size": 8}
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": decoder}}))
    cpu, generator = Cpu(tmp_path), start(model, [5, 9, 33, 21], min_length=64)
    for _ in range(3):
        cpu.check(generator.get_logits(), generator.get_sequence(0))
        generator.generate_next_token()


def test_only_the_best_or_the_named_variant_of_an_export_is_downloaded(hub):
    graphs = {f"onnx/model{suffix}.onnx": (BUILT / "model.onnx").read_bytes() for suffix in ["", "_int8", "_q4"]}
    graphs["onnx/model.onnx.data"] = (BUILT / "model.onnx.data").read_bytes()
    serve_export(hub, graphs, vocab_size=384, hidden_size=64, num_attention_heads=4, num_key_value_heads=2)
    question = ["-p", "Hello", "-n", "4"]
    done = call("chat", "acme/adder", *question)
    assert "Using onnx/model_q4.onnx. --variant chooses another: plain, int8." in done.stderr
    assert done.stdout == succeeds("chat", BUILT, *question)
    assert {file for file in fetched(hub) if "model" in file} == {"onnx/model_q4.onnx", "onnx/model.onnx.data"}
    hub.requests.clear()
    assert "name one of: q4, plain, int8" in fails("chat", "acme/adder", "--variant=q2")
    assert succeeds("chat", "acme/adder", "--variant=int8", *question) == done.stdout
    assert [path.partition(f"{COMMIT}/")[2] for path in hub.requests] == ["onnx/model_int8.onnx"]
    config = og.Config("acme/adder")
    config.overlay('{"model": {"decoder": {"filename": "onnx/model.onnx"}}}')
    assert og.Model(config).type == "llama"
    assert fetched(hub) == {"onnx/model_int8.onnx", "onnx/model.onnx"}


def test_a_device_without_16_bit_storage_gets_the_variant_in_f32_from_one_listing(hub):
    graphs = {f"onnx/model_{name}.onnx": (BUILT / "model.onnx").read_bytes() for name in ["q4", "q4f16"]}
    graphs["onnx/model.onnx.data"] = (BUILT / "model.onnx.data").read_bytes()
    serve_export(hub, graphs, vocab_size=384, hidden_size=64, num_attention_heads=4, num_key_value_heads=2)
    script = "import plugin_support; plugin_support.imitate('floor'); from onnxruntime_ep_vulkan import genai; "
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script + "genai.Model('acme/adder')"], env=environment, check=True)
    assert {file for file in fetched(hub) if file.endswith(".onnx")} == {"onnx/model_q4.onnx"}
    assert len(hub.requests) == len(set(hub.requests))
    og.Model("acme/adder")
    assert "onnx/model_q4f16.onnx" in fetched(hub)


def test_what_is_no_export_of_a_language_model_is_refused_with_the_cause(hub, tmp_path):
    serve_export(hub, {})
    assert re.search(r"no ONNX file.*\n.*builder -m acme/adder ", fails("chat", "acme/adder"))
    hub.files["onnx/decoder_model_merged.onnx"] = b""
    assert "it has onnx/decoder_model_merged.onnx, but" in fails("chat", "acme/adder")
    serve_export(hub, {"onnx/model.onnx": b""}, architectures=["BertModel"])
    assert "config.json: it describes a BertModel" in fails("chat", "acme/adder")
    assert "onnx/model.onnx" not in fetched(hub)

    (tmp_path / "local").mkdir()
    (tmp_path / "local/model.onnx").touch()
    for file, text, cause in [
        ("config.json", "{", "it is damaged"),
        ("config.json", json.dumps(LLAMA | {"vocab_size": 0}), "vocab_size is 0"),
        ("generation_config.json", '{"top_p": 7}', ".*top_p"),
    ]:
        (tmp_path / "local/config.json").write_text(json.dumps(LLAMA | {"vocab_size": 50}))
        (tmp_path / "local" / file).write_text(text)
        with pytest.raises(RuntimeError, match=rf"\b{file}: {cause}"):
            og.Config("local")


def test_a_choice_of_folders_is_listed(hub, tmp_path):
    assert "has no genai_config.json" in fails("chat", "acme/adder")
    serve_folders(hub, "cpu/int4/", "directml/int4/")
    for name in ["acme/adder", "acme/adder/cuda"]:
        assert "name one of:\n  acme/adder:cpu/int4\n  acme/adder:directml/int4" in fails("chat", name)
    assert not fetched(hub)
    (tmp_path / "acme").mkdir()
    assert "write acme/adder@main:cpu" in fails("chat", "acme/adder/cpu")


def test_a_folder_that_another_client_downloaded_serves_offline_and_is_completed_at_its_commit(
    hub, tmp_path, monkeypatch
):
    serve_folders(hub, "")
    og.Config("acme/adder")
    shutil.rmtree(tmp_path / "hub/models--acme--adder/vonnx-listings")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert og.Tokenizer("acme/adder").pad_token_id == 0
    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.requests.clear()
    assert og.Model("acme/adder").type == "llama"
    assert fetched(hub) == {"model.onnx", "model.onnx.data"}
    assert all(COMMIT in path for path in hub.requests)


def test_only_what_a_picture_needs_is_downloaded_and_nothing_of_another_family(hub, tmp_path):
    folder = unpack("sd1-f32", tmp_path)
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    files["unet/diffusion_pytorch_model.safetensors"] = files["safety_checker/model.onnx"] = b""
    hub.files = files | {f"xl/{name}": body for name, body in files.items()}
    hub.files["xl/model_index.json"] = b'{"text_encoder_2": ["transformers", "CLIPTextModelWithProjection"]}'
    assert re.search("has a text_encoder_2.*in Optimum", fails("imagine", "acme/adder/xl", "a horse", "-o", "a.png"))
    assert fetched(hub) == {"xl/model_index.json"}

    # The size is checked once the models are loaded.
    needed = {name for name in files if not re.match("expected|safety|vae_encoder|.*safetensors", name)}
    for requested in [needed, set()]:
        hub.requests.clear()
        assert "the height is 1," in fails("imagine", "acme/adder", "a horse", "--size=1", "-o", "a.png")
        assert fetched(hub) == requested


def test_tune_tells_the_kind_of_a_model_from_the_list_of_files_and_asks_only_once(hub):
    graph = hub.files
    serve_folders(hub, "directml/int4/")
    hub.files |= graph
    for _ in range(2):
        hub.requests.clear()
        assert "the model names none" in fails("tune", "acme/adder", "-d", "x=1")
        assert "total_sequence_length" in fails("tune", "acme/adder/directml", "-d", "x=1")
    assert hub.requests == []
