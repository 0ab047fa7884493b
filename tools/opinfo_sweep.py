"""Runs samples of PyTorch's OpInfo database through the backend, and compares them with eager PyTorch.

    python tools/opinfo_sweep.py results.jsonl --samples 2 --seconds 600   # Run it again to go on.
    python tools/opinfo_sweep.py results.jsonl --report

Each sample is called again with other values, with ties, and with NaN and infinities. With `--dynamic`, it is
also called at other sizes.
"""

import argparse
import collections
import json
import math
import random
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tensorkiln._torch.backend import compile_graph

OPERATORS = {info.full_name: info for info in op_db}

# Their elements are whatever was in memory.
_UNSET = re.compile(r"(new_)?empty.*|resize.*")
# Which of several equal elements they point to is open.
_TIES_ARE_OPEN = re.compile(r"topk|kthvalue|mode|(nan|masked\.)?median")
# Where a NaN goes depends on the order of the steps.
_SPREADS_NAN = re.compile(r"fft\..*|i?stft")
# Their matrices must stay far from singular, so they are only scaled.
_FACTORISES = re.compile(
    r"linalg\.(?!cross|diagonal|multi_dot|vander|vecdot|vector_norm).*|lu.*|cholesky.*|triangular_solve|geqrf"
    r"|ormqr|logdet|pinverse|.*svd.*|pca.*|norm\.nuc"
)
# Faults of the trace itself, which every backend has: a bound on the size of `masked_select` that ignores
# broadcasting, and a check that is dropped.
_MISTRACED = re.compile(r"Runtime assertion failed for expression u0 <=|no error, .*quantile\(\) q values")
_TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-4, torch.float64: 1e-8}


def samples_of(name: str, dtype: Any, count: int, seed: int) -> tuple[list[tuple[int, Any]], int]:
    """Some numbered samples, and how many there are in all."""
    if dtype not in OPERATORS[name].supported_dtypes("cpu"):
        return [], 0
    samples = list(enumerate(OPERATORS[name].sample_inputs("cpu", dtype)))
    random.Random(f"{name} {seed}").shuffle(samples)
    return samples[:count], len(samples)


def _variants(
    name: str, tensors: Sequence[Any], dtype: Any, resizes: bool
) -> Iterator[tuple[str, list[Any]]]:
    """Only the tensors of the sample's own dtype change their values. The others are indices and masks."""

    def changed(change: Callable[[Any], Any]) -> list[Any]:
        copies = [_copy(x) for x in tensors]
        for x in copies:
            if x.dtype == dtype and x.layout == torch.strided and 0 not in x.stride():
                x.copy_(change(x.flatten()).view(x.shape))
        return copies

    def sprinkled(x: Any, values: Sequence[float]) -> Any:
        picks = torch.tensor(values, dtype=x.dtype)[torch.randint(len(values), x.shape)]
        return torch.where(torch.rand(x.shape) < min(0.3, 4 / max(x.numel(), 1)), picks, x)

    yield "as given", [_copy(x) for x in tensors]
    if _FACTORISES.fullmatch(name):
        yield "other values", changed(lambda x: x * 1.5)
    else:
        yield (
            "other values",
            changed(lambda x: x[torch.randperm(len(x))] * (0.75 if dtype.is_floating_point else 1)),
        )
        yield "ties", changed(lambda x: (x / 3).round())
        if dtype.is_floating_point and not _SPREADS_NAN.fullmatch(name):
            yield "NaN", changed(lambda x: sprinkled(x, [math.nan]))
            yield "infinities", changed(lambda x: sprinkled(x, [math.inf, -math.inf]))
    for growth in (1, 3) if resizes else ():
        yield f"sizes + {growth}", [_grown(x, growth, bool(_FACTORISES.fullmatch(name))) for x in tensors]


def _copy(x: Any) -> Any:
    """With the same strides and offset."""
    if x.layout != torch.strided:
        return x.clone()
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _grown(x: Any, growth: int, is_matrix: bool) -> Any:
    if x.layout != torch.strided:
        return x
    for axis, size in enumerate(x.shape):
        if size > 1:
            x = x.index_select(axis, torch.arange(size + growth) % size)
    if is_matrix and x.ndim > 1 and x.is_floating_point() and x.numel():
        return x + torch.eye(*x.shape[-2:], dtype=x.dtype) * x.abs().max()
    return x


