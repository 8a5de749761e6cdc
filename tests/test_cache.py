"""Key/value caches that stay on the GPU, with past and present bound to one tensor, against the CPU provider."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import command
from harness import assert_close, check, cpu_session, parse, random, vulkan_session
from plugin_support import KIB, counting, to_gpu

HEADS, KV_HEADS = 6, 2
HEAD_COUNTS = {"q": HEADS, "k": KV_HEADS, "v": KV_HEADS}
GQA = f"com.microsoft.GroupQueryAttention<num_heads = {HEADS}, kv_num_heads = {KV_HEADS}"
ROTARY = "com.microsoft.RotaryEmbedding"


def layer(body, size=32, dtype=np.float32, pairs=None, inputs="", outputs=""):
    """`body` computes `y`, `keys` and `values`."""
    name = "float" if dtype == np.float32 else "float16"
    query, key = (f"{name}[B, S, {heads * size}]" for heads in (HEADS, KV_HEADS))
    past, present = (f"{name}[B, {KV_HEADS}, {rows}, {size}]" for rows in "PT")
    angles = random(400, pairs or size // 2, low=-3, high=3)
    constants = {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
    constants |= {f"{name}_gain": random(size, seed=ord(name)) / 2 for name in "qk"}
    constants |= {"by_head": [0, -1, size], "q_shape": [0, -1, HEADS * size], "k_shape": [0, -1, KV_HEADS * size]}
    return parse(
        f"""({query} q, {key} k, {key} v, {past} past_keys, {past} past_values, int32[B] last, int32 total {inputs})
        => ({query} y, {present} keys, {present} values {outputs}) {{ {body} }}""",
        **{name: value for name, value in constants.items() if name in body},
    )


def attention(attributes="", more=""):
    return f"y, keys, values = {GQA} {attributes}>(q, k, v, past_keys, past_values, last, total {more})"


def rotating(attributes=""):
    return attention(f", do_rotary = 1 {attributes}", ", cos, sin")


def after_rotary_nodes(query="", key=""):
    turned = f"rq = {ROTARY}{query}(q, ids, cos, sin)  rk = {ROTARY}{key}(k, ids, cos, sin)"
    return f"{turned}  {attention().replace('(q, k,', '(rq, rk,')}"


def after_norm_nodes(body, to):
    """As the builder writes them for Gemma, with f32 between casts."""
    norms = (
        f"""{x}1 = Reshape({x}, by_head)  {x}2 = Cast<to = 1>({x}1)
        {x}3 = SimplifiedLayerNormalization<epsilon = {epsilon}>({x}2, {x}_gain)
        {x}4 = Cast<to = {to}>({x}3)  {x}5 = Reshape({x}4, {x}_shape)  """
        for x, epsilon in [("q", 0.5), ("k", 1e-6)]
    )
    return "".join(norms) + body.replace("(q, k,", "(q5, k5,").replace("(q,", "(q5,").replace("(k,", "(k5,")


def download(value, dtype):
    array = np.empty(value.shape(), dtype)
    ort.copy_tensors([value], [ort.OrtValue.ortvalue_from_numpy(array)])
    return array


def run_shared(session, feeds, total, caches):
    binding = session.io_binding()
    for name, value in {**feeds, "total": np.array(total, np.int32)}.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    for name, cache in zip(["keys", "values"], caches, strict=True):
        binding.bind_ortvalue_input(f"past_{name}", cache)
        binding.bind_ortvalue_output(name, cache)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0].numpy()


class Conversation:
    """Steps through a model on a shared cache, and checks each entry of the batch against the CPU provider alone."""

    def __init__(self, model, batch, capacity, options=None):
        self.session, self.reference = vulkan_session(model, options), cpu_session(model)
        cache = self.session.get_inputs()[3]
        self.dtype = np.float16 if "16" in cache.type else np.float32
        self.size, self.capacity, self.lengths = cache.shape[3], capacity, np.zeros(batch, np.int32)
        self.host = [np.full((batch, KV_HEADS, capacity, self.size), np.nan, self.dtype) for _ in range(2)]
        self.caches = [to_gpu(cache) for cache in self.host]

    def feeds(self, lengths, width):
        feeds = {
            name: random(len(lengths), width, count * self.size, dtype=self.dtype, seed=abs(sum(lengths)) + ord(name))
            for name, count in HEAD_COUNTS.items()
        }
        if any(value.name == "ids" for value in self.session.get_inputs()):
            feeds["ids"] = self.lengths[:, None].astype(np.int64) + np.arange(width) + 3
        return {**feeds, "last": np.array(lengths, np.int32) - 1}

    def run(self, feeds):
        return run_shared(self.session, feeds, self.capacity, self.caches)

    def step(self, *counts):
        """Only a first step may add different numbers of tokens to the entries."""
        lengths = self.lengths + np.array(counts, np.int32)
        feeds = self.feeds(lengths.tolist(), max(counts))
        result = self.run(feeds)
        caches = [download(cache, self.dtype) for cache in self.caches]
        for entry, (before, after) in enumerate(zip(self.lengths, lengths, strict=True)):
            own = {name: x[entry : entry + 1, : after - before] for name, x in feeds.items() if name != "last"}
            own |= {"last": np.array([after - 1], np.int32), "total": np.array(after, np.int32)}
            own["past_keys"], own["past_values"] = (cache[entry : entry + 1, :, :before] for cache in self.host)
            expected, *presents = self.reference.run(None, own)
            assert_close(result[entry, : after - before], expected[0])
            for cache, old, present in zip(caches, self.host, presents, strict=True):
                assert_close(cache[entry, :, before:after], present[0, :, before:])
                old[entry, :, before:after] = cache[entry, :, before:after]
        self.assert_nothing_else_changed()
        self.lengths = lengths

    def assert_nothing_else_changed(self):
        for cache, expected in zip(self.caches, self.host, strict=True):
            assert download(cache, self.dtype).tobytes() == expected.tobytes()


IDS = {"inputs": ", int64[B, S] ids"}


@pytest.mark.parametrize(
    "model",
    [
        layer(rotating(), size=64, dtype=np.float16),
        layer(rotating(", rotary_interleaved = 1, local_window_size = 45, softcap = 2.0"), size=80, pairs=16),
        layer(after_norm_nodes(after_rotary_nodes(), to=1), **IDS),
        layer(after_rotary_nodes(key="<interleaved = 1>"), **IDS),
    ],
    ids=["f16", "window", "norm and rotary nodes", "unlike rotary nodes"],
)
def test_a_ragged_batch_is_prefilled_in_chunks_and_decoded(model):
    conversation = Conversation(model, batch=2, capacity=320)
    for counts in (70, 3), (1, 1), (130, 130):
        conversation.step(*counts)
    with counting() as later:
        for count in 1, 1, 116, 1:
            conversation.step(count, count)
    assert (later["traces"], later["pipelines"]) == (0, 0)


def test_layers_keep_their_splits_apart():
    """Each layer's splits pass through scratch memory, beside the queries, and count in the same counters."""
    earlier = attention().replace("y, keys, values", "h, keys1, values1").replace("(q,", "(q1,")
    model = layer(f"q1 = Neg(q)  {earlier}  q2 = Add(h, q1)  {attention().replace('(q,', '(q2,')}")
    feeds = {name: random(1, 1, heads * 32, seed=ord(name)) for name, heads in HEAD_COUNTS.items()}
    feeds |= {name: random(1, KV_HEADS, 299, 32, seed=len(name)) for name in ("past_keys", "past_values")}
    check(model, feeds | {"last": np.array([299], np.int32), "total": np.array(300, np.int32)})


