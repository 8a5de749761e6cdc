"""A decoder whose cache is updated in place needs no new recording as its mask grows."""

import numpy as np
import pytest

from harness import assert_close, cpu_session, parse, random, vulkan_session
from plugin_support import counting

CAPACITY = 300


def decoder(extra="", outputs=""):
    cache = "float[B, 1, P, 8]"
    text = f"""(float[B, S, 32] qkv, int64[B, T] mask, {cache} k, {cache} v)
        => (float[] y, float[] k2, float[] v2{outputs}) {{
        sums = ReduceSum<keepdims = 0>(mask, axis)  less = Sub(sums, one)  last = Cast<to = 6>(less)
        shape = Shape(mask)  length = Gather(shape, one)  total = Cast<to = 6>(length)  {extra}
        y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(qkv, "", "", k, v, last, total)
    }}"""
    return parse(text, axis=np.array([1]), one=np.array(1))


def feed(length, rows=CAPACITY, tokens=1):
    mask = np.ones((2, length), np.int64)
    mask[1, -1] = tokens > 1
    caches = {name: random(2, 1, rows, 8, seed=seed) for seed, name in enumerate("kv")}
    return {"qkv": random(2, tokens, 32, seed=length), "mask": mask, **caches}


def test_steps_share_a_recording_for_each_power_of_two():
    session, reference = vulkan_session(decoder()), cpu_session(decoder())
    with counting() as rise:
        for length in [3, 4, 5, 100, 256, 257, 299, 300]:
            assert_close(session.run(None, feed(length))[0], reference.run(None, feed(length))[0])
    assert rise["recordings"] == 2


def test_a_cache_without_room_grows_by_just_the_new_rows():
    session = vulkan_session(decoder())
    assert [session.run(None, feed(length, length - 1))[1].shape[2] for length in (5, 6)] == [5, 6]


@pytest.mark.parametrize("extra", ["n = Identity(length)", "n = Size(mask)", "n = ReduceMin<keepdims = 0>(mask)"])
def test_a_mask_that_anything_else_reads_is_left_alone(extra):
    model, given = decoder(extra, ", int64 n"), feed(7) | {"mask": np.ones((2, 7), np.int64)}
    assert vulkan_session(model).run(["n"], given) == cpu_session(model).run(["n"], given)


def test_a_mask_that_is_shorter_than_the_tokens_is_still_an_error():
    with pytest.raises(Exception, match="total_sequence_length is 3, but it has 5 new tokens"):
        vulkan_session(decoder()).run(None, feed(3, tokens=5))
