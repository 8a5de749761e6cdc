"""Every operator on seeded attributes, types and edge values, against the CPU provider.

`--long` runs many more cases, and `--seed` picks others.
"""

from pathlib import Path

import pytest

from sweep.compare import check, draw_trial
from sweep.draw import GENERATORS, MICROSOFT, supported

QUICK, LONG = 1, 60
OPERATORS = [pytest.param(*key, id=".".join(filter(None, key))) for key in sorted(GENERATORS)]
# These take sequences, are unknown to ONNX Runtime, or have references of their own.
TESTED_ELSEWHERE = {
    "test_experts.py": (MICROSOFT, "MoE QMoE"),
    "test_ops_newest.py": ("", "Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack"),
    "test_ops_sequences.py": (
        "",
        "ConcatFromSequence Optional SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
        "SequenceInsert SequenceLength SplitToSequence",
    ),
    "test_ops_state.py": (
        MICROSOFT,
        "CausalConvWithState GatedAdd GatedDeltaNet GatedRMSNorm LinearAttention LinearAttentionGate MRotaryEmbedding",
    ),
}

# NumPy warns of the infinities and NaNs that generators make on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_every_operator_has_a_generator():
    elsewhere = set()
    for file, (domain, names) in TESTED_ELSEWHERE.items():
        assert all(name in Path(__file__).with_name(file).read_text() for name in names.split()), file
        elsewhere |= {(domain, name) for name in names.split()}
    assert set(GENERATORS) | elsewhere == set(supported())


@pytest.mark.parametrize(("domain", "op"), OPERATORS)
@pytest.mark.parametrize("count", [QUICK, pytest.param(LONG, marks=pytest.mark.long)])
def test_agrees_with_the_cpu(domain, op, count, pytestconfig):
    for index in range(count):
        check(draw_trial(domain, op, [pytestconfig.getoption("--seed"), index]))
