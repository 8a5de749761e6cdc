"""Operators that resample images, and those for signals."""

import numpy as np

from .draw import F32, I8, I32, I64, U8, code, generates, i64, is_float

TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]


def _rounds_alike(actual, expected):
    """The CPU provider's filters have other rounding errors, which tip a few halves the other way."""
    errors = np.abs(actual[0].astype(I64) - expected[0])
    assert errors.max(initial=0) <= 2
    assert np.count_nonzero(errors) <= 3 + errors.size // 10


@generates("Resize", "Upsample")
def resize(d):
    rank, changed = d.pick((4, [2, 3]), (4, [2, 3]), (4, [1, 2]), (2, [0, 1]), (3, [2]), (3, [0, 1, 2]), (5, [2, 3, 4]))
    shape = [d.size(1, 30 if rank < 5 else 5) if axis in changed else d.size(0, 2) for axis in range(rank)]
    dtype = d.pick(F32, F32, U8, I8, I32, d.dtype())
    x = d.tensor(shape, dtype) if is_float(dtype) else d.tensor(shape, dtype, -999, 999)
    mode = d.pick(None, "nearest", "linear", "linear", "cubic" if d.opset >= 11 and dtype != I8 else None)
    factors = [1, 2, 2, 3, 1.5, 1.1, 2.3, *[0.5, 0.7, 1 / 3] * (d.op == "Resize")]
    scales = np.array([d.vary(*factors) if axis in changed else 1 for axis in range(rank)], F32)
    if d.opset < 11:
        return d.case([x, scales], mode=mode, scales=scales.tolist())
    newer = {11: "tf_half_pixel_for_nn", 13: None, 18: None}.get(d.opset, "half_pixel_symmetric")
    transform = d.pick(*TRANSFORMS, "half_pixel", "asymmetric", newer)
    sizes = i64([d.size(1, 40 if rank < 5 else 7) if axis in changed else size for axis, size in enumerate(shape)])
    by_sizes, axes = d.chance(), d.maybe(changed[::-1]) if d.opset >= 18 else None
    # The CPU provider does not crop an axis whose scale is 1.
    is_cropped = np.where(by_sizes, sizes, (scales * shape).astype(I64)) != shape
    region = np.where(is_cropped, [d.tensor([rank], F32, -0.2, 0.4), d.tensor([rank], F32, 0.6, 1.2)], [[0], [1]])
    named, empty = axes or slice(None), np.zeros(0, F32) if d.opset < 13 else None
    region = region[:, d.pick(named, slice(None))].astype(F32).ravel() if transform == "tf_crop_and_resize" else empty
    # With antialiasing, it turns negative bytes into 0.
    antialias = d.maybe(1, 0.3) if mode in ("linear", "cubic") and dtype != I8 else None
    keeps_aspect = axes and by_sizes and transform != "tf_crop_and_resize"
    return d.case(
        [x, region, empty, sizes[named]] if by_sizes else [x, region, scales[named]],
        tolerance=5e-5,
        accepts=_rounds_alike if not is_float(dtype) and (antialias or mode == "cubic") else None,
        mode=mode,
        axes=axes,
        antialias=antialias,
        coordinate_transformation_mode=transform,
        nearest_mode=d.pick(None, "round_prefer_ceil", "floor", "floor", "ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" or antialias else None,
        extrapolation_value=d.maybe(7.0),
        keep_aspect_ratio_policy=d.pick(None, "not_larger", "not_smaller") if keeps_aspect else None,
    )


@generates("GridSample")
def grid_sample(d):
    rank = d.pick(2, 2, 3) if d.opset >= 20 else 2
    x = d.tensor([d.size(0, 2), d.size(0, 3), *d.shape(rank, 1)], d.pick(F32, d.dtype()))
    grid = d.tensor([len(x), *d.shape(rank), rank], x.dtype if is_float(x.dtype) else F32, -1.5, 1.5)
    modes = ["linear", "cubic"] if d.opset >= 20 else ["bilinear", "bicubic"]
    return d.case(
        [x, d.mixed(grid, [-1, 1, 0, 0.5, -0.5, 3, -4.25])],
        tolerance=5e-5,
        mode=d.pick(None, "nearest", *modes),
        padding_mode=d.pick(None, "zeros", "border", "reflection"),
        align_corners=d.flag(),
    )


@generates("AffineGrid")
def affine_grid(d):
    rank = d.int(2, 3)
    size = d.shape(2 + rank, 1)
    theta, aligns = d.tensor([size[0], rank, rank + 1], d.dtype()), d.flag()
    # In float16, the CPU provider divides by 0 to align the corners of a single element.
    return d.case([theta, i64(size)], align_corners=0 if theta.dtype == np.float16 and 1 in size[2:] else aligns)


@generates("MaxRoiPool", "RoiAlign")
def regions(d):
    x, count = d.tensor([d.size(1, 2), d.size(1, 3), *d.shape(2, 1, 9)], d.dtype()), d.size()
    boxes = d.mixed(d.tensor([count, 4], x.dtype, -2, 11), [0, 1, 2.5, 4, 8])
    images, bins, scale = d.tensor([count], I64, 0, len(x) - 1), d.ints(2, 1, 3), d.pick(None, 0.5, 2.0)
    if d.op == "MaxRoiPool":
        return d.case([x, np.column_stack([images.astype(x.dtype), boxes])], pooled_shape=bins, spatial_scale=scale)
    return d.case(
        [x, boxes, images],
        tolerance=5e-5,
        output_height=bins[0],
        output_width=d.maybe(bins[1]),
        spatial_scale=scale,
        sampling_ratio=d.pick(None, 0, 1, 2),
        mode=d.pick(None, "avg", "max"),
        coordinate_transformation_mode=d.pick(None, "half_pixel", "output_half_pixel"),
    )


@generates("BlackmanWindow", "HammingWindow", "HannWindow")
def window(d):
    return d.case([d.one(d.size(0, 20), d.dtype())], periodic=d.flag(), output_datatype=d.maybe(code(F32)))


@generates("DFT")
def dft(d):
    x = d.tensor([*d.shape(d.int(2, 3), 1, 9), d.int(1, 2)], F32)
    axis = d.maybe(d.pick(1, -2, x.ndim - 2, 0))
    length, flags = d.size(1, 12), {"inverse": d.flag(), "onesided": d.flag()}
    if all(flags.values()):
        # For any other length, the CPU provider mirrors the wrong frequencies.
        length = 2 * x.shape[(1 if d.opset < 20 else -2) if axis is None else axis] - d.vary(1, 2)
    # One bin alone would give a signal of no length, which is refused.
    needs_length = all(flags.values()) and length <= 1
    inputs = [x, d.maybe(d.one(length, d.dtype(1)), 1 if needs_length else 0.5), None if axis is None else I64(axis)]
    return d.case(inputs, tolerance=1e-4, axis=axis, **flags)


@generates("STFT")
def stft(d):
    x, length = d.tensor([d.size(1, 2), d.size(12, 40), *d.pick([], [1], [2])], F32), d.size(1, 12)
    inputs = [x, d.one(d.size(1), I64), d.maybe(d.tensor([length], F32), 0.7), d.maybe(d.one(length, I64), 0.7)]
    return d.case(inputs, tolerance=1e-4, onesided=d.flag())


@generates("MelWeightMatrix")
def mel_weight_matrix(d):
    counts = [d.size(1, 20), d.vary(16, 33, 64, 400), d.vary(8000, 16000, 22050)]
    edges = [d.vary(0, 20, 300), d.vary(2000, 3800, counts[2] / 2)]
    return d.case([*map(np.dtype(d.dtype()).type, counts), *map(F32, edges)], output_datatype=d.maybe(code(np.float64)))