def _difference(name: str, results: Any, expected: Any, dtype: Any) -> str | None:
    results, expected = pytree.tree_leaves(results), pytree.tree_leaves(expected)
    if len(results) != len(expected):
        return f"{len(results)} results, not {len(expected)}"
    for ours, theirs in list(zip(results, expected, strict=True))[
        : 1 if _TIES_ARE_OPEN.fullmatch(name) else None
    ]:
        tolerance = scale = 0.0
        if torch.is_tensor(theirs) and (theirs.is_floating_point() or theirs.is_complex()):
            tolerance = max(_TOLERANCES.get(own, 0) for own in (dtype, theirs.dtype.to_real()))
            tolerance *= 10 if _FACTORISES.fullmatch(name) else 1
            sizes = theirs.to_dense().to(torch.complex128).abs().nan_to_num(0, 0, 0)
            # A sum may cancel, so an element may be as far out as a typical one.
            scale = max(1.0, sizes.median().item()) if sizes.numel() else 1
        if torch.is_tensor(theirs) and _UNSET.fullmatch(name):
            ours, theirs = torch.zeros_like(ours), torch.zeros_like(theirs)
        try:
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        except (AssertionError, TypeError) as error:
            if torch.is_tensor(theirs) or ours != theirs:
                return " ".join(str(error).split())[:200]
    return None


