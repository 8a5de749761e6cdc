"""Operators with subgraphs."""

import numpy as np
from onnx.parser import parse_graph

from .draw import F32, I64, generates


@generates("If")
def branch(d):
    value = "Constant<value = float[2] {1, 2}>()"
    taken = parse_graph(f"taken () => (float[] a) {{ a = {value} }}")
    otherwise = parse_graph(f"otherwise () => (float[] b) {{ c = {value}  b = Concat<axis = 0>(c, c) }}")
    condition = np.full(d.pick((), (1,), (1, 1)), d.vary(True, False))
    return d.case([condition], then_branch=taken, else_branch=otherwise)


@generates("Loop")
def loop(d):
    trips, condition = d.one(d.vary(0, 1, 4, -1, 9), I64), d.one(d.vary(True, True, False), np.bool_)
    trips, condition = d.pick((trips, condition), (trips, None), (None, condition), (None, None))
    counter, flag = ("[1]" if x is not None and x.ndim else "" for x in (trips, condition))
    again = d.pick("Less(count, limit)", *["Identity(going)"] * (trips is not None))
    body = parse_graph(f"""body (int64{counter} i, bool{flag} going, float[N] x)
        => (bool[] again, float[M] next, float[] count, bool[] seen) {{
        limit = Constant<value = float {{2}}>()  count = Cast<to = 1>(i)  again = {again}  seen = Not(going)
        next = {d.pick("Add(x, count)", "Concat<axis = 0>(x, x)")}
    }}""")
    return d.case([trips, condition, d.tensor(d.shape(1), F32)], 3, body=body)


@generates("Scan")
def scan(d):
    body = parse_graph("""body (float[C] sum, float[C] a, float[C] b) => (float[C] next, float[C] term) {
        term = Mul(a, b)  next = Add(sum, term)
    }""")
    (batch, steps, width), directions = d.shape(3, 1), d.maybe(d.ints(2, 0, 1))
    if d.opset < 9:
        inputs = [None, d.tensor([batch, width]), *d.tensor([2, batch, steps, width])]
        return d.case(inputs, 2, body=body, num_scan_inputs=2, directions=directions)
    axes = d.maybe(d.ints(2, -2, 1))
    return d.case(
        [d.tensor([width]), *(np.moveaxis(d.tensor([steps, width]), 0, axis) for axis in axes or [0, 0])],
        2,
        body=body,
        num_scan_inputs=2,
        scan_input_axes=axes,
        scan_input_directions=directions,
        scan_output_axes=d.maybe([d.axis(2)]),
        scan_output_directions=d.maybe([d.int(0, 1)]),
    )
