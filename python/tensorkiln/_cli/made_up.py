"""Values for the inputs that a command is not given."""

from collections.abc import Mapping

import numpy as np

from tensorkiln import _errors
from tensorkiln._cli.inputs import Port
from tensorkiln._cli.tensor_files import Array
from tensorkiln._cli.terminal import Report
from tensorkiln._core import TensorDesc


def _usual_size(desc: TensorDesc, axis: int) -> int:
    """One sample; an image large enough for any stack of strides; a sequence short enough for any table."""
    if axis == 0:
        size = 1
    elif len(desc.shape) == 4:
        size = 0 if "past" in desc.name.lower() else 224  # An empty cache suits a mask as long as the tokens.
    else:
        size = 16
    low, high = desc.ranges.get(str(desc.shape[axis]), (0, None))
    return max(low, size if high is None else min(size, high))


def _values(desc: TensorDesc, shape: list[int], random: np.random.Generator) -> tuple[Array, str]:
    dtype = desc.dtype.dtype
    if "mask" in desc.name.lower() or dtype.kind == "b":
        return np.ones(shape, dtype), "ones"
    if "int" in dtype.name:
        return np.zeros(shape, dtype), "zeros"  # The one index that every table has.
    return random.random(shape, np.float32).astype(dtype), "random values from 0 to 1"


def complete(given: Mapping[str, Array], ports: Mapping[str, Port], report: Report) -> dict[str, Array]:
    """Adds an array for each input that needs one, and says so. Named sizes follow the given inputs."""
    sizes: dict[int | str, int] = {}
    for name, array in given.items():
        sizes.update(zip(ports[name].desc.shape, array.shape, strict=False))
    arrays, made_up, random = dict(given), {}, np.random.default_rng(0)
    for name, (desc, has_shape, has_default, has_strings) in ports.items():
        if name in given or has_default:
            continue
        if not has_shape:
            raise _errors.ValueError(f"cannot make up input '{name}', which has no shape; give -i or --shape")
        shape = [
            size if isinstance(size, int) else sizes.setdefault(size, _usual_size(desc, axis))
            for axis, size in enumerate(desc.shape)
        ]
        try:
            arrays[name], content = (
                (np.full(shape, ""), "empty") if has_strings else _values(desc, shape, random)
            )
        except (MemoryError, ValueError) as error:
            raise _errors.MemoryError(f"cannot make up input '{name}' of shape {shape}: {error}") from error
        dtype = "string" if has_strings else str(desc.dtype)
        report.say(f"made up input '{name}': {dtype}{shape}, {content}")
        made_up[name] = {"dtype": dtype, "shape": shape, "content": content}
    report.fields["made_up"] = made_up
    return arrays