def run_sample(
    name: str, sample: Any, dtype: Any, dynamic: bool = False, whole: bool = True
) -> tuple[str, str]:
    """Gives "compiled", "left" to PyTorch, "wrong", or "untraced" if the backend never saw it; and why."""
    info = OPERATORS[name]
    leaves, tree = pytree.tree_flatten(
        (sample.input, sample.args, sample.kwargs), lambda x: isinstance(x, torch.Size)
    )
    places = [index for index, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    graphs = []

    def operate(*tensors: Any) -> Any:
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = pytree.tree_unflatten([given.get(k, x) for k, x in enumerate(leaves)], tree)
        return info.op(first, *args, **kwargs)

    def backend(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return compile_graph(graph, inputs, options={"threads": 1, "cache": False})

    # As one call, so that Dynamo traces the operator, and not the test's own wrappers.
    traced = torch.compiler.allow_in_graph(operate) if whole else operate
    torch.compiler.reset()
    compiled = torch.compile(lambda *tensors: traced(*tensors), backend=backend, dynamic=dynamic)
    left = []
    torch.manual_seed(0)
    # oneDNN's kernels treat special values otherwise than PyTorch's own, and run only at some sizes.
    with (
        torch.no_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True),
    ):
        for variant, tensors in list(_variants(name, [leaves[k] for k in places], dtype, dynamic)):
            # PyTorch's `unique` puts NaNs, and slices that have one, in no fixed order. Its attention loses a
            # NaN where there are fewer keys than a vector has lanes.
            is_unordered = name == "unique" and (
                sample.kwargs["dim"] is not None or sample.kwargs["return_inverse"]
            )
            if (variant == "NaN" and is_unordered) or (
                variant in ("NaN", "infinities") and "attention" in name
            ):
                continue
            outcomes = []
            for function in (operate, compiled):
                with warnings.catch_warnings(record=True) as heard:
                    warnings.simplefilter("always")
                    torch.manual_seed(42)  # As the database's random operators do, out of the trace's sight.
                    try:
                        outcomes.append((function(*(copies := [_copy(x) for x in tensors])), copies))
                    except Exception as error:
                        outcomes.append(error)  # type: ignore[arg-type]
                if isinstance(outcomes[0], Exception) and (variant == "as given" or "sizes" in variant):
                    break
            if len(outcomes) == 1:
                if variant == "as given":
                    return "untraced", "eager PyTorch refuses it"
                continue
            left += [str(w.message) for w in heard if str(w.message).startswith("tensorkiln")]
            expected, result = outcomes
            if isinstance(expected, Exception):
                wrong = (
                    None
                    if isinstance(result, Exception)
                    else f"no error, where PyTorch has {expected!r:.150}"
                )
            else:
                wrong = (
                    f"{result!r:.300}"
                    if isinstance(result, Exception)
                    else _difference(name, result, expected, dtype)
                )
            if wrong and dtype.itemsize == 2 and isinstance(result, tuple) and isinstance(expected, tuple):
                # Some of PyTorch's kernels round each step, and so are less exact than ours.
                exact = operate(*(x.float() if x.dtype == dtype else _copy(x) for x in tensors))
                exact = pytree.tree_map_only(
                    torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, exact
                )
                wrong = _difference(name, result[0], exact, dtype) and wrong
            wrong = wrong or next((message for message in left if "a result" in message), None)
            if wrong and (not graphs or _MISTRACED.search(wrong)):
                return "untraced", wrong
            if wrong:
                return "wrong", f"{variant}: {wrong}"
    if not graphs and whole:
        return run_sample(name, sample, dtype, dynamic, whole=False)  # It needs a graph break.
    if not graphs:
        return "untraced", "Dynamo gives the backend no graph"
    return ("left", left[0].rpartition("the rest: ")[2]) if left else ("compiled", "")


def report(records: Sequence[dict[str, Any]]) -> None:
    for (dtype, dynamic), group in _grouped(records, lambda r: (r["dtype"], r["dynamic"])).items():
        drawn = collections.Counter(r["name"] for r in group)
        print(f"\n{dtype}{', dynamic' * dynamic}: {len(group)} samples of {len(drawn)} operators")
        for status, same in _grouped(group, lambda r: r["status"]).items():
            # Each sample stands for an equal share of its operator's.
            own, total = (sum(r["of"] / drawn[r["name"]] for r in part) for part in (same, group))
            print(
                f"  {status}: {len(same)}, {len(same) / len(group):.1%}; of the database, {own / total:.1%}"
            )
            for reason, alike in (
                _grouped(same, lambda r: r["reason"]).items() if status != "compiled" else ()
            ):
                examples = {r["name"]: f"{r['name']}#{r['index']}" for r in alike}
                print(f"    {' '.join(examples.values())}: {reason}")


def _grouped(records: Sequence[dict[str, Any]], key: Callable[[dict[str, Any]], Any]) -> dict[Any, list[Any]]:
    groups = collections.defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(sorted(groups.items()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path, help="a file that gets a line for each sample")
    parser.add_argument("--only", default=".*", help="a regular expression for the operators' names")
    parser.add_argument("--samples", type=int, default=2, help="how many of each operator's")
    parser.add_argument("--share", type=float, default=1, help="the share of the operators to try")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--again", nargs="+", default=[], help="statuses to try again, such as wrong")
    parser.add_argument("--report", action="store_true", help="only sum up the file")
    given = parser.parse_args()
    lines = given.results.read_text().splitlines() if given.results.exists() else []
    done = {(r["name"], r["index"], r["dtype"], r["dynamic"]): r for r in map(json.loads, lines)}
    torch.set_num_threads(1)
    end = time.monotonic() + given.seconds
    for name, dtype_name in (
        (name, dtype) for name in OPERATORS for dtype in given.dtypes if not given.report
    ):
        if (
            not re.fullmatch(given.only, name)
            or random.Random(f"{name} {dtype_name} {given.seed}").random() > given.share
        ):
            continue
        dtype = getattr(torch, dtype_name)
        samples, total = samples_of(name, dtype, given.samples, given.seed)
        for index, sample in samples:
            key = name, index, dtype_name, given.dynamic
            if key in done and done[key]["status"] not in given.again:
                continue
            if time.monotonic() > end:
                print(f"Stopped at {name}; run it again to go on.")
                return
            status, reason = run_sample(name, sample, dtype, given.dynamic)
            fields = "name", "index", "dtype", "dynamic", "of", "status", "reason"
            done[key] = dict(zip(fields, (*key, total, status, reason), strict=True))
            with given.results.open("a") as file:
                print(json.dumps(done[key]), file=file)
    report(list(done.values()))


if __name__ == "__main__":
    main()
