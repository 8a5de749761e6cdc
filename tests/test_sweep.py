"""Every operator on seeded attributes, types and edge values, against the CPU provider.

`--long` runs many more cases, and `--seed` picks others.
"""

import pytest

from sweep.compare import check, draw_trial
from sweep.draw import GENERATORS, supported

QUICK, LONG = 1, 60
OPERATORS = [pytest.param(*key, id=".".join(filter(None, key))) for key in sorted(GENERATORS)]
# The sweep runs one node on tensors, through ONNX Runtime.
TESTED_ELSEWHERE = {
    "test_ops_newest.py": "Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack",
    "test_ops_sequences.py": "ConcatFromSequence Optional SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength SplitToSequence",
}

# NumPy warns of the infinities and NaNs that generators make on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_every_operator_has_a_generator():
    assert set(GENERATORS) | {("", name) for names in TESTED_ELSEWHERE.values() for name in names.split()} == set(
        supported()
    )


@pytest.mark.parametrize(("domain", "op"), OPERATORS)
@pytest.mark.parametrize("count", [QUICK, pytest.param(LONG, marks=pytest.mark.long)])
def test_agrees_with_the_cpu(domain, op, count, pytestconfig):
    for index in range(count):
        check(draw_trial(domain, op, [pytestconfig.getoption("--seed"), index]))