@pytest.mark.parametrize(("tokens", "each"), [(1, 1), (9, 2)])
def test_norm_and_rotary_nodes_take_no_dispatch_of_their_own(tokens, each, tmp_path):
    """Besides the layer, there are two copies of an unshared cache, the bounds, the angles, and a token's counters."""
    model = layer(after_norm_nodes(after_rotary_nodes(), to=10), dtype=np.float16, **IDS)
    onnx.save(model, tmp_path / "model.onnx")
    feeds = {name: random(1, tokens, heads * 32, dtype=np.float16) for name, heads in HEAD_COUNTS.items()}
    feeds |= {name: random(1, KV_HEADS, 20, 32, dtype=np.float16) for name in ("past_keys", "past_values")}
    feeds |= {"last": np.array([15], np.int32), "total": np.int32(20), "ids": np.arange(tokens)[None]}
    np.savez(tmp_path / "inputs.npz", **feeds)
    report = command.succeeds("explain", tmp_path / "model.onnx", "-i", tmp_path / "inputs.npz")
    assert int(command.field(report, "Dispatches").split()[0]) == each + 4 + (tokens == 1), report


@pytest.mark.parametrize("options", [{"fusion": "0"}, {"streams": "2"}])
def test_a_shared_cache_under_other_options(options):
    conversation = Conversation(layer(rotating(", local_window_size = 9")), batch=2, capacity=24, options=options)
    for counts in (20, 3), (1, 1), (3, 3):
        conversation.step(*counts)


def test_a_shared_cache_is_never_copied():
    """Each cache takes 1 MiB, for which the session has no room."""
    conversation = Conversation(layer(rotating()), batch=1, capacity=4096, options={"gpu_mem_limit": str(512 * KIB)})
    for count in 9, 1:
        conversation.step(count)


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize(
    ("capacity", "length", "message"),
    [
        (16, 17, "not below total_sequence_length"),
        (16, 2**31 - 1, "not below total_sequence_length"),
        (16, -(2**31) + 1, "seqlens_k is negative"),
        (512, 401, "position is out of range"),
    ],
)
def test_a_bad_length_is_named_and_spoils_nothing(capacity, length, message, width):
    conversation = Conversation(layer(rotating()), batch=1, capacity=capacity)
    conversation.step(4)
    with pytest.raises(Exception, match=f"GroupQueryAttention.*{message}"):
        conversation.run(conversation.feeds([length], width))
    conversation.assert_nothing_else_changed()
    conversation.step(width)


