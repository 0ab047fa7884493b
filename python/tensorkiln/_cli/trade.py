"""`tensorkiln bench --precision`: what a lower precision gains and loses."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

import tensorkiln as tk
from tensorkiln import _core
from tensorkiln._cli.model import Model
from tensorkiln._cli.tensor_files import Array, as_array
from tensorkiln._cli.terminal import Report, duration_text, size_text


def error_of(ours: Array, exact: Array) -> tuple[float, str]:
    """With the name of its measure. NaNs and infinities that match do not count."""
    if ours.shape != exact.shape:
        return math.inf, f"its shape is {list(ours.shape)}, not {list(exact.shape)}"
    unequal = (ours != exact) & ~((ours != ours) & (exact != exact))
    if exact.dtype.kind == "b" or "int" in exact.dtype.name:
        return np.count_nonzero(unequal) / max(exact.size, 1), "share of elements that differ"
    ours, exact = (x.astype(complex if x.dtype.kind == "c" else float) for x in (ours, exact))
    distance = float(np.linalg.norm(ours[unequal] - exact[unequal]))
    size = float(np.linalg.norm(exact[np.isfinite(exact)]))
    if distance and not (size and math.isfinite(distance)):
        return math.inf, "relative L2"
    return distance and distance / size, "relative L2"


def _own_precision(model: Model) -> str:
    """The type of most of the file's floats."""
    sizes = Counter[str](float32=0)
    for desc, size in model.file.weights():
        sizes[str(desc.dtype)] += size * ("float" in str(desc.dtype))
    return sizes.most_common(1)[0][0]


def _weight_bytes(program: tk.Program) -> int:
    """A program that waited for its inputs has its weights in a variant."""
    plan = _core._report(program)
    variants = [kept["report"] for kept in plan["variants"]["kept"]] if plan["variants"] else []
    return int(max(each["weight_bytes"] for each in (plan, *variants)))


def show(
    model: Model,
    programs: Sequence[tk.Program],
    seconds: Sequence[float],
    arrays: Mapping[str, Array],
    report: Report,
) -> None:
    """Each sequence has the lower precision's, and then the file's own."""
    lower, exact = ({name: as_array(x) for name, x in it.run(arrays).items()} for it in programs)
    errors = {name: error_of(lower[name], exact[name]) for name in exact if exact[name].dtype.kind != "U"}
    own, sizes = _own_precision(model), [_weight_bytes(program) for program in programs]
    share = f"{sizes[0] / sizes[1]:.2f} of the size" if sizes[1] else ""
    rows = [
        ["", str(model.precision), own, ""],
        ["median", *map(duration_text, seconds), f"{seconds[1] / seconds[0]:.2f}x the speed"],
        ["weights", *map(size_text, sizes), share],
        *([f"error of {name}", f"{error:.2g}", "0", measure] for name, (error, measure) in errors.items()),
    ]
    report.table(rows, "<>><")
    if report.fields["made_up"]:
        report.say("the errors are on made-up inputs; give real ones with -i")
    report.fields.update(
        precision=model.precision,
        weight_bytes=sizes[0],
        errors={name: error for name, (error, _) in errors.items()},
        baseline={"precision": own, "median": seconds[1], "weight_bytes": sizes[1]},
    )
