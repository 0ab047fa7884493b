"""Seeded nests of branches and loops over vectors and sequences whose sizes change, against ONNX Runtime.

`TENSORKILN_CONTROL_SEEDS=first:end` runs other seeds.
"""

import itertools
import os
import random

import numpy as np
import pytest
from onnxruntime_oracle import checker

CONSTANTS = {"zero": [0], "one": [1], "flat": [-1], "cap": [12], "prime": [31], "two": 2, "three": 3}
TYPES = {"vector": "int64[]", "sequence": "seq(int64[])"}


class Block:
    """Writes one graph. No sequence is ever empty, and all arithmetic is exact."""

    def __init__(self, rng, names, values, depth):
        self.rng, self.names, self.depth = rng, names, depth
        self.values = {kind: list(known) for kind, known in values.items()}
        self.lines = []

    def name(self):
        return f"v{next(self.names)}"

    def node(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def pick(self, kind):
        return self.rng.choice(self.values[kind][-3:] if self.rng.random() < 0.6 else self.values[kind])

    def number(self, modulus):
        source = self.rng.choice(
            [
                f"ReduceSum<keepdims = 0>({self.pick('vector')})",
                f"Size({self.pick('vector')})",
                f"SequenceLength({self.pick('sequence')})",
            ]
        )
        return self.node(f"Mod({self.node(source)}, {modulus})")

    def condition(self):
        return self.node(f"Cast<to = 9>({self.number(self.rng.choice(['two', 'three']))})")

    def position(self, sequence):
        return self.number(self.node(f"SequenceLength({sequence})"))

    def vector(self):
        x, y, s, node = self.pick("vector"), self.pick("vector"), self.pick("sequence"), self.node
        return self.rng.choice(
            [
                lambda: node(f"Slice({node(f'Concat<axis = 0>({x}, {y})')}, zero, cap)"),
                lambda: node(f"Slice({x}, one, cap)"),
                lambda: node(f"Mod({node(f'Add({x}, {node(total_of(y))})')}, prime)"),
                lambda: node(f"Mod({node(f'Mul({x}, {x})')}, prime)"),
                lambda: node(total_of(x)),
                lambda: node(f"Compress<axis = 0>({x}, {node(f'Greater({x}, cap)')})"),
                lambda: node(f"SequenceAt({s}, {self.position(s)})"),
                lambda: node(f"Slice({node(f'ConcatFromSequence<axis = 0>({s})')}, zero, cap)"),
            ]
        )()

    def sequence(self):
        x, s, node = self.pick("vector"), self.pick("sequence"), self.node
        return self.rng.choice(
            [
                lambda: node(f"SequenceInsert({s}, {x})"),
                lambda: node(f"SequenceInsert({s}, {node(total_of(x))})"),
                lambda: node(f"SequenceConstruct({node(total_of(x))})"),
                lambda: node(f"SequenceInsert({s}, {x}, {self.position(s)})"),
                lambda: node(f"SequenceErase({node(f'SequenceInsert({s}, {x})')}, {self.position(s)})"),
            ]
        )()

    def fill(self, kinds):
        """Adds some nodes, and declares a result of each kind."""
        for _ in range(self.rng.randint(1, 4)):
            if self.depth < 3 and self.rng.random() < 0.7 / (self.depth + 1):
                self.rng.choice([self.branch, self.loop])(
                    self.rng.choices(list(TYPES), k=self.rng.randint(1, 3))
                )
            else:
                kind = self.rng.choice(["vector", "vector", "sequence"])
                self.values[kind].append(getattr(self, kind)())
        return [f"{TYPES[kind]} {self.node(f'Identity({self.pick(kind)})')}" for kind in kinds]

    def inner(self):
        return Block(self.rng, self.names, self.values, self.depth + 1)

    def text(self, inputs, outputs):
        return (
            f"{self.name()} ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {'  '.join(self.lines)} }}\n"
        )

    def results(self, kinds):
        names = [self.name() for _ in kinds]
        for kind, name in zip(kinds, names, strict=True):
            self.values[kind].append(name)
        return names

    def branch(self, kinds):
        condition = self.condition()
        yes, no = (side.text([], side.fill(kinds)) for side in [self.inner(), self.inner()])
        self.lines.append(
            f"{', '.join(self.results(kinds))} = If({condition}) <then_branch = {yes}, else_branch = {no}>"
        )

    def loop(self, kinds):
        count = self.node(f"Add({self.number('three')}, {self.number('two')})")
        starts = self.condition() if self.rng.random() < 0.4 else '""'
        first, body, i, go = [self.pick(kind) for kind in kinds], self.inner(), self.name(), self.name()
        body.values["vector"].append(body.node(f"Unsqueeze({i}, zero)"))
        states = [f"{TYPES[kind]} {name}" for kind, name in zip(kinds, body.results(kinds), strict=True)]
        outputs = body.fill(kinds)
        more = body.node(f"Identity({go})") if starts == '""' else body.condition()
        slices = f"int64[1] {body.node(total_of(body.pick('vector')))}"
        text = body.text([f"int64 {i}", f"bool {go}", *states], [f"bool {more}", *outputs, slices])
        names = ", ".join([*self.results(kinds), stack := self.name()])
        self.lines.append(f"{names} = Loop({count}, {starts}, {', '.join(first)}) <body = {text}>")
        self.values["vector"].append(self.node(f"Reshape({stack}, flat)"))


def total_of(x):
    return f"ReduceSum({x}, zero)"


@pytest.mark.parametrize("seed", range(*map(int, os.getenv("TENSORKILN_CONTROL_SEEDS", "0:12").split(":"))))
def test_random_control_flow(seed):
    top = Block(random.Random(seed), itertools.count(), {"vector": ["x", "y"], "sequence": []}, 0)
    top.values["sequence"].append(top.node("SequenceConstruct(y)"))
    top.loop(["sequence", "vector"])
    outputs = top.fill(["vector"] * 3)
    outputs.append(f"int64[] {top.node('ConcatFromSequence<axis = 0>(' + top.pick('sequence') + ')')}")
    check = checker(top.text(["int64[n] x", "int64[3] y"], outputs), **CONSTANTS)
    rng = np.random.default_rng(seed)
    for size in [4, 0, 1, 9, 5, 2]:
        check(x=rng.integers(0, 31, size), y=rng.integers(0, 31, 3))
