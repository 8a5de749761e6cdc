"""Folders built by hand whose layers keep different kinds of state, against the CPU provider on whole sequences."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime_ep_vulkan import genai, memory_stats

from generation import error, start
from harness import cpu_session, parse, random

WORDS, WIDTH, PAD, CONTEXT = 40, 16, 0, 2048
CONSTANTS = {"zero": np.int64([0]), "one": np.int64([1]), "two": np.int64([2]), "step": np.int64(1)}
CONSTANTS["end"] = np.int64([1 << 30])


class Folder:
    """Each layer reads `x`, and adds to it."""

    def __init__(self):
        self.inputs, self.outputs, self.weights = ["int64[B, S] input_ids"], [], dict(CONSTANTS)
        self.layers, self.pasts = 0, {}
        self.lines = [f"x0 = Gather({self.weight(WORDS, WIDTH)}, input_ids)"]

    def weight(self, *shape, low=-0.5):
        name = f"w{len(self.weights)}"
        self.weights[name] = random(*shape, low=low, high=0.5, seed=len(self.weights))
        return name

    def constant(self, *values):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.int64(values)
        return name

    def state(self, role, *shape, dtype="float"):
        sizes, name = ", ".join(map(str, shape)), f"{role}{self.layers}"
        self.inputs.append(f"{dtype}[B, {sizes}] past_{name}")
        self.outputs.append(f"{dtype}[B, {sizes.replace('P', 'T')}] present_{name}")
        self.pasts[f"past_{name}"] = np.zeros([1, *(0 if size == "P" else size for size in shape)], f"{dtype}32"[:7])

    def needs_mask(self):
        self.inputs += [mask for mask in ["int64[B, T] attention_mask"] if mask not in self.inputs]

    def layer(self, text, width):
        """`text` makes `y#` from `x#`, where `#` is the layer's number."""
        text += f"  z# = MatMul(y#, {self.weight(width, WIDTH)})  u# = Tanh(z#)  x{self.layers + 1} = Add(x#, u#)"
        self.lines.append(text.replace("#", str(self.layers)))
        self.layers += 1
        return self

    def attention(self, heads, size, window=-1, shares=None):
        """A layer that `shares` another's cache has no keys of its own."""
        self.needs_mask()
        query, key, value = (self.weight(WIDTH, count * size) for count in (2 * heads, heads, heads))
        text = f"q# = MatMul(x#, {query})  k# = MatMul(x#, {key})  v# = MatMul(x#, {value})"
        if shares is None:
            self.state("key", heads, "P", size)
            self.state("value", heads, "P", size)
            inputs = "k#, v#, past_key#, past_value#"
        else:
            text += "  none# = Slice(k#, zero, zero, one)"
            inputs = f"none#, none#, present_key{shares}, present_value{shares}"
        tables = ", ".join(self.weight(CONTEXT, size // 2) for _ in range(2 * (size == 16)))
        text += f"""
            count# = ReduceSum<keepdims = 0>(attention_mask, one)  last# = Sub(count#, step)  l# = Cast<to = 6>(last#)
            shape# = Shape(attention_mask)  total# = Gather(shape#, step)  t# = Cast<to = 6>(total#)
            y#, present_key#, present_value# = com.microsoft.GroupQueryAttention<num_heads = {2 * heads},
                kv_num_heads = {heads}, local_window_size = {window}, do_rotary = {int(size == 16)}>
                (q#, {inputs}, l#, t#{", " * bool(tables)}{tables})"""
        return self.layer(text, 2 * heads * size)

    def window(self):
        """Averages the last three columns that the mask shows, so it would count padding between tokens."""
        self.needs_mask()
        self.state("key", 1, "P", WIDTH)
        text = f"""new# = Unsqueeze(x#, one)  present_key# = Concat<axis = 2>(past_key#, new#)
            all# = Squeeze(present_key#, one)  m# = Cast<to = 1>(attention_mask)  column# = Unsqueeze(m#, two)
            shown# = Mul(all#, column#)  along# = Transpose<perm = [0, 2, 1]>(shown#)
            padded# = Pad(along#, {self.constant(0, 0, 2, 0, 0, 0)})  mean# = AveragePool<kernel_shape = [3]>(padded#)
            before# = Shape<start = 2, end = 3>(past_key#)  own# = Slice(mean#, before#, end, two)
            y# = Transpose<perm = [0, 2, 1]>(own#)"""
        return self.layer(text, WIDTH)

    def convolution(self):
        """Its state is in f16. Its inputs are whole numbers, which that holds exactly."""
        self.state("conv", WIDTH, 2, dtype="float16")
        text = f"""whole# = Sign(x#)  along# = Transpose<perm = [0, 2, 1]>(whole#)  old# = Cast<to = 1>(past_conv#)
            all# = Concat<axis = 2>(old#, along#)  kept# = Slice(all#, {self.constant(-2)}, end, two)
            present_conv# = Cast<to = 10>(kept#)  mixed# = Conv<group = {WIDTH}>(all#, {self.weight(WIDTH, 1, 3)})
            y# = Transpose<perm = [0, 2, 1]>(mixed#)"""
        return self.layer(text, WIDTH)

    def running_sum(self):
        self.state("sum", 1, WIDTH)
        text = f"""part# = Mul(x#, {self.weight(WIDTH, low=0.1)})  own# = CumSum(part#, step)
            all# = Add(past_sum#, own#)  present_sum# = Slice(all#, {self.constant(-1)}, end, one)
            y# = Softsign(all#)"""
        return self.layer(text, WIDTH)

    def stateless(self):
        return self.layer("y# = Relu(x#)", WIDTH)

    def save(self, folder):
        head = f"logits = MatMul(x{self.layers}, {self.weight(WIDTH, WORDS)})"
        outputs = ", ".join([f"float[B, S, {WORDS}] logits", *self.outputs])
        model = parse(f"({', '.join(self.inputs)}) => ({outputs}) {{ {' '.join(self.lines)} {head} }}", **self.weights)
        onnx.save(model, folder / "model.onnx")
        roles = {"key": "key", "value": "value", "conv": "conv", "recurrent": "sum"}
        decoder = {"filename": "model.onnx", "num_hidden_layers": self.layers}
        for section, tense in [("inputs", "past"), ("outputs", "present")]:
            decoder[section] = {f"{tense}_{role}_names": f"{tense}_{name}%d" for role, name in roles.items()}
        config = {
            "type": "test",
            "vocab_size": WORDS,
            "context_length": CONTEXT,
            "pad_token_id": PAD,
            "decoder": decoder,
        }
        (folder / "genai_config.json").write_text(json.dumps({"model": config}))
        return model


FOLDERS = {
    "unlike caches": lambda: Folder().attention(1, 16).stateless().attention(2, 8),
    "hybrid": lambda: Folder().convolution().attention(1, 16).running_sum(),
    "recurrent": lambda: Folder().convolution().running_sum(),
    "copied hybrid": lambda: Folder().window().running_sum(),
    "window": lambda: Folder().window(),
    "shared caches": lambda: (
        Folder().attention(1, 16, 9).attention(1, 16).attention(1, 16, 12, 0).attention(1, 16, shares=1)
    ),
}


@pytest.fixture(scope="module", params=FOLDERS)
def subject(request, tmp_path_factory):
    return prepare(FOLDERS[request.param](), tmp_path_factory.mktemp("folder"))


def prepare(built, folder):
    """A model, and a check of a generator's logits after some sequences."""
    cpu = cpu_session(built.save(folder))

    def check(generator, *sequences):
        for logits, sequence in zip(generator.get_logits(), sequences, strict=True):
            given = built.pasts | {
                "input_ids": np.int64([sequence]),
                "attention_mask": np.ones((1, len(sequence)), np.int64),
            }
            (expected,) = cpu.run(["logits"], {each.name: given[each.name] for each in cpu.get_inputs()})
            assert error(logits, expected[0, -1]) < 1e-5, len(sequence)

    return genai.Model(str(folder)), check


def tokens(count):
    return np.random.default_rng(count).integers(1, WORDS, count).tolist()


def test_a_conversation_survives_chunks_growth_and_rewinds(subject):
    model, check = subject
    # The caches grow after 256 tokens.
    generator = start(model, tokens(252), chunk_size=126)
    for _ in range(8):
        check(generator, generator.get_sequence(0))
        generator.generate_next_token()
    for length, count in [(260, 9), (9, 1), (0, 1)]:
        generator.rewind_to(length)
        generator.append_tokens(tokens(count))
        for _ in range(3):
            check(generator, generator.get_sequence(0))
            generator.generate_next_token()


@pytest.mark.parametrize("is_hybrid", [False, True])
def test_a_rewind_goes_on_from_near_the_end_of_the_last_prompt(is_hybrid, tmp_path):
    folder = Folder().attention(1, 16, window=20)
    model, check = prepare(folder.convolution() if is_hybrid else folder, tmp_path)
    generator = start(model, tokens(400), chunk_size=50)
    # Each reply outlasts what the window's cache holds. The last rewind goes back beyond what was saved.
    for length, count in [(395, 7), (398, 100), (700, 1), (30, 2)]:
        for token in tokens(260):
            generator.append_tokens([token])
        check(generator, generator.get_sequence(0))
        generator.rewind_to(length)
        generator.append_tokens(tokens(count))
        check(generator, generator.get_sequence(0))


def test_a_sliding_window_takes_no_more_memory_for_a_longer_sequence(tmp_path):
    model, check = prepare(Folder().attention(1, 16, window=20), tmp_path)

    def memory(*lengths):
        contexts = [tokens(length) for length in lengths]
        padded = [context + [PAD] * (lengths[0] - len(context)) for context in contexts]
        generator = start(model, padded, batch_size=len(lengths), chunk_size=50)
        check(generator, *contexts)
        return memory_stats()["in_use"]

    assert memory(2000) <= memory(600)
    memory(700, 550)


def test_padding_reaches_no_state(subject):
    model, check = subject
    contexts = [tokens(9), tokens(9)[::-1], tokens(4)]
    generator = start(model, [context + [PAD] * (9 - len(context)) for context in contexts], batch_size=3)
    for _ in range(3):
        check(generator, *contexts)
        best = generator.get_logits().argmax(-1).ravel().tolist()
        generator.generate_next_token()
        assert generator.get_next_tokens().tolist() == best
        contexts = [[*context, token] for context, token in zip(contexts, best, strict=True)]
    generator.rewind_to(0)
    generator.append_tokens(np.int32([tokens(9)] * 3))
    check(generator, *[tokens(9)] * 3)


def test_a_recurrent_state_must_have_and_keep_a_fixed_shape(tmp_path):
    folder = Folder().running_sum()
    folder.lines[-1] = folder.lines[-1].replace("present_sum0 =", "present_sum0 = Identity(all0)  unused =")
    folder.outputs[0] = folder.outputs[0].replace("B, 1,", "B, S,")
    folder.save(tmp_path)
    with pytest.raises(RuntimeError, match=r"a recurrent state of shape \[1, 2, 16\]"):
        start(genai.Model(str(tmp_path)), tokens(2))
    folder.inputs[-1] = folder.inputs[-1].replace("B, 1,", "B, N,")
    folder.save(tmp_path)
    with pytest.raises(RuntimeError, match='"past_sum0" must have fixed sizes'):
        genai.Model(str(tmp_path))
