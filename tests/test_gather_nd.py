"""GatherND, with which exported transformers read their attention masks."""

import numpy as np
import pytest

from harness import check_op, const, op_model, random, vulkan_session


@pytest.mark.parametrize("kind", [np.asarray, const])
@pytest.mark.parametrize(
    ("indices", "batch_dims"),
    [((1,), 0), ((3,), 0), ((7, 2), 0), ((2, 1, 9, 3), 0), ((3, 1), 1), ((3, 6, 2), 1), ((3, 4, 2, 1), 2)],
)
def test_it_agrees_with_the_cpu(indices, batch_dims, kind):
    check_op(
        "GatherND", [random(3, 4, 5), kind(random(*indices, dtype=np.int64, low=-3, high=3))], batch_dims=batch_dims
    )


def test_an_index_out_of_range_is_an_error():
    model, feeds = op_model("GatherND", [random(3, 4), np.int64([[0, 4]])])
    with pytest.raises(Exception, match="out of range"):
        vulkan_session(model).run(None, feeds)
