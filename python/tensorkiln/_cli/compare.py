"""`tensorkiln run --compare`: checking the outputs, and finding the node at which a difference starts."""

import bisect
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorkiln._cli.model import Model
from tensorkiln._cli.reference import Reference
from tensorkiln._cli.tensor_files import Array, as_array
from tensorkiln._cli.terminal import Report
from tensorkiln._errors import Error

_LEAST_SCALE = 1e-3
"""ONNX Runtime's sigmoid and tanh are accurate to about 1e-7, however small the result."""


class Difference(NamedTuple):
    agrees: bool
    error: float
    detail: str


class _Value(NamedTuple):
    name: str
    node: str
    type: str
    needed_until: int


def difference(ours: Array, theirs: Array, tolerance: float) -> Difference:
    """By the worst element. docs/command-line.md defines its error."""
    if ours.shape != theirs.shape or not (
        ours.dtype == theirs.dtype or ours.dtype.kind == theirs.dtype.kind == "U"
    ):
        detail = f"{ours.dtype}{list(ours.shape)} against {theirs.dtype}{list(theirs.shape)}"
        return Difference(False, math.inf, detail)
    a, b = ours.reshape(-1), theirs.reshape(-1)
    unequal = (a != b) & ~((a != a) & (b != b))
    if not unequal.any():
        return Difference(True, 0.0, "equal")
    errors = np.where(unequal, math.inf, 0)
    if a.dtype.kind in "fc":
        wide = np.promote_types(a.dtype, np.float64)
        sizes = np.abs(b.astype(wide))
        usual = sizes[np.isfinite(b) & (b != 0)]
        scale = max(float(np.median(usual)) if usual.size else 0, _LEAST_SCALE)
        at = unequal & np.isfinite(a) & np.isfinite(b)
        errors[at] = np.abs(a[at].astype(wide) - b[at]) / (sizes[at] + scale)
    worst = int(errors.argmax())
    error = float(errors[worst])
    if error <= tolerance:
        return Difference(True, error, f"relative error {error:.1e}")
    index = [int(i) for i in np.unravel_index(worst, ours.shape)]
    count = np.count_nonzero(errors > tolerance)
    return Difference(
        False, error, f"{count} of {a.size} elements; at {index}, {a[worst]!s} against {b[worst]!s}"
    )


def _usual_tolerance(model: Model) -> float:
    """ONNX Runtime keeps float32 between some nodes whose results the model rounds to 16 bits."""
    descs = [desc for desc, _ in model.file.weights()] + [port.desc for port in model.inputs.values()]
    return 0.05 if any(str(desc.dtype).endswith("float16") for desc in descs) else 0.001


class Comparison:
    def __init__(self, model: Model, reference: Path, tolerance: float | None) -> None:
        self._model = model
        self._reference = Reference(reference)
        self._tolerance = _usual_tolerance(model) if tolerance is None else tolerance
        self.files = self._reference.files

    def check(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array], report: Report) -> None:
        expected = self._reference.outputs(inputs, list(outputs))
        found = {name: difference(outputs[name], expected[name], self._tolerance) for name in outputs}
        agrees = all(result.agrees for result in found.values())
        fields: dict[str, object] = {
            "onnxruntime": self._reference.version,
            "tolerance": self._tolerance,
            "agrees": agrees,
            "outputs": {name: result._asdict() for name, result in found.items()},
            "first_difference": None,
        }
        report.fields["comparison"] = fields
        report.say(f"against ONNX Runtime {self._reference.version}, with tolerance {self._tolerance:g}:")
        rows = [[f"  {name}", "agrees" if it.agrees else "DIFFERS", it.detail] for name, it in found.items()]
        report.table(rows, "<<<")
        if agrees:
            return
        report.failure = "the outputs differ from ONNX Runtime's"
        try:
            first = self._first_difference(inputs)
        except Error as error:
            report.failure += f", but looking at each node failed: {error}"
            return
        if first:
            value, result = first
            report.say(f"first at node '{value.node}' ({value.type}), in '{value.name}': {result.detail}")
            report.failure += f", first at node '{value.node}' ({value.type})"
            fields["first_difference"] = {
                "node": value.node,
                "type": value.type,
                "value": value.name,
                "error": result.error,
                "detail": result.detail,
            }

    def _first_difference(self, inputs: Mapping[str, Array]) -> tuple[_Value, Difference] | None:
        expected = self._reference.every_value(inputs)
        values = [_Value(*value) for value in self._model.file.values()]

        def first_among(chosen: Sequence[_Value]) -> tuple[_Value, Difference] | None:
            chosen = [value for value in chosen if value.name in expected]
            ours = self._model.compile([value.name for value in chosen]).run(inputs) if chosen else {}
            for value in chosen:
                result = difference(as_array(ours[value.name]), expected[value.name], self._tolerance)
                if not result.agrees:
                    return value, result
            return None

        def first_when_cut_at(last: int) -> tuple[_Value, Difference] | None:
            return first_among([value for value in values[: last + 1] if value.needed_until > last])

        if first := first_among(values):
            return first
        # Storing every value kept the nodes from fusing, and so hid the difference. A graph that is cut short
        # fuses as the whole does, up to the cut.
        cut = bisect.bisect_left(range(len(values)), True, key=lambda last: bool(first_when_cut_at(last)))
        return first_when_cut_at(cut) if cut < len(values) else None
