"""What `Program.profile` returns."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class KernelProfile:
    """What one kernel did in one run. The figures are totals over its calls."""

    name: str
    """`kernel 3`, as `Program.explain` has it, or the name of a precompiled operator."""
    nodes: list[str]
    """The graph's nodes that it computes."""
    calls: int
    """More than one in the body of a loop."""
    seconds: float
    flops: int
    """The arithmetic that it did, where a multiply-add is two. It is 0 for a precompiled operator."""
    integer_ops: int
    """The part of that which 8-bit dot instructions did."""
    bytes: int
    """The memory that it read and wrote, with each element counted once in each call."""
    spans: list[tuple[float, float]] = field(repr=False)
    """When each of its first thousand calls began and ended, in seconds from the start of the run."""

    @property
    def precision(self) -> str:
        """`int8` if dot instructions did most of its arithmetic, `int8+float` if some, and else `float`."""
        return (
            "float" if not self.integer_ops else "int8" if 2 * self.integer_ops > self.flops else "int8+float"
        )
