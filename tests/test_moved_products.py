"""Products that write their results already moved, and convolutions that take in their padding."""

import numpy as np
import pytest

from harness import check, ints, parse, random
from kernel_names import kernels

IMAGES = [{"x": random(*size, 16)} for size in [(2, 17, 16), (1, 1, 1), (3, 2, 5)]]


def shuffled(mode, side, depth, kernel=3, bias=", b"):
    pads = [kernel // 2] * 4
    text = f"""(float[N, H, W, 16] x) => (float[?, ?, ?, ?] y) {{
        t = Transpose<perm = [0, 3, 1, 2]>(x)  c = Conv<pads = {pads}>(t, w{bias})
        s = DepthToSpace<blocksize = {side}, mode = "{mode}">(c)  r = PRelu(s, slopes)
        y = Transpose<perm = [0, 2, 3, 1]>(r) }}"""
    outputs = depth * side * side
    return parse(text, w=random(outputs, 16, kernel, kernel) / 8, b=random(outputs), slopes=random(depth, 1, 1))


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        (shuffled("CRD", 2, 16), 1),
        (shuffled("DCR", 3, 24, kernel=1), 1),
        (shuffled("CRD", 3, 16, bias=""), 1),
        (shuffled("CRD", 2, 18), 2),
        (shuffled("CRD", 2, 3), 2),
    ],
    ids=["by channel", "by pixel", "no bias", "odd runs", "a picture"],
)
def test_a_convolution_writes_its_pixel_shuffle(model, steps):
    assert len(kernels(model, IMAGES[0])) == steps
    check(model, *IMAGES)


@pytest.mark.parametrize("depth", [16, 4096])
def test_a_product_writes_its_windows_back_and_adds_the_residual(depth):
    text = f"""(float[N, 2, 3, 4, 4, {depth}] x, float[N, 8, 12, 32] skip) => (float[N, 8, 12, 32] y) {{
        rows = Reshape(x, flat)  p = MatMul(rows, w)  q = Add(p, b)  windows = Reshape(q, cut)
        moved = Transpose<perm = [0, 1, 3, 2, 4, 5]>(windows)  image = Reshape(moved, whole)  y = Add(image, skip) }}"""
    shapes = {"flat": ints(-1, depth), "cut": ints(-1, 2, 3, 4, 4, 32), "whole": ints(-1, 8, 12, 32)}
    model = parse(text, w=random(depth, 32) / depth**0.5, b=random(32), **shapes)
    feed = {"x": random(2, 2, 3, 4, 4, depth), "skip": random(2, 8, 12, 32)}
    assert all(kernel.startswith("gemm") for kernel in kernels(model, feed))
    check(model, feed)


@pytest.mark.parametrize(
    ("pad", "conv", "amounts", "steps"),
    [
        ("Pad(t, amounts)", "pads = [1, 0, 0, 1]", [0, 0, 0, 2, 0, 0, 1, 1], 1),
        ("Pad(t, amounts, zero)", 'auto_pad = "VALID", strides = [2, 2]', [0, 0, 1, 1, 0, 0, 2, 2], 1),
        ("Pad(t, amounts, one)", "group = 1", [0, 0, 1, 1, 0, 0, 1, 1], 2),
        ('Pad<mode = "edge">(t, amounts)', "group = 1", [0, 0, 1, 1, 0, 0, 1, 1], 2),
        ("Pad(t, amounts)", 'auto_pad = "SAME_UPPER"', [0, 0, 1, 1, 0, 0, 1, 1], 2),
        ("Pad(t, amounts)", "pads = [1, 1, 1, 1]", [0, 0, -1, 1, 0, 0, 1, 1], 2),
    ],
)
def test_a_convolution_takes_in_padding_with_zeros(pad, conv, amounts, steps):
    text = f"""(float[N, H, W, 16] x) => (float[?, ?, ?, ?] y) {{
        t = Transpose<perm = [0, 3, 1, 2]>(x)  p = {pad}  r = Conv<{conv}>(p, w)
        y = Transpose<perm = [0, 2, 3, 1]>(r) }}"""
    model = parse(text, w=random(8, 16, 3, 3), amounts=ints(*amounts), zero=np.float32(0), one=np.float32(1))
    assert len(kernels(model, IMAGES[0])) == steps


# Each makes `p`, whose 96 rows of 96 columns lie in order, from `x`.
PRODUCTS = [
    ("p = MatMul(x, w)", [96, 40], [40, 96]),
    ("p = MatMul(x, w)", [96, 2048], [2048, 96]),
    ("p = MatMul(x, w)", [2, 48, 24], [2, 24, 96]),
    ("a = MatMul(x, w)  b = Cos(a)  p = Mul(a, b)", [96, 32], [32, 96]),
    ("a = MatMul(x, w)  n = Neg(w)  b = MatMul(x, n)  p = Max(a, b)", [96, 32], [32, 96]),
    *(
        (f"t = Transpose<perm = [0, 3, 1, 2]>(x)  c = {conv}(t, w)  p = Transpose<perm = [0, 2, 3, 1]>(c)", x, w)
        for conv, x, w in [
            ("Conv<pads = [1, 1, 1, 1]>", [2, 6, 8, 32], [96, 32, 3, 3]),
            ("Conv<pads = [1, 1, 1, 1], group = 96>", [2, 6, 8, 96], [96, 1, 3, 3]),
            ("Conv<pads = [1, 1, 1, 1], group = 8>", [2, 6, 8, 64], [96, 8, 3, 3]),
            ("Conv<group = 2>", [2, 7, 9, 6], [96, 3, 2, 2]),
            ("ConvTranspose<strides = [2, 2]>", [2, 3, 4, 16], [16, 96, 2, 2]),
            ("ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>", [2, 3, 4, 16], [16, 96, 4, 4]),
        ]
    ),
]


@pytest.mark.parametrize("seed", [*range(11), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(11, 330))])
def test_a_product_whose_result_is_moved_in_any_way(seed):
    generator, (product, x, w) = np.random.default_rng(seed), PRODUCTS[seed % len(PRODUCTS)]
    kind, dtype = [("float", np.float32), ("float16", np.float16)][generator.integers(2)]
    run = generator.choice([8, 16, 24, 48, 96, 192])
    cut, order = [2, 4, 96 * 12 // run // 2, 2, run], [*generator.permutation(4), 4]
    ending = generator.choice(["y = Add(m, skip)", "y = Mul(m, m)", "r = Reshape(s, flat)  y = Sub(m, r)"])
    text = f"""({kind}{x} x, {kind}[9216] skip) => ({kind}[9216] y) {{
        {product}  s = Reshape(p, cut)  u = Transpose<perm = {[int(axis) for axis in order]}>(s)  m = Reshape(u, flat)
        {ending} }}"""
    model = parse(text, w=(random(*w) / x[-1] ** 0.5 / 2).astype(dtype), cut=ints(*cut), flat=ints(-1))
    options = {"tier": generator.choice(["portable", "coopmat"])} if generator.integers(3) else {}
    check(model, {"x": random(*x).astype(dtype), "skip": random(9216).astype(dtype)}, options=options)
