"""A large model of fixed shapes is compiled while its weights are uploaded."""

import numpy as np
import pytest

from harness import assert_close, check, parse, random, vulkan_session
from plugin_support import counting

WEIGHT = random(1024, 2048) / 32


def test_the_first_run_of_fixed_shapes_compiles_nothing():
    session = vulkan_session(
        parse("(float[3, 1024] x) => (float[3, 2048] y) { p = MatMul(x, w)  y = Asinh(p) }", w=WEIGHT)
    )
    x = random(3, 1024)
    with counting() as first:
        (y,) = session.run(None, {"x": x})
    assert (first["traces"], first["pipelines"]) == (0, 0)
    assert_close(y, np.arcsinh(x.astype(np.float64) @ WEIGHT).astype(np.float32))


def test_an_input_may_still_decide_a_shape():
    text = "(float[2, 1024] x, int64[2] s) => (float[?, ?] y) { p = MatMul(x, w)  r = Reshape(p, s)  y = Softmax(r) }"
    check(parse(text, w=WEIGHT), *({"x": random(2, 1024), "s": np.array([rows, -1])} for rows in (4, 64)))


@pytest.mark.parametrize("rows", [0, 1 << 40, 1 << 62])
def test_sizes_that_cannot_run_are_not_traced_at_load(rows):
    with counting() as load:
        vulkan_session(parse(f"(float[{rows}, 1024] x) => (float[?, ?] y) {{ y = MatMul(x, w) }}", w=WEIGHT))
    assert load["traces"] == 0
