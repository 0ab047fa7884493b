"""What recipes are made of."""

import math
import random
from dataclasses import dataclass

import numpy as np

RECIPES = {}


def recipe(*names):
    return lambda function: RECIPES.update(dict.fromkeys(" ".join(names).split(), function))


@dataclass
class Data:
    """Quarters from `low` to `high`, or whole numbers for an integer type."""

    shape: tuple
    low: float = -3
    high: float = 3


class Choices(random.Random):
    """A source of choices, which knows what it is choosing for."""

    operator = ""
    version = 0
    is_float = True
    kind = "f"
    scale = 1
    """What sizes are multiplied by. The benchmark makes large uses with it."""

    def pick(self, *options):
        return self.choice(options)

    def maybe(self, value):
        return self.pick(value, None)

    def flag(self):
        return self.pick(0, 1, None)

    def shape(self, least=0, most=4, empty=True):
        sizes = [0] * empty + [1, 1, 2, 2, 3, 3, 4, 5, 9]
        shape = [self.choice(sizes) for _ in range(self.randint(least, most))]
        return tuple(size if size == 1 else size * self.scale for size in shape)

    def sizes(self, count, low, high):
        return [size * self.scale for size in self.each(count, low, high)]

    def axis(self, rank):
        return self.randrange(-rank if self.version >= 11 else 0, rank)

    def axes(self, rank):
        chosen = self.sample(range(rank), self.randint(min(1, rank), rank))
        return [axis - rank * self.pick(0, int(self.version >= 11)) for axis in chosen]

    def each(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def array(self, shape, low, high):
        if self.scale > 1:
            return np.random.default_rng(self.getrandbits(32)).integers(low, high + 1, shape)
        return np.reshape(np.array(self.each(math.prod(shape), low, high), np.int64), shape)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.pick(size, size, 1) for size in shape[self.randint(0, len(shape)) :])


def replaced(shape, axis, size):
    return tuple(size if k == axis % len(shape) else old for k, old in enumerate(shape))
