"""Reductions, normalisations, losses and Einsum, against the CPU provider at sizes that node tests lack."""

import numpy as np
import pytest

from harness import assert_close, check, check_op, const, parse, random, run_op, vulkan_session

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare"]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_at_changing_sizes(name):
    model = parse(f"(float[A, B, C] x) => (float[B] y) {{ y = Reduce{name}<keepdims = 0>(x, axes) }}", axes=[0, -1])
    check(model, *({"x": random(*shape, low=0.1, high=2)} for shape in [(3, 5, 67), (1, 2, 1), (2, 0, 3), (2, 3, 65)]))


@pytest.mark.parametrize("name", ["L1", "L2", "Mean", "SumSquare"])
def test_reductions_of_integers(name):
    check_op(f"Reduce{name}", [random(4, 37, dtype=np.int32, low=-9, high=9), const([1])])


@pytest.mark.parametrize("name", ["ReduceMean", "ReduceMax"])
def test_long_columns_and_then_short_ones(name):
    model = parse(f"(float[A, B, C, D] x) => (float[A, 1, 1, D] y) {{ y = {name}(x, axes) }}", axes=[1, 2])
    check(model, *({"x": random(*shape) - 5} for shape in [(2, 7, 301, 20), (1, 1, 3, 1), (3, 32, 64, 17)]))


def test_log_sum_exp_of_integers_truncates_only_its_result():
    assert run_op("ReduceLogSumExp", [np.array([8, 7, 7, 7, 7, 7], np.int32)]) == [9]


def test_the_mean_of_integers_survives_an_overflowing_sum():
    assert run_op("ReduceMean", [np.full(10, 2**31 - 1, np.int32)]) == [2**31 - 1]


def test_log_sum_exp_of_extremes():
    x = np.array([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 3], [np.nan, 1]], np.float32)
    [actual] = run_op("ReduceLogSumExp", [x, const([1])], keepdims=0)
    assert_close(actual, np.array([1e4 + np.log(2), -np.inf, np.inf, 3, np.nan], np.float32))


def test_a_long_float16_norm_does_not_overflow():
    [actual] = run_op("ReduceL2", [np.full(160_000, 100, np.float16)])
    assert actual == [40000]


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("name", ["Hardmax", "LogSoftmax"])
def test_the_softmax_family_reads_its_axis_by_opset(name, opset):
    check_op(name, [np.round(random(3, 41, 7) * 2)], axis=1, opset=opset)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("name", "parameters", "attributes"),
    [
        ("BatchNormalization", [(12,)] * 4, {}),
        ("BatchNormalization", [(12,)] * 4, {"training_mode": 1, "outputs": 3}),
        ("GroupNormalization", [(12,)] * 2, {"num_groups": 3}),
        ("InstanceNormalization", [(12,)] * 2, {}),
        ("LRN", [], {"size": 5, "alpha": 0.3}),
        ("LpNormalization", [], {"p": 1, "axis": 1}),
        ("LpNormalization", [], {}),
        ("MeanVarianceNormalization", [], {}),
        ("RMSNormalization", [(9, 13)], {"axis": 2, "opset": 23}),
    ],
)
def test_normalisations(name, parameters, attributes, dtype):
    given = [random(*shape, dtype=dtype, low=0.5, high=2, seed=seed) for seed, shape in enumerate(parameters)]
    check_op(name, [random(2, 12, 9, 13, dtype=dtype), *given], **attributes)


