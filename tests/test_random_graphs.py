"""Random graphs against the CPU provider, with fusion on and off. `--long` runs many more."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from harness import vulkan_session
from random_graphs import Graph

QUICK, LONG = 60, 3000
# The most that an element may be off, as a share of the largest magnitude on the way to it.
TOLERANCES = {np.float32: 1e-5, np.float16: 6e-3}


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(QUICK, LONG))]
)
@pytest.mark.parametrize("fusion", ["1", "0"])
def test_agrees_with_the_cpu(seed, fusion):
    graph = Graph(seed, steps=3 + seed % 8)
    dtype = graph.pick([np.float32, np.float32, np.float16])
    options = {"fusion": fusion, "streams": graph.pick("1124"), "force_staging": graph.pick("01")}
    if graph.chance(0.4):
        options["tier"] = graph.pick(["portable", "coopmat"])
    session_options = ort.SessionOptions()
    session_options.intra_op_num_threads = 1
    session_options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = graph.model(dtype)
    print(options, onnx.printer.to_text(model.graph)[:4000])

    session = vulkan_session(model, options, session_options=session_options)
    feeds = graph.feeds(dtype)
    for index in [*range(len(feeds)), 0]:
        for output, actual in zip(graph.outputs, session.run(None, feeds[index]), strict=True):
            expected, where = output.arrays[index], f"{output.name} of feed {index}"
            assert (actual.dtype, actual.shape) == (dtype, expected.shape), where
            allowed = 0 if output.is_exact else TOLERANCES[dtype] * output.scale
            np.testing.assert_allclose(actual.astype(np.float32), expected, rtol=0, atol=allowed, err_msg=where)
