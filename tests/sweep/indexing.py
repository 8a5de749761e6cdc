"""Operators that read, write or choose by index."""

import numpy as np

from .draw import F32, I32, I64, generates, i64


def _indices(d, shape, size, dtype=I64):
    return d.tensor(shape, dtype, -size, max(size - 1, 0))


def _tuples(d, outer, sizes):
    return np.stack([_indices(d, outer, size) for size in sizes], -1) if len(sizes) else np.zeros([*outer, 0], I64)


@generates("Gather")
def gather(d):
    x = d.edges(d.shape(d.int(1, 3)), d.dtype())
    axis = d.maybe(d.axis(x.ndim), 0.8)
    return d.case([x, _indices(d, d.shape(d.int(0, 2)), x.shape[axis or 0], d.dtype(1))], axis=axis)


def _along_axis(d, x):
    axis = d.maybe(d.axis(x.ndim), 0.8)
    shape = [min(size, d.size()) for size in x.shape]
    shape[axis or 0] = d.size()
    return _indices(d, shape, x.shape[axis or 0], d.dtype(1)), axis


@generates("GatherElements")
def gather_elements(d):
    x = d.edges(d.shape(d.int(1, 3)), d.dtype())
    indices, axis = _along_axis(d, x)
    return d.case([x, indices], axis=axis)


@generates("GatherND")
def gather_nd(d):
    x = d.edges(d.shape(d.int(1, 4)), d.dtype())
    batch = d.int(0, x.ndim - 1) * (d.opset >= 12)
    indices = _tuples(d, [*x.shape[:batch], *d.shape(d.int(0, 2))], x.shape[batch : d.int(batch, x.ndim)])
    return d.case([x[:1] if batch and d.chance(0.3) else x, indices], batch_dims=batch)


def _reduction(d):
    return d.pick(None, "none", "add", "mul", *["max", "min"] * (d.opset >= 18))


@generates("Scatter", "ScatterElements")
def scatter_elements(d):
    x = d.tensor(d.shape(d.int(1, 3)), d.dtype())
    indices, axis = _along_axis(d, x)
    return d.case([x, indices, d.tensor(indices.shape, x.dtype)], axis=axis, reduction=_reduction(d))


@generates("ScatterND")
def scatter_nd(d):
    x = d.tensor(d.shape(d.int(1, 3)), d.dtype())
    outer, depth = d.shape(d.int(0, 2), high=3), d.int(0, x.ndim)
    updates = d.tensor([*outer, *x.shape[depth:]], x.dtype)
    return d.case([x, _tuples(d, outer, x.shape[:depth]), updates], reduction=_reduction(d))


@generates("TensorScatter")
def tensor_scatter(d):
    cache, mode = d.edges(d.shape(d.int(3, 4)), d.dtype()), d.pick(None, "linear", "circular")
    axis, shape = d.pick(None, 1, -1, -2), list(cache.shape)
    room = shape[axis or -2]
    shape[axis or -2] = length = min(room, d.size())
    starts = d.tensor(shape[:1], I64, 0, 20 if mode == "circular" else room - length)
    return d.case([cache, d.edges(shape, cache.dtype), d.maybe(starts, 0.8)], axis=axis, mode=mode)


@generates("OneHot")
def one_hot(d):
    index, depth, value = d.pick((I64, I64, I64), (F32, I64, I64), (I64, I64, F32), (I32, F32, F32), (F32, F32, F32))
    indices = d.tensor(d.shape(), I64, -7, 7).astype(index)
    return d.case([indices, d.one(d.size(1), depth), d.tensor([2], value)], axis=d.maybe(d.axis(indices.ndim + 1)))


@generates("ReverseSequence")
def reverse_sequence(d):
    x, batch = d.edges(d.shape(d.int(2, 4)), d.dtype()), d.int(0, 1)
    return d.case([x, d.tensor([x.shape[batch]], I64, 0, x.shape[1 - batch])], batch_axis=batch, time_axis=1 - batch)


@generates("Compress")
def compress(d):
    x = d.edges(d.shape(), d.dtype())
    return d.case([x, d.tensor(d.shape(d.pick(1, 1, 1, 0, 2), high=8), np.bool_)], axis=d.maybe(d.axis(x.ndim)))


@generates("NonZero")
def non_zero(d):
    return d.case([d.mixed(d.edges(d.shape(), d.dtype()), [0])])


@generates("TopK")
def top_k(d):
    shape, dtype = d.shape(d.int(1, 3), high=9), d.dtype()
    x, axis = d.ties(shape, dtype) if d.chance() else d.edges(shape, dtype, nan=False), d.axis(len(shape))
    count = min(shape[axis], d.size())
    return d.case([x, i64([count])], 2, axis=axis, k=count, largest=d.flag(), sorted=d.maybe(1))


@generates("Unique")
def unique(d):
    rank = d.int(0, 3)
    axis = d.maybe(d.axis(rank)) if rank else None
    # Empty slices abort the CPU provider.
    x = d.ties(d.shape(rank, int(axis is not None), 4), d.dtype())
    return d.case([x], [True, d.chance(), d.chance(), d.chance()], axis=axis, sorted=d.flag())


@generates("NonMaxSuppression")
def suppression(d):
    batch, classes, count = d.size(0, 2), d.size(0, 3), d.size(0, 20)
    # Whole coordinates give empty boxes, equal ones, and overlaps that are exactly the threshold.
    boxes = d.tensor([batch, count, 4], I64, d.pick(0, -1), 4).astype(F32)
    scores = d.ties([batch, classes, count]) if d.chance() else d.tensor([batch, classes, count])
    settings = [(d.vary(0, -1, 3, 50, 2**63 - 1), I64), (d.vary(0, 0.25, 0.5, 1), F32), (d.vary(0, -1, 0.5), F32)]
    return d.case([boxes, scores, *(d.maybe(d.one(*one), 0.85) for one in settings)], center_point_box=d.flag())


@generates("TfIdfVectorizer")
def tf_idf(d):
    pools = [np.unique(d.form.integers(0, 3, (d.int(0, 4), length)), axis=0) for length in (1, 2, 3)]
    count, shortest = sum(map(len, pools)), d.int(1, 3)
    return d.case(
        [d.tensor(d.shape(d.int(0, 2), high=12), d.pick(I32, I64), 0, 3)],
        pool_int64s=[int(token) for pool in pools for token in pool.ravel()],
        ngram_counts=[0, pools[0].size, pools[0].size + pools[1].size],
        ngram_indexes=d.form.permutation(count + d.int(0, 2))[:count].tolist(),
        weights=d.maybe(d.form.random(count).tolist()),
        min_gram_length=shortest,
        max_gram_length=d.int(shortest, 3),
        max_skip_count=d.int(0, 3),
        mode=d.pick("TF", "IDF", "TFIDF"),
    )