def test_group_norm_between_convolutions_at_changing_sizes():
    model = parse(
        """(float[N, 8, H, W] x) => (float[N, 8, H, W] y) {
            a = Conv(x, w)  b = GroupNormalization<num_groups = 2>(a, scale, bias)  y = Conv(b, w)
        }""",
        w=random(8, 8, 1, 1),
        scale=random(8),
        bias=random(8, seed=1),
    )
    check(model, {"x": random(2, 8, 5, 7)}, {"x": random(1, 8, 3, 9)})


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_cross_entropy_with_weights_and_ignored_targets(reduction):
    targets = random(5, 33, dtype=np.int64, low=0, high=301)
    targets[:, ::4] = -100
    inputs = [random(5, 301, 33), targets, random(301, low=0.5, high=2)]
    check_op("SoftmaxCrossEntropyLoss", inputs, outputs=2, ignore_index=-100, reduction=reduction)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqhd,bkhd->bhqk", [(2, 17, 3, 8), (2, 19, 3, 8)]),
        ("...ij,...jk", [(2, 1, 5, 6), (1, 3, 6, 7)]),
        ("ij,kl,jk->li", [(3, 40), (41, 5), (40, 41)]),
        ("iij,jkk->ki", [(4, 4, 9), (9, 3, 3)]),
        ("aB,c", [(2, 3), (4,)]),
        ("ijk,j->", [(3, 4, 5), (4,)]),
        ("ij,jk->ik", [(3, 1), (6, 4)]),
        ("ij,jk->ik", [(3, 0), (0, 4)]),
        (",i->i", [(), (5,)]),
    ],
)
def test_einsum(equation, shapes):
    inputs = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    expected = np.einsum(equation, *(x.astype(np.float64) for x in inputs))
    assert_close(run_op("Einsum", inputs, equation=equation)[0], np.asarray(expected, np.float32))


@pytest.mark.parametrize(
    ("text", "feeds", "message"),
    [
        ('(float[A, B] x) => (y) { y = Einsum<equation = "ij,ij">(x, w) }', {"x": random(2, 5)}, "do not broadcast"),
        (
            "(int64[N] x) => (y) { y = NegativeLogLikelihoodLoss(w, x) }",
            {"x": np.array([0, 3])},
            "out of range for an axis of size 3",
        ),
    ],
)
def test_bad_input_is_named(text, feeds, message):
    with pytest.raises(Exception, match=message):
        vulkan_session(parse(text, w=random(2, 3))).run(None, feeds)


def test_a_long_sum_of_remainders_that_each_take_hundreds_of_steps():
    """In one kernel, a thread would pass the 65,535 iterations after which lavapipe 22 ends its loops."""
    model = parse("(float[N] x) => (float[1] y) { r = Mod<fmod = 1>(x, d)  y = ReduceSum(r) }", d=np.float32(1e-20))
    check(model, {"x": random(131071, low=1e20, high=1e21)}, tolerance=1e-4)


@pytest.mark.parametrize("summed", [1, 0])
def test_a_log_softmax_in_pieces_keeps_a_probability_near_one_and_its_axes(summed):
    text = """(float[N, 3] x) => (float[N, 3] y) {
        m = ReduceMax(x, one)  s = Sub(x, m)  e = Exp(s)  t = ReduceSum(e, axis)  l = Log(t)  y = Sub(s, l)
    }"""
    x = np.float32([[0, -30, -40], [1, 2, 3]])
    session = check(parse(text, one=np.array([1]), axis=np.array([summed])), {"x": x})
    assert not summed or session.run(None, {"x": x})[0][0, 0] == pytest.approx(-np.exp(-30) - np.exp(-40), 1e-5, 0)


@pytest.mark.parametrize("node", ["ArgMin<axis = 1>", "ArgMax<axis = 1, keepdims = 0, select_last_index = 1>"])
def test_an_empty_axis_has_no_extreme_unless_the_result_is_empty_too(node):
    model = parse(f"(float[A, B, C] x) => (int64[] y) {{ y = {node}(x) }}")
    check(model, *({"x": random(*shape)} for shape in [(0, 0, 3), (2, 4, 3), (3, 0, 0)]))
    session = vulkan_session(model)
    session.run(None, {"x": random(0, 0, 3)})
    with pytest.raises(Exception, match="axis 1 is empty"):
        session.run(None, {"x": random(2, 0, 3)})
