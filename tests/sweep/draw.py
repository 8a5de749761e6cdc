"""What generators are written with. A generator takes a `Draw` and returns a `Case`:

@generates("Softmax")
def softmax(d):
    x = d.tensor(d.shape(rank=d.int(1, 4)), d.dtype())
    return d.case([x], axis=d.maybe(d.axis(x.ndim)))
"""

import dataclasses
import functools
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

MICROSOFT = "com.microsoft"
F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
I8, U8, I32, I64, I4, U4 = np.int8, np.uint8, np.int32, np.int64, ml_dtypes.int4, ml_dtypes.uint4
# A schema's names for the types that vonnx has.
DTYPES = {
    f"tensor({name})": helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name.upper()))
    for name in ["float", "float16", "bfloat16", "double", "bool"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
}
GENERATORS = {}


def generates(*names, domain=""):
    def register(generator):
        GENERATORS.update({(domain, name): generator for name in names})
        return generator

    return register


@functools.cache
def supported():
    """The oldest opset of each operator, from the tables that are generated from the definitions."""
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    found = {}
    for domain, table in re.findall(r"^## `(ai\.onnx|com\.microsoft)`$([^#]*)", page, re.MULTILINE):
        for name, since in re.findall(r"^\| (?!Operator )(\w+) \| (?:from opset (\d+))?", table, re.MULTILINE):
            found[domain.removeprefix("ai.onnx"), name] = int(since or 1)
    return found


@functools.cache
def _schemas():
    found = {}
    for schema in get_all_operator_schema():
        found.setdefault((schema.domain, schema.name), {})[schema.since_version] = schema
    return found


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclasses.dataclass
class Case:
    domain: str
    op: str
    opset: int
    inputs: list
    attributes: dict
    # Whether each output is asked for.
    outputs: list
    tolerance: float | None = None
    # For an operator that the CPU provider lacks: gives the outputs, given a function that runs other operators.
    reference: Callable | None = None
    # Says whether the outputs are right, given the CPU's, where they need not be equal.
    accepts: Callable | None = None
    # The inputs that must be constants all or none.
    alike: tuple = ()


