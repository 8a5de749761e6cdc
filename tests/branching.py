"""Models whose path depends on their data. Each function gives a model, a maker of random feeds, and a tolerance."""

import numpy as np

from harness import ints, parse, random

TOLERANCE = 1e-4


def numbers(count):
    return {f"c{index}": np.int64(index) for index in range(max(count, 3))}


def names(prefix, count):
    return ", ".join(f"{prefix}{index}" for index in range(count))


def normal(**shapes):
    return lambda generator: {name: generator.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def detector(classes=8):
    """Each class keeps no box, one or several."""
    nodes = [
        f"""s{c} = Gather(scores, c{c})  k{c} = Greater(s{c}, threshold)  n{c} = NonZero(k{c})
        i{c} = Squeeze(n{c}, first)  b{c} = Gather(boxes, i{c})  p{c} = Compress(s{c}, k{c})
        B{c} = Unsqueeze(b{c}, first)  P{c} = Unsqueeze(p{c}, both)
        m{c} = NonMaxSuppression(B{c}, P{c}, most, overlap, least)  j{c} = Gather<axis = 1>(m{c}, c2)
        g{c} = Gather(b{c}, j{c})  r{c} = Reshape(g{c}, rows)  y{c} = Slice(r{c}, first, end, first)"""
        for c in range(classes)
    ]
    model = parse(
        f"""(float[{classes}, 40] scores, float[40, 4] boxes) => (float[M, 4] y) {{
            {" ".join(nodes)}  y = Concat<axis = 0>({names("y", classes)}) }}""",
        threshold=np.float32(1.8),
        least=np.float32([1.9]),
        overlap=np.float32([0.5]),
        first=ints(0),
        both=ints(0, 1),
        most=ints(10),
        rows=ints(-1, 4),
        end=ints(2**63 - 1),
        **numbers(classes),
    )
    return model, normal(scores=(classes, 40), boxes=(40, 4)), TOLERANCE


def experts(count=6):
    """Each expert that has tokens adds its results to theirs."""
    nodes = [
        f"""chosen{e} = Equal(best, c{e})  found{e} = NonZero(chosen{e})  size{e} = Size(found{e})
        any{e} = Greater(size{e}, c0)
        y{e + 1} = If(any{e}) <
            then_branch = work () => (float[T, 16] sum{e}) {{
                at{e} = Transpose(found{e})  own{e} = GatherND(y0, at{e})  h{e} = MatMul(own{e}, w{e})
                sum{e} = ScatterND<reduction = "add">(y{e}, at{e}, h{e}) }},
            else_branch = rest () => (float[T, 16] same{e}) {{ same{e} = Identity(y{e}) }}>"""
        for e in range(count)
    ]
    model = parse(
        f"""(float[T, 16] y0, float[T, {count}] gates) => (float[T, 16] y{count}) {{
            best = ArgMax<axis = 1, keepdims = 0>(gates)  {" ".join(nodes)} }}""",
        **{f"w{e}": random(16, 16, seed=e) / 4 for e in range(count)},
        **numbers(count),
    )

    def feeds(generator):
        tokens = generator.integers(1, 2 * count)
        return normal(y0=(tokens, 16), gates=(tokens, count))(generator)

    return model, feeds, TOLERANCE


def _choices(count, taken, otherwise):
    """Ifs whose conditions one node computes together."""
    return "flags = Greater(gates, zero) " + " ".join(
        f"""f{i} = Gather(flags, c{i})
        y{i + 1} = If(f{i}) <then_branch = yes () => (float[?, ?] a{i}) {{ {taken(i)} }},
            else_branch = no () => (float[?, ?] b{i}) {{ {otherwise(i)} }}>"""
        for i in range(count)
    )


def chain(count=12):
    nodes = _choices(count, lambda i: f"a{i} = MatMul(y{i}, w)", lambda i: f"b{i} = MatMul(y{i}, v)")
    text = f"(float[3, 4] y0, float[{count}] gates) => (float[3, 4] y{count}) {{ {nodes} }}"
    w, v = (np.linalg.qr(random(4, 4, seed=seed))[0] for seed in range(2))
    model = parse(text, zero=np.float32(0), w=w, v=v, **numbers(count))
    return model, normal(y0=(3, 4), gates=count), TOLERANCE


def gathering(count=12):
    """The last node reads the results of all Ifs, and each is computed or else is of another kind."""
    kinds = ["Identity(nothing)", "Identity(small)", "Identity(large)", "Transpose(x)"]
    nodes = _choices(count, lambda i: f"a{i} = Sin(x)", lambda i: f"b{i} = {kinds[i % len(kinds)]}")
    parts = ", ".join(f"y{i + 1}" for i in range(count))
    model = parse(
        f"(float[4, 4] x, float[{count}] gates) => (float[M, 4] y) {{ {nodes}  y = Concat<axis = 0>({parts}) }}",
        zero=np.float32(0),
        nothing=random(0, 4),
        small=random(1, 4),
        large=random(9, 4),
        **numbers(count),
    )
    return model, normal(x=(4, 4), gates=count), TOLERANCE


def looping(count=8):
    """A loop's body is a chain of Ifs, and each condition follows from the last result."""
    nodes = [
        f"""t{i} = Gather(gates, c{i})  u{i} = Gather(t{i}, turn)  top{i} = ReduceMax<keepdims = 0>(y{i})
        v{i} = Sign(top{i})  f{i} = Greater(u{i}, v{i})
        y{i + 1} = If(f{i}) <then_branch = yes () => (float[4, 4] a{i}) {{ a{i} = Transpose(y{i}) }},
            else_branch = no () => (float[4, 4] b{i}) {{ b{i} = Sub(t{i}, y{i}) }}>"""
        for i in range(count)
    ]
    model = parse(
        f"""(float[4, 4] x, float[{count}, 4] gates) => (float[4, 4] y) {{
            y = Loop(c2, , x) <body = step (int64 turn, bool go, float[4, 4] y0) => (bool on, float[4, 4] y{count}) {{
                on = Identity(go)  {" ".join(nodes)} }}> }}""",
        **numbers(count),
    )
    return model, normal(x=(4, 4), gates=(count, 4)), TOLERANCE


MODELS = detector, experts, chain, gathering, looping
