"""Attention and rotary embeddings."""

import numpy as np

from .draw import F16, F32, I8, I32, I64, MICROSOFT, U8, generates

TOLERANCE = 5e-5


def _sizes(d):
    """The batch, the heads of queries and of keys, the size of a head, and the type."""
    kv_heads = d.int(1, 2)
    return d.size(1, 2), kv_heads * d.int(1, 2), kv_heads, d.pick(4, 16), d.pick(F32, F32, F32, F16)


def _flat(x):
    return np.moveaxis(x, 1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


@generates("Attention")
def attention(d):
    (batch, heads, kv_heads, size, dtype), (queries, new, past) = _sizes(d), d.shape(3, 1)
    value_size, has_past, is_flat, is_causal = d.pick(size, 6), d.chance(0.4), d.chance(), d.flag()
    # After a past, the CPU provider lets a single query see all the new keys.
    new = 1 if is_causal and has_past and queries == 1 else new
    shapes = [(heads, queries, size), (kv_heads, new, size), (kv_heads, new, value_size)]
    qkv = [d.tensor([batch, *shape], dtype) for shape in shapes]
    cache = [d.tensor([batch, kv_heads, past, width], dtype) if has_past else None for width in (size, value_size)]
    keys = new + past * has_past
    mask = d.tensor([*d.broadcast([batch, heads]), queries, keys], d.pick(dtype, np.bool_))
    lengths = None if has_past else d.maybe(d.tensor([batch], I64, 0, keys), 0.3)
    windows = {f"{side}_window_size": d.maybe(d.int(-1, 3), 0.3) for side in ("left", "right")}
    return d.case(
        [*(map(_flat, qkv) if is_flat else qkv), d.maybe(mask), *cache, lengths],
        [True, *[has_past or d.chance(0.3)] * 2, *[True] * d.chance(0.2)],
        tolerance=TOLERANCE,
        q_num_heads=heads if is_flat else None,
        kv_num_heads=kv_heads if is_flat else None,
        is_causal=is_causal,
        scale=d.maybe(0.3),
        softcap=d.maybe(1.5, 0.3),
        # The CPU provider's masked scores are finite.
        qk_matmul_output_mode=d.pick(None, 0, 3),
        **windows,
    )


def _key_mask(d, batch, queries, keys):
    ends, starts = d.tensor([batch], I32, 1, keys), d.tensor([batch], I32, 0, 1)
    flags = [d.tensor(shape, I32, 0, 1) for shape in ([batch, keys], [batch, queries, keys], [batch, 1])]
    # With every key masked, scores near -10,000 lose their precision.
    for mask in flags:
        mask[..., 0] = 1
    return d.pick(None, None, ends, np.concatenate([ends, np.minimum(starts, ends - 1)]), *flags)


def _options(d, heads):
    return {"num_heads": heads, "unidirectional": d.flag(), "scale": d.maybe(0.3), "mask_filter_value": d.maybe(-3.0)}


@generates("Attention", "QAttention", domain=MICROSOFT)
def self_attention(d):
    (batch, heads, _, size, _), (tokens, past, width) = _sizes(d), d.shape(3, 1)
    cache = d.maybe(d.tensor([2, batch, heads, past, size], F32), 0.4)
    keys, outputs = tokens + past * (cache is not None), d.int(1, 2) if cache is None else 2
    widths = [heads * size] * 2 + [heads * (d.pick(size, 6) if outputs == 1 and d.op == "Attention" else size)]
    shapes, bias = ([batch, tokens, width], [width, sum(widths)]), d.tensor([sum(widths)], F32)
    mask, attributes = _key_mask(d, batch, tokens, keys), {"qkv_hidden_sizes": widths, **_options(d, heads)}
    if d.op == "Attention":
        scores = d.maybe(d.tensor([d.vary(1, batch), d.vary(1, heads), tokens, keys], F32), 0.3)
        inputs = [*(d.tensor(shape, F32, -1, 1) for shape in shapes), bias, mask, cache, scores]
    else:
        dtype, each = d.pick(U8, I8), d.pick((), bias.shape)
        inputs = [d.bytes(shapes[0], U8), d.tensor(shapes[1], dtype, -63, 63), bias, F32(1 / 128)]
        inputs += [d.tensor(each, F32, 0.01, 0.02), mask, d.maybe(U8(120)), d.maybe(d.tensor(each, dtype)), cache]
    return d.case(inputs, outputs, tolerance=TOLERANCE, **attributes)


@generates("MultiHeadAttention", domain=MICROSOFT)
def multi_head(d):
    (batch, heads, _, size, dtype), (queries, new, past) = _sizes(d), d.shape(3, 1)
    form = d.pick("plain", "plain", "past", "by head")
    value_size, options = d.pick(size, 6) if form == "plain" else size, _options(d, heads)
    # The CPU provider's causal mask hides nothing from the last query.
    new = min(new, queries) if options["unidirectional"] and queries > 1 else new
    query, key, value = (
        d.tensor([batch, heads, *shape], dtype) for shape in [(queries, size), (new, size), (new, value_size)]
    )
    cache = [d.tensor([batch, heads, past, size], dtype) if form == "past" else None for _ in range(2)]
    keys = new + past * (form == "past")
    inputs = [_flat(query), *((key, value) if form == "by head" else map(_flat, (key, value)))]
    inputs += [d.maybe(d.tensor([heads * (2 * size + value_size)], dtype)), _key_mask(d, batch, queries, keys)]
    inputs += [d.maybe(d.tensor([d.vary(1, batch), d.vary(1, heads), queries, keys], dtype), 0.3), *cache]
    return d.case(inputs, 3 if form == "past" else d.pick(1, 3), tolerance=TOLERANCE, **options)


@generates("DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def decoder_masked(d):
    (searches, heads, _, size, _), form = _sizes(d), d.pick("cross", "self", "beams")
    beams, capacity, has_scores = d.int(1, 3) if form == "beams" else 1, d.size(1, 9), d.chance()
    batch, past = searches * beams, d.size(1, capacity) - 1
    query, *new = d.tensor([3, batch, 1, heads * size], F32)
    caches, keys = d.tensor([2, batch, heads, capacity, size], F32), capacity if form == "cross" else past + 1
    mask, bias = d.tensor([batch, keys], I32, 0, 1), d.maybe(d.tensor([3 * heads * size], F32))
    mask[:, 0] = 1
    if form == "cross":
        inputs = [query, *caches, d.maybe(mask), *[None] * 6, bias]
    else:
        # Rows that hold no token yet must not reach the result.
        caches[..., past:, :] = d.vary(0, np.nan)
        scores = d.maybe(d.tensor([d.vary(1, batch), heads, 1, keys], F32))
        search = [np.array([beams], I32), d.tensor([searches, beams, capacity], I32, 0, beams - 1)]
        inputs = [query, *new, d.maybe(mask), scores, *caches, np.array([past], I32)]
        inputs += [*(search if form == "beams" else [None, None]), bias]
    outputs = [True, *[form != "cross"] * 2, True] if has_scores else 1 if form == "cross" else 3
    flags = {"past_present_share_buffer": int(form != "cross"), "output_qk": int(has_scores)}
    return d.case(inputs, outputs, tolerance=TOLERANCE, **flags, **_options(d, heads))


def _tables(d, shape, dtype):
    angles = d.tensor(shape, F32, -3, 3)
    return [np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)]


@generates("GroupQueryAttention", domain=MICROSOFT)
def group_query(d):
    """Every entry fills its cache, as the rows beyond are unspecified. `test_ops_attention.py` has ragged batches."""
    (batch, heads, kv_heads, _, dtype), size = _sizes(d), d.pick(16, 32)
    tokens, past = d.vary((d.size(1), 0), (1, d.size(1)), (d.size(1), d.size(1)))
    qkv = [d.tensor([batch, tokens, count * size], dtype) for count in (heads, kv_heads, kv_heads)]
    inputs = d.pick(qkv, [np.concatenate(qkv, 2), None, None])
    inputs += [d.tensor([batch, kv_heads, past, size], dtype) for _ in range(2)]
    total, rotates = past + tokens, d.chance()
    inputs += [np.full(d.pick([batch], [batch, 1]), total - 1, I32), d.one(total, I32)]
    inputs += _tables(d, [16, d.pick(8, size // 2)], dtype) if rotates else [None, None]
    inputs += [d.maybe(d.tensor([batch, tokens], I64, 0, 9), 0.3 * rotates)]
    inputs += [d.maybe(d.tensor([d.vary(1, batch), d.vary(1, heads), tokens, total], dtype), 0.3)]
    return d.case(
        [*inputs, d.maybe(d.tensor([heads], dtype), 0.3)],
        3,
        tolerance=TOLERANCE,
        num_heads=heads,
        kv_num_heads=kv_heads,
        do_rotary=int(rotates),
        rotary_interleaved=d.flag(),
        scale=d.maybe(0.3),
        softcap=d.maybe(1.5, 0.3),
        smooth_softmax=d.maybe(1, 0.3),
        local_window_size=d.maybe(d.int(1, 4), 0.3),
    )


@generates("RotaryEmbedding")
@generates("RotaryEmbedding", domain=MICROSOFT)
def rotary(d):
    (batch, heads, _, size, dtype), tokens = _sizes(d), d.size()
    x, turned = d.tensor([batch, heads, tokens, size], dtype), d.maybe(d.pick(2, size))
    x, pairs, positions = d.pick(x, _flat(x)), (turned or size) // 2, d.tensor([batch, tokens], I64, 0, 9)
    if d.domain:
        inputs = [x, d.pick(positions, d.one(3, I64)), *_tables(d, [10, pairs], dtype)]
    else:
        inputs = d.pick(
            [x, *_tables(d, [10, pairs], dtype), positions], [x, *_tables(d, [batch, tokens, pairs], dtype)]
        )
    return d.case(inputs, interleaved=d.flag(), rotary_embedding_dim=turned, num_heads=d.maybe(heads, 0.8))


@generates("LinearAttention")
def linear_attention(d):
    (batch, heads, kv_heads, size, _), tokens = _sizes(d), d.size(1, 4)
    rule = d.pick("linear", "gated", "delta", "gated_delta")
    inputs = [
        d.tensor([batch, tokens, width], F32, -0.5, 0.5) for width in (heads * size, kv_heads * size, kv_heads * 3)
    ]
    inputs += [
        d.maybe(d.tensor([batch, kv_heads, size, 3], F32)),
        d.tensor([batch, tokens, kv_heads * d.pick(1, size)], F32, -1, 0) if "gated" in rule else None,
        d.tensor([batch, tokens, d.pick(1, kv_heads)], F32, 0, 1) if "delta" in rule else None,
    ]
    attributes = {"q_num_heads": heads, "kv_num_heads": kv_heads, "update_rule": rule, "scale": d.maybe(0.3)}
    return d.case(inputs, 2, tolerance=TOLERANCE, **attributes)