class Draw:
    """Two streams of choices. `variant` changes only sizes and data, so its cases can share a session."""

    def __init__(self, domain, op, seed, variant=0):
        key = [zlib.crc32(f"{domain}.{op}".encode()), *seed]
        self.form, self.data = np.random.default_rng(key), np.random.default_rng([*key, variant + 1])
        self.domain, self.op = domain, op
        versions = _schemas()[domain, op]
        # ONNX Runtime loads no older opset than 7.
        oldest = 1 if domain else max(7, supported()[domain, op])
        opsets = {max(version, oldest) for version in versions}
        opsets = sorted(opset for opset in opsets if not versions[max(v for v in versions if v <= opset)].deprecated)
        self.opset = self.pick(*opsets, opsets[-1]) if opsets else min(versions)
        self.schema = versions[max(version for version in versions if version <= self.opset)]

    def pick(self, *options):
        return options[self.form.integers(len(options))]

    def chance(self, share=0.5):
        return bool(self.form.random() < share)

    def maybe(self, value, share=0.5):
        return value if self.chance(share) else None

    def int(self, low, high):
        return int(self.form.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return self.pick(None, 0, 1, 1)

    def axis(self, rank):
        return self.int(-rank, rank - 1) if rank else 0

    def axes(self, rank, least=0, repeats=False):
        """Distinct unless it `repeats`, in any order, and some counted from the end."""
        chosen = [int(axis) for axis in self.form.permutation(rank)[: self.int(min(least, rank), rank)]]
        chosen += chosen[:1] * (repeats and self.chance(0.3))
        return [axis - rank * self.chance(0.4) for axis in chosen]

    def vary(self, *options):
        """Like `pick`, but differs between variants."""
        return options[self.data.integers(len(options))]

    def size(self, low=0, high=6):
        """Seldom 0."""
        return 0 if low == 0 and self.data.random() < 0.05 else int(self.data.integers(max(low, 1), high + 1))

    def shape(self, rank=None, low=0, high=5):
        return [self.size(low, high) for _ in range(self.int(0, 4) if rank is None else rank)]

    def broadcast(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.vary(size, size, 1) for size in shape[self.pick(0, self.int(0, len(shape))) :]]

    def dtype(self, input=0, without=()):
        """One that the schema allows for an input, or for the constraint of this name."""
        name = input if isinstance(input, str) else self.schema.inputs[input].typeStr
        allowed = {one.type_param_str: one.allowed_type_strs for one in self.schema.type_constraints}.get(name, [name])
        dtypes = [dtype for name, dtype in DTYPES.items() if name in allowed and dtype not in without]
        return self.pick(*dtypes, *[np.dtype(F32)] * (len(dtypes) // 2 + 1) * (F32 in dtypes))

    def tensor(self, shape, dtype=F32, low=None, high=None):
        """Normal floats, or small integers, unless `low` and `high` bound them. Both are included."""
        if dtype == np.bool_:
            return np.asarray(self.data.random(shape) < 0.5)
        if is_float(dtype):
            values = self.data.standard_normal(shape) if low is None else self.data.uniform(low, high, shape)
            return np.asarray(values).astype(dtype)
        info = ml_dtypes.iinfo(dtype)
        low, high = (-9, 9) if low is None else (low, high)
        return np.asarray(self.data.integers(max(low, info.min), min(high, info.max) + 1, shape)).astype(dtype)

    def bytes(self, shape, dtype):
        return self.tensor(shape, dtype, -(1 << 31), 1 << 31)

    def ties(self, shape, dtype=F32):
        return self.tensor(shape, I64, -2 * (np.dtype(dtype).kind != "u"), 2).astype(dtype)

    def mixed(self, x, values, share=0.3):
        """`x` with some of its elements replaced by `values`."""
        others = np.array(values, x.dtype)[self.data.integers(len(values), size=x.shape)]
        return np.where(self.data.random(x.shape) < share, others, x).astype(x.dtype)

    def spiked(self, shape, dtype):
        """A tensor in which, now and then, a few floats are not finite. They must spread just as on the CPU."""
        x = self.tensor(shape, dtype)
        return self.mixed(x, [self.vary(np.inf, np.nan)], 0.03) if is_float(dtype) and self.chance(0.2) else x

    def edges(self, shape, dtype, nan=True):
        """A tensor with its type's extremes among ordinary values, but no subnormals."""
        x = self.tensor(shape, dtype)
        if dtype == np.bool_:
            return x
        if not is_float(dtype):
            info = ml_dtypes.iinfo(dtype)
            return self.mixed(x, [info.min, info.min + 1, info.max - 1, info.max, info.max // 2 + 1, 0, 1])
        sizes = [0.0, 1e-3, 0.5, 1, 1.5, 2, 2.5, 7, 20, 200, 6e4 if dtype == F16 else 1e18, np.inf]
        return self.mixed(x, [*sizes, *np.negative(sizes), *[np.nan] * nan], 0.5)

    def one(self, value, dtype):
        """A scalar, or a vector of one element."""
        return np.full(self.pick((), (), (1,)), value, dtype)

    def case(self, inputs, outputs=1, tolerance=None, reference=None, accepts=None, **attributes):
        """Leaves out attributes that are `None` or not in this opset, and inputs that are not in it."""
        inputs = [None if x is None else np.asarray(x) for x in inputs[: self.schema.max_input]]
        while inputs and inputs[-1] is None:
            inputs.pop()
        known = {name: value for name, value in attributes.items() if name in self.schema.attributes}
        known = {name: value for name, value in known.items() if value is not None and not _is_empty(value)}
        asked = ([True] * outputs if isinstance(outputs, int) else outputs)[: self.schema.max_output]
        return Case(self.domain, self.op, self.opset, inputs, known, asked, tolerance, reference, accepts)


def _is_empty(value):
    return isinstance(value, list) and not value


def i64(values):
    return None if values is None else np.array(values, I64)
