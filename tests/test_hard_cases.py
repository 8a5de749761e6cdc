"""Kinds of model that have gone wrong on other GPU back ends."""

import numpy as np
import pytest

from hard_cases import CASES
from harness import assert_close, cpu_session, vulkan_session
from real_models import widened


@pytest.mark.parametrize("fusion", ["1", "0"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_f32_arithmetic(name, fusion):
    model, feeds = CASES[name]()
    session, reference = vulkan_session(model, {"fusion": fusion}), cpu_session(widened(model))
    for feed in feeds:
        wide = {key: array.astype(np.float32) if array.dtype == np.float16 else array for key, array in feed.items()}
        for actual, expected in zip(session.run(None, feed), reference.run(None, wide), strict=True):
            assert_close(actual, expected.astype(np.float16) if actual.dtype == np.float16 else expected)