@pytest.mark.parametrize(
    ("body", "outputs", "bound"),
    [
        (f"{attention()}  old = Add(past_keys, keys)", f", float[B, {KV_HEADS}, P, 32] old", ["keys", "values"]),
        (attention(), "", ["values", "keys"]),
        (attention().replace("past_values", "past_keys"), "", ["keys", "values"]),
    ],
    ids=["the past has another reader", "each present lies on the other past", "one past serves twice"],
)
def test_sharing_that_forbids_writing_in_place_changes_no_result(body, outputs, bound):
    model = layer(body, outputs=outputs)
    session = vulkan_session(model)
    feeds = {name: random(1, 1, heads * 32, seed=ord(name)) for name, heads in HEAD_COUNTS.items()}
    feeds |= {"last": np.array([7], np.int32), "total": np.array(8, np.int32)}
    pasts = {name: random(1, KV_HEADS, 8, 32, seed=len(name)) for name in ("past_keys", "past_values")}
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    results = {}
    for (name, past), output in zip(pasts.items(), bound, strict=True):
        results[output] = to_gpu(past)
        binding.bind_ortvalue_input(name, results[output])
    for output in session.get_outputs():
        if output.name in results:
            binding.bind_ortvalue_output(output.name, results[output.name])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    for actual, expected in zip(binding.get_outputs(), cpu_session(model).run(None, feeds | pasts), strict=True):
        assert_close(download(actual, np.float32), expected)


@pytest.mark.parametrize("capacity", [8, 11])
def test_a_windowed_cache_keeps_the_rows_that_the_cpu_keeps(capacity):
    model = layer(rotating(", local_window_size = 8, sliding_window_cache = 1"))
    shape = 1, KV_HEADS, capacity, 32
    vulkan, cpu = vulkan_session(model), cpu_session(model)
    on_gpu = [to_gpu(np.full(shape, np.nan, np.float32)) for _ in range(2)]
    on_cpu = [ort.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)) for _ in range(2)]
    total, gap = 0, capacity - 8 + 1
    for count in 5, 1, 4, 1, 1, 1, 23, 1:
        total += count
        feeds = {name: random(1, count, heads * 32, seed=total + ord(name)) for name, heads in HEAD_COUNTS.items()}
        feeds["last"] = np.array([total - 1], np.int32)
        assert_close(run_shared(vulkan, feeds, total, on_gpu), run_shared(cpu, feeds, total, on_cpu))
        held = total - gap * -(-max(total - capacity, 0) // gap)
        for actual, expected in zip(on_gpu, on_cpu, strict=True):
            assert_close(download(actual, np.float32)[:, :, :held], expected.numpy()[:, :, :held])


@pytest.mark.parametrize("tokens", [1, 5])
def test_a_layer_without_keys_reads_the_cache_of_another(tokens):
    model = layer(rotating())
    for value in model.graph.input[1:3]:
        value.type.tensor_type.shape.dim[1].dim_param = "N"
    feeds = {name: random(1, tokens if name == "q" else 0, heads * 32) for name, heads in HEAD_COUNTS.items()}
    feeds |= {name: random(1, KV_HEADS, 9, 32, seed=len(name)) for name in ("past_keys", "past_values")}
    check(model, feeds | {"last": np.array([8], np.int32), "total": np.array(9, np.int32)})


def test_a_cache_in_bf16():
    """The CPU provider lacks the type, so it gets the same values as f32."""
    given, results = ["q", "k", "v", "past_keys", "past_values"], ["y", "keys", "values"]
    narrow = "  ".join(f"{name}16 = Cast<to = 16>({name})" for name in given)
    node = f"y16, keys16, values16 = {GQA}>({', '.join(f'{name}16' for name in given)}, last, total)"
    widen = "  ".join(f"{name} = Cast<to = 1>({name}16)" for name in results)
    feeds = {name: random(1, 3, heads * 32, seed=ord(name)) for name, heads in HEAD_COUNTS.items()}
    feeds |= {name: random(1, KV_HEADS, 6, 32, seed=len(name)) for name in given[3:]}
    feeds = {name: np.round(x * 16) / 16 for name, x in feeds.items()}
    feeds |= {"last": np.array([8], np.int32), "total": np.array(9, np.int32)}
    actual = vulkan_session(layer(f"{narrow}  {node}  {widen}")).run(None, feeds)
    expected = cpu_session(layer(attention())).run(None, feeds)
    assert_close(actual[0], expected[0], tolerance=2**-8)
    np.testing.assert_array_equal(actual[1:], expected[1:])
