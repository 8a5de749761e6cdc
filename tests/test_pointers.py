"""The tagged pointers that ONNX Runtime and its callers hold."""

import numpy as np
import pytest

from harness import parse, vulkan_session
from plugin_support import affine, affine_model, device_id, to_gpu, to_host, whole_numbers

LENGTH = 1024


def run_between(session, source, target, length):
    binding = session.io_binding()
    binding.bind_input("x", "gpu", device_id(), np.float32, [length], source)
    binding.bind_output("y", "gpu", device_id(), np.float32, [length], target)
    session.run_with_iobinding(binding)


@pytest.mark.parametrize(("source", "target"), [(64, 512), (1, 515), (512, 0), (0, 0), (0, 64), (67, 3)])
def test_a_pointer_may_be_moved_within_its_allocation(source, target, route):
    """The last three overlap, and reverse their elements so that writing in place would show."""
    text = "(float[N] x) => (float[N] y) { y = Gather(x, order) }"
    session = vulkan_session(parse(text, order=np.arange(301)[::-1]), route)
    expected = whole_numbers(LENGTH)
    value = to_gpu(expected)
    run_between(session, value.data_ptr() + 4 * source, value.data_ptr() + 4 * target, 301)
    expected[target : target + 301] = expected[source : source + 301][::-1].copy()
    np.testing.assert_array_equal(to_host(value), expected)


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("fault", ["freed", "foreign", "out of range"])
def test_a_bad_pointer_is_an_error(fault, side):
    session, x = vulkan_session(affine_model()), whole_numbers(LENGTH)
    freed = to_gpu(x).data_ptr()
    source, target = to_gpu(x), to_gpu(x)
    bad = {"freed": freed, "foreign": x.ctypes.data, "out of range": target.data_ptr() + 256}[fault]
    pointers = (bad, target.data_ptr()) if side == "input" else (source.data_ptr(), bad)
    with pytest.raises(RuntimeError, match=f"{side} .*{fault}"):
        run_between(session, *pointers, LENGTH)
    np.testing.assert_array_equal(to_host(target), x)

    run_between(session, source.data_ptr(), target.data_ptr(), LENGTH)
    np.testing.assert_array_equal(to_host(target), affine(x))


def test_a_bound_output_of_the_wrong_shape_is_an_error():
    source, target = to_gpu(whole_numbers(8)), to_gpu(whole_numbers(4))
    session = vulkan_session(affine_model())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", source)
    binding.bind_ortvalue_output("y", target)
    with pytest.raises(RuntimeError, match=r"(?i)shape"):
        session.run_with_iobinding(binding)
