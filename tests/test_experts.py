"""MoE and QMoE, against the CPU provider where it has the form, and otherwise against their formulas in f64."""

import gc

import ml_dtypes
import numpy as np
import onnx
import onnxruntime_ep_vulkan as vk
import pytest
from onnx import helper

import command
from harness import assert_close, check, const, op_model, parse, random, vulkan_session

EXPERTS, HIDDEN, INNER = 6, 64, 96
SWIGLU = {"activation_type": "swiglu", "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}
GPT_OSS = SWIGLU | {"swiglu_fusion": 1, "normalize_routing_weights": 1, "k": 2}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def packed(steps, bits):
    steps = np.pad(steps, [(0, 0)] * (steps.ndim - 1) + [(0, -steps.shape[-1] % (8 // bits))])
    return (steps.reshape(*steps.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


class Layer:
    """The tensors that a node is given, and the `matrices` that they stand for."""

    def __init__(self, columns, depth, dtype, seed, bits=None, block=None, zeros=False, kind="int", experts=EXPERTS):
        shape = (experts, columns, depth)
        self.bias = random(experts, columns, dtype=dtype, low=-0.3, high=0.3, seed=seed)
        self.scales = self.zeros = self.overall = None
        if not bits:
            self.weights = self.matrices = random(*shape, dtype=dtype, low=-0.2, high=0.2, seed=seed)
            return
        blocks = (experts, columns, -(-depth // (block or depth)))
        steps = random(*shape, dtype=np.int64, low=0, high=1 << bits, seed=seed)
        if kind == "int":
            zero = random(*blocks, dtype=np.int64, low=0, high=1 << bits, seed=seed + 9) if zeros else 1 << bits - 1
            scales = random(*blocks, dtype=dtype, low=-0.4 / 2**bits, high=0.4 / 2**bits, seed=seed)
            self.weights, self.scales = packed(steps, bits), scales if block else scales[..., 0]
            self.zeros = packed(zero if block else zero[..., 0], bits) if zeros else None
        else:
            zero, small = 0, ml_dtypes.float8_e8m0fnu if kind == "fp4" else ml_dtypes.float8_e4m3fn
            self.weights, steps = packed(steps.transpose(0, 2, 1), bits), E2M1[steps]
            self.scales = random(*blocks, low=0.01, high=0.06, seed=seed).astype(small)
            self.overall = random(experts, low=0.5, high=1.5, seed=seed)
            scales = self.scales.astype(float) * self.overall[:, None, None]
        spread = lambda x: np.broadcast_to(x, blocks).repeat(block or depth, -1)[..., :depth].astype(float)  # noqa: E731
        self.matrices = (steps - spread(zero)) * spread(scales)

    def apply(self, x, chosen):
        return np.einsum("tcnk,tck->tcn", self.matrices[chosen].astype(float), x) + self.bias[chosen].astype(float)


def layers_of(dtype, fused=True, third=False, hidden=HIDDEN, inner=INNER, **form):
    shapes = [(inner * (1 + fused), hidden), (hidden, inner), *[(inner, hidden)] * third]
    return [Layer(*shape, dtype, seed, **form) for seed, shape in enumerate(shapes)]


def model_of(layers, attributes, wrap=const, given=False):
    """Its inputs are `x0`, the logits `x1`, and if `given` the shares `x14`, for any number of tokens."""
    dtype, (experts, _, hidden) = layers[0].bias.dtype, layers[0].matrices.shape
    is_quantized, scores = layers[0].scales is not None, np.zeros((1, experts), dtype)
    each = lambda name: [getattr(layer, name) for layer in layers] + [None] * (3 - len(layers))  # noqa: E731
    names = ["weights", "scales", "bias"] if is_quantized else ["weights", "bias"]
    tensors = [tensor for row in zip(*map(each, names), strict=True) for tensor in row]
    tensors += [*each("zeros"), None, *each("overall")[:2]] * is_quantized
    inputs = [np.zeros((1, hidden), dtype), scores, *(None if x is None else wrap(x) for x in tensors)]
    if given:
        inputs[14] = scores
    model, feeds = op_model("QMoE" if is_quantized else "MoE", inputs, domain="com.microsoft", **attributes)
    for value in model.graph.input:
        if value.name in {"x0", "x1", "x14"}:
            value.type.tensor_type.shape.dim[0].dim_param = "tokens"

    def feed(tokens):
        own = {"x0": random(tokens, hidden, dtype=dtype), "x1": random(tokens, experts, dtype=dtype, seed=1)}
        return feeds | own | ({"x14": random(tokens, experts, dtype=dtype, low=0.1, high=1)} if given else {})

    return model, feed


def shares_of(feed, chosen, attributes):
    logits = feed["x1"].astype(float)
    if attributes.get("use_sparse_mixer"):
        peaks, all_logits = np.take_along_axis(logits, chosen, 1)[..., None], logits[:, None]
        is_near = peaks - all_logits <= 0.02 * np.maximum(abs(all_logits), peaks)
        is_near[np.arange(len(logits)), 1, chosen[:, 0]] = False
        return 1 / (np.exp(all_logits - peaks) * is_near).sum(-1)
    scores = feed["x14"].astype(float) if "x14" in feed else np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    shares = np.take_along_axis(scores, chosen, 1)
    return shares / shares.sum(1, keepdims=True) if attributes.get("normalize_routing_weights") else shares


def expected(layers, attributes, feed):
    chosen = np.argsort(feed["x1"].astype(float), kind="stable")[:, ::-1][:, : attributes.get("k", 1)]
    x = feed["x0"].astype(float)[:, None].repeat(chosen.shape[1], 1)
    gate, kind = layers[0].apply(x, chosen), attributes.get("activation_type", "relu")
    linear = layers[2].apply(x, chosen) if len(layers) == 3 else 1
    if kind in {"swiglu", "geglu"} and len(layers) == 2:
        gate, linear = np.split(gate, 2, -1) if attributes["swiglu_fusion"] == 2 else (gate[..., ::2], gate[..., 1::2])
    limit, alpha = attributes.get("swiglu_limit", np.inf), attributes.get("activation_alpha", 1)
    if kind == "swiglu":
        linear = np.clip(linear, -limit, limit) + attributes.get("activation_beta", 0)
        gate = gate if attributes.get("swiglu_limit_after_activation") else np.minimum(gate, limit)
    opened = {
        "relu2": np.maximum(gate, 0) ** 2,
        "geglu": gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))),
    }.get(kind, np.minimum(gate / (1 + np.exp(-alpha * gate)), limit))
    results = layers[1].apply(opened * linear, chosen)
    return (results * shares_of(feed, chosen, attributes)[..., None]).sum(1).astype(feed["x0"].dtype)


def check_formula(layers, attributes, counts, options=None, change=lambda feed: feed, **how):
    model, feed = model_of(layers, attributes, **how)
    session = vulkan_session(model, options)
    for inputs in map(change, map(feed, counts)):
        # In f16, the weights and both layers' results are each rounded.
        tolerance = 6e-3 if inputs["x0"].dtype == np.float16 else None
        assert_close(session.run(None, inputs)[0], expected(layers, attributes, inputs), tolerance)


@pytest.mark.parametrize(
    "attributes",
    [GPT_OSS, {"k": 3}, pytest.param({"activation_type": "gelu"}, marks=pytest.mark.long)],
    ids=["swiglu", "relu", "gelu"],
)
def test_floats_match_the_cpu(attributes):
    model, feed = model_of(layers_of(np.float32, fused="swiglu_fusion" in attributes), attributes)
    check(model, feed(1), feed(3), *[feed(29)] * (attributes is GPT_OSS))


@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, True), (8, None, False), (4, None, True), pytest.param(2, 16, False, marks=pytest.mark.long)],
)
def test_integers_match_the_cpu(bits, block, zeros):
    attributes = GPT_OSS | {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    model, feed = model_of(layers_of(np.float32, bits=bits, block=block, zeros=zeros), attributes, given=bits == 8)
    check(model, feed(2))


@pytest.mark.parametrize("counts", [[0, 1, 6], [7, 36], pytest.param([37, 300], marks=pytest.mark.long)], ids=str)
@pytest.mark.parametrize("options", [{}, pytest.param({"tier": "portable"}, marks=pytest.mark.long)], ids=str)
def test_any_number_of_tokens(counts, options):
    check_formula(layers_of(np.float16, bits=4, block=32), GPT_OSS | {"block_size": 32}, counts, options)


def test_equal_logits_send_every_token_to_the_last_experts():
    layers = layers_of(np.float16, bits=4, block=32)
    check_formula(layers, GPT_OSS | {"block_size": 32}, [1, 33], change=lambda feed: feed | {"x1": feed["x1"] * 0 + 1})


def test_logits_that_are_not_finite_spoil_only_their_own_token():
    layers, attributes = layers_of(np.float16, bits=4, block=32), GPT_OSS | {"block_size": 32}
    model, feed = model_of(layers, attributes)
    inputs = feed(20)
    right = expected(layers, attributes, inputs)
    inputs["x1"][0], inputs["x1"][1, 2], inputs["x0"][2] = np.nan, np.inf, np.nan
    (result,) = vulkan_session(model).run(None, inputs)
    assert np.isnan(result[:2]).all()
    assert_close(result[3:], right[3:], 6e-3)


@pytest.mark.parametrize("counts", [[2], pytest.param([1, 20, 300], marks=pytest.mark.long)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "form", "attributes"),
    [
        (np.float16, {"bits": 4, "block": 32, "kind": "fp4"}, GPT_OSS | {"quant_type": "fp4"}),
        (np.float32, {"bits": 4, "block": 16, "kind": "nvfp4"}, GPT_OSS | {"quant_type": "nvfp4"}),
        (np.float16, {}, {"activation_type": "geglu", "swiglu_fusion": 2, "k": 2}),
        (np.float32, {"third": True, "fused": False}, SWIGLU | {"swiglu_limit_after_activation": 1}),
        (np.float32, {"fused": False, "hidden": 7, "inner": 5, "experts": 19}, {"activation_type": "relu2", "k": 17}),
        (np.float32, {"bits": 4, "block": 64, "hidden": 72, "inner": 12}, GPT_OSS | {"block_size": 64}),
        (np.float16, {"bits": 8, "zeros": True}, GPT_OSS | {"expert_weight_bits": 8, "normalize_routing_weights": 0}),
    ],
    ids=["mxfp4", "nvfp4", "geglu", "third", "odd", "partial blocks", "not normalised"],
)
def test_forms_that_the_cpu_lacks(dtype, form, attributes, counts):
    check_formula(layers_of(dtype, **form), attributes, counts)


def test_the_sparse_mixer_with_mixed_widths_and_weights_that_are_inputs():
    layers = layers_of(np.float32, fused=False, third=True, bits=4)
    layers[1] = Layer(HIDDEN, INNER, np.float32, 1, bits=8)
    attributes = {"activation_type": "silu", "k": 2, "use_sparse_mixer": 1, "fc2_expert_weight_bits": 8}
    # So close together that some logits are within the mixer's reach.
    check_formula(layers, attributes, [6], change=lambda feed: feed | {"x1": feed["x1"] / 30 + 1}, wrap=np.asarray)


@pytest.mark.long
@pytest.mark.parametrize("bits", [None, 4])
def test_bfloat16(bits):
    layers = layers_of(ml_dtypes.bfloat16, bits=bits)
    model, feed = model_of(layers, GPT_OSS)
    node, (result,) = model.graph.node[0], model.graph.output
    for value in model.graph.input:
        model.graph.node.insert(0, helper.make_node("Cast", [f"{value.name}_"], [value.name], to=16))
        value.name, value.type.tensor_type.elem_type = f"{value.name}_", 1
    node.output[0] = "narrow"
    model.graph.node.append(helper.make_node("Cast", ["narrow"], [result.name], to=1))
    session = vulkan_session(model)
    for inputs in map(feed, [1, 30]):
        (got,) = session.run(None, {f"{name}_": x.astype(np.float32) for name, x in inputs.items()})
        assert_close(got, expected(layers, GPT_OSS, inputs).astype(np.float32), 4e-2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": 7}, "its k is 7, but it has 6 experts"),
        ({"block_size": 16}, r"fc1_scales is \[6, 192, 2\], but must be \[6, 192, 4\]"),
        ({"activation_type": "silu"}, "fc2_experts_weights are .* 64 rows of 192 weights"),
    ],
)
def test_sizes_that_do_not_fit_are_named(change, cause):
    model, feed = model_of(layers_of(np.float32, bits=4, block=32), GPT_OSS | {"block_size": 32} | change)
    with pytest.raises(Exception, match=cause):
        vulkan_session(model).run(None, feed(1))


def block_of(hidden, inner):
    """The second half of a decoder's layer, and then a head that reads only the last token."""
    first, second = layers_of(np.float16, bits=4, block=32, hidden=hidden, inner=inner)
    attributes = ", ".join(f"{name} = {value!r}" for name, value in (GPT_OSS | {"block_size": 32}).items())
    nodes = f"""n = SimplifiedLayerNormalization(x, gain)  logits = MatMul(n, router)
        e = com.microsoft.QMoE<{attributes.replace("'", '"')}>(n, logits, w1, s1, b1, w2, s2, b2)
        sum = Add(x, e)  last = Gather(sum, end)  y = MatMul(last, head)"""
    floats = {"gain": random(hidden), "router": random(hidden, EXPERTS + 2)[:, :EXPERTS], "head": random(hidden, 512)}
    weights = {name: (x / 9).astype(np.float16) for name, x in floats.items()} | {"end": np.int64([-1])}
    for index, layer in [(1, first), (2, second)]:
        weights |= {f"w{index}": layer.weights, f"s{index}": layer.scales, f"b{index}": layer.bias}
    return parse(f"(float16[N, {hidden}] x) => (float16[1, 512] y) {{ {nodes} }}", **weights)


def test_a_token_takes_one_kernel_for_each_layer_of_its_experts(tmp_path):
    onnx.save(block_of(HIDDEN, INNER), tmp_path / "model.onnx")
    text = command.succeeds("explain", "--ir", tmp_path / "model.onnx", f"--shape=x=1,{HIDDEN}")
    kernels = [kernel for kernel in text.split("kernel for ") if ", picks " in kernel]
    assert [(kernel.count("Product("), "RmsNorm(" in kernel) for kernel in kernels] == [(2, True), (1, False)], text
    assert all("as gemv int4" in kernel for kernel in kernels), text


def test_experts_give_way_to_weights_that_every_token_reads():
    gc.collect()
    model, feeds = block_of(512, 256), [{"x": random(tokens, 512, dtype=np.float16)} for tokens in (16, 1)]
    head, first, second = 512 << 10, 768 << 10, 384 << 10
    roomy = vulkan_session(model)
    results = [roomy.run(None, feed)[0] for feed in feeds]
    del roomy
    gc.collect()
    # There is room for the head or for the first layer of the experts, but not for both.
    session = vulkan_session(model, {"gpu_mem_limit": head + first - 1})
    for feed, result in zip(feeds * 5, results * 5, strict=True):
        assert np.array_equal(session.run(None, feed)[0], result)
    assert first <= vk.memory_stats()["spilled"] < first + second + head // 2
