"""Operators that read images at positions given by data."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from harness import assert_close, check, check_op, const, op_model, parse, random, vulkan_session

# Among them a point, one that is inside out, and ones that reach beyond the image.
BOXES = np.float32([[1, 2, 20.3, 17], [5, 5, 5, 5], [-9, -4.2, 8, 40], [30, 20, 70, 60], [9, 9, 3, 4]])


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, corners):
    inputs = [random(2, 3, 7, 10), random(2, 9, 11, 2)]
    check_op("GridSample", inputs, mode=mode, padding_mode=padding, align_corners=corners)


def test_grid_sample_in_a_volume():
    check_op("GridSample", [random(2, 3, 4, 1, 6), random(2, 3, 5, 4, 3)], padding_mode="reflection")


def test_far_positions_read_nothing():
    grid = np.float32([[[[1e30, 0], [0, -3e9], [np.inf, 0], [0, np.nan]]]])
    model, feeds = op_model("GridSample", [np.full((1, 1, 2, 2), np.inf, np.float32), grid])
    assert not vulkan_session(model).run(None, feeds)[0].any()


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    check_op("AffineGrid", [random(2, 2, 3), np.array([2, 3, 5, 8])], align_corners=corners)
    check_op("AffineGrid", [random(2, 3, 4), const([2, 1, 3, 2, 7])], align_corners=corners)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align(transform, mode, samples):
    check_op(
        "RoiAlign",
        [random(2, 4, 13, 17), BOXES[:4], np.array([1, 0, 0, 1])],
        coordinate_transformation_mode=transform,
        mode=mode,
        sampling_ratio=samples,
        output_height=3,
        output_width=2,
        spatial_scale=0.5,
    )


def test_roi_align_follows_its_boxes():
    model = parse(
        """(float[2, 4, 13, 17] x, float[R, 4] boxes, int64[R] images) => (float[R, 4, 2, 2] y) {
            y = RoiAlign<output_height = 2, output_width = 2>(x, boxes, images) }""",
        opset=10,
    )
    chosen = [BOXES[1:2], BOXES, BOXES[:0], BOXES / 3]
    feeds = [{"x": random(2, 4, 13, 17), "boxes": boxes, "images": np.arange(len(boxes)) % 2} for boxes in chosen]
    session = check(model, *feeds)
    with pytest.raises(Exception, match="batch index is out of range"):
        session.run(None, {**feeds[0], "images": np.array([2])})
    with pytest.raises(Exception, match="bins of over"):
        session.run(None, {**feeds[0], "boxes": np.float32([[0, 0, 1e9, 1e9]])})


def test_max_roi_pool():
    boxes = np.hstack([np.float32([[1], [0], [0], [1], [1]]), BOXES])
    check_op("MaxRoiPool", [random(2, 4, 13, 17), boxes], pooled_shape=[3, 2], spatial_scale=0.5)


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3)])
def test_deform_conv(groups, offset_groups):
    taps = offset_groups * 6
    inputs = [random(2, 6, 7, 6), const(random(4, 6 // groups, 3, 2)), 2 * random(2, 2 * taps, 4, 5), const(random(4))]
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    inputs.append(random(2, taps, 4, 5))
    model, feeds = op_model("DeformConv", inputs, group=groups, offset_group=offset_groups, **attributes)
    assert_close(vulkan_session(model).run(None, feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0])
