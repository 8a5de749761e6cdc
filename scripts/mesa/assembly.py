"""Finds a shader's inner loop in the assembly of Mesa's AMD or Intel compiler, and counts its instructions by kind."""

import re
from collections import Counter

# The first pattern that matches a line gives its kind. Each has AMD's names, and then Intel's.
KINDS = {
    "spill": r"scratch_|buffer_(load|store)|send.*(OWORD block \w+, bti 253|\bss\b)",
    "matrix": r"v_wmma|dpas",
    "dot": r"v_dot|dp4a",
    "packed": r"v_pk_(fma|mul|add)_f16|(mad|mul)\S*\s+\S+HF\b",
    "multiply": r"v_(dual_)?(fma|mac|mad|mul)\w*_(f32|f16|mix)|v_fma_mix|(mad|mul)\S*\s+\S+F\b",
    "shared": r"ds_|send.*(slm|Surface = 254)",
    "memory": r"global_|flat_|s_(buffer_)?load|send",
    "wait": r"s_wait|s_delay|s_nop|s_clause|s_barrier|sync",
    "other": r"",
}

LABEL = re.compile(r"(BB\d+|LABEL\d+):")
JUMP = re.compile(r"s_c?branch\w*\s+(BB\d+)|while\S*\s+JIP:\s*(LABEL\d+)")
PREDICATE = re.compile(r"^\([^)]*\)\s*")


def instructions(assembly: str) -> list[str]:
    """With labels. Intel's messages go on over an indented line, which is joined to its first."""
    lines = re.sub(r"\n {8,}", " ", assembly).splitlines()
    return [PREDICATE.sub("", line.strip()) for line in lines if line.strip()]


def mix(lines: list[str]) -> Counter[str]:
    kinds = (next(kind for kind in KINDS if re.match(KINDS[kind], line)) for line in lines if not LABEL.match(line))
    return Counter(kinds)


def inner_loop(assembly: str) -> Counter[str]:
    """The shortest loop that has a quarter of the multiplications, or else the whole shader."""
    lines, labels = instructions(assembly), dict[str, int]()
    whole, loops = mix(lines), []
    for at, line in enumerate(lines):
        if label := LABEL.match(line):
            labels[label[1]] = at
        elif (jump := JUMP.match(line)) and (target := jump[1] or jump[2]) in labels:
            loops.append(mix(lines[labels[target] : at + 1]))
    kind = "matrix" if whole["matrix"] else max("multiply", "packed", "dot", key=whole.__getitem__)
    return min((loop for loop in loops if 4 * loop[kind] >= whole[kind]), key=Counter.total, default=whole)
