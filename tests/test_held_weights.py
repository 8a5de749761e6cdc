"""The kernels that hold their weights load an epilogue's operands early, so each kind of operand is tried in each."""

import numpy as np
import pytest

from harness import parse, random
from kernel_names import kernels
from plugin_support import ep_devices

# What follows the layer's result `c`, whose channels are axis 1.
EPILOGUES = {
    "columns": "y = PRelu(c, slopes)",
    "residual": "s = Mul(c, slopes)  t = Add(s, x)  y = Relu(t)",
    "widened": "w = Cast<to = 1>(c)  v = Cast<to = 1>(x)  g = Mul(v, gains)  y32 = Add(w, g)  y = Cast<to = 10>(y32)",
    "by pixel": "k = Slice(x, zero, one, one)  y = Mul(c, k)",
    "gathered": "g = Gather<axis = 1>(x, order)  y = Sub(c, g)",
    "into a concat": "r = Relu(c)  y = Concat<axis = 1>(r, x)",
}


def is_software():
    return ep_devices()[0].ep_metadata["kind"] == "software"


def layer(channels, kernel, epilogue):
    pads = [size // 2 for size in kernel] * 2
    text = f"""(float16[N, H, W, {channels}] image) => (float16[?, ?, ?, ?] result) {{
        x = Transpose<perm = [0, 3, 1, 2]>(image)  c = Conv<pads = {pads}>(x, filters, bias)  {epilogue}
        result = Transpose<perm = [0, 2, 3, 1]>(y) }}"""
    filters = random(channels, channels, *kernel) / (channels * np.prod(kernel)) ** 0.5
    halves = {"filters": filters, "bias": random(channels, seed=1), "slopes": random(channels, 1, 1, seed=2)}
    others = {"gains": random(channels, 1, 1, seed=3), "order": np.arange(channels)[::-1].copy()}
    others |= {"zero": np.array([0]), "one": np.array([1])}
    return parse(text, **{name: array.astype(np.float16) for name, array in halves.items()}, **others)


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_a_rolling_convolution(epilogue):
    channels, size = (16, (2, 161, 147)) if is_software() else (64, (2, 301, 299))
    model, feeds = layer(channels, (3, 3), EPILOGUES[epilogue]), {"image": random(*size, channels, dtype=np.float16)}
    assert any(" rolling " in kernel for kernel in kernels(model, feeds))


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize(("family", "channels", "kernel"), [("persistent", 128, (1, 1)), ("sliding", 32, (1, 7))])
def test_many_turns_of_rows(family, channels, kernel, epilogue):
    """A software device has neither family, and runs these layers as it runs any."""
    model = layer(channels, kernel, EPILOGUES[epilogue])
    feeds = {"image": random(2, 1, 301 if is_software() else 100_003, channels, dtype=np.float16)}
    assert any(f" {family} " in name for name in kernels(model, feeds)) != is_software()
