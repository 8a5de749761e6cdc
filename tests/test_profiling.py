"""Kernels in ONNX Runtime's profile."""

import json
import time
from pathlib import Path

import onnxruntime as ort

from harness import assert_close, cpu_session, random, vulkan_session
from plugin_support import layers_model


def events_in(path, category):
    return [event for event in json.loads(Path(path).read_text()) if event["cat"] == category]


def test_each_kernel_is_timed_under_its_nodes_name(tmp_path):
    model, feed = layers_model(24), {"h0": random(5, 24)}
    for node in model.graph.node:
        node.name = f"layer{node.output[0]}"
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session, other = vulkan_session(model, session_options=options), vulkan_session(model)
    for each in [session, other, session]:
        assert_close(each.run(None, feed)[0], cpu_session(model).run(None, feed)[0])
        time.sleep(0.1)
    path = session.end_profiling()

    kernels = events_in(path, "Kernel")
    assert len(kernels) == 6
    for layer, kernel in zip([0, 1, 2] * 2, kernels, strict=True):
        assert kernel["name"] in {f"layerp{layer}", f"layerh{layer + 1}"}
        assert kernel["args"]["op_name"] == "MatMul + Tanh"
        assert int(kernel["args"]["gpu_ns"]) > 0
    first, second = (event["ts"] for event in events_in(path, "Session") if event["name"] == "model_run")
    # The two clocks are apart by however long the thread was held up as profiling started.
    assert kernels[2]["ts"] < (first + second) / 2 < kernels[3]["ts"]
    assert first - (second - first) / 2 < kernels[0]["ts"]
