"""Random graphs give the reference's results, with every optimisation and with none.

`TENSORKILN_TEST_SEEDS=FIRST:COUNT` runs other seeds. A failure prints its graph.
"""

import os

import numpy as np
import pytest
from host_cpu import target_for
from random_graph_builder import Builder, assert_matches, describe
from random_graphs import random_graph

import tensorkiln as tk

FIRST, COUNT = map(int, os.environ.get("TENSORKILN_TEST_SEEDS", "0:150").split(":"))


def check(seed, device, pipelines, has_ranges=False):
    builder, outputs = random_graph(seed)
    model = builder.model(outputs)
    print(describe(model))
    named = {size.dim_param for x in model.graph.input for size in x.type.tensor_type.shape.dim}
    limited = named & builder.bindings[0].keys() if has_ranges else ()
    dims = {name: (0, max(sizes[name] for sizes in builder.bindings)) for name in limited}
    for disable in pipelines:
        program = tk.compile(model, device=device, disable=disable, dims=dims)
        for trial, sizes in enumerate(builder.bindings):
            print(f"seed {seed}, disable={disable}, trial {trial} with {sizes}")
            results = program.run({value.name: value.trials[trial] for value in builder.inputs})
            for value in outputs:
                assert_matches(results[value.name].to("cpu").numpy(), value, trial)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_graph_agrees_with_the_reference(seed, monkeypatch):
    monkeypatch.setenv("TENSORKILN_TARGET", target_for(seed))
    check(seed, "cpu", [[], ["all"]], has_ranges=seed % 3 == 0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "seed", range(FIRST, FIRST + (COUNT if "TENSORKILN_TEST_SEEDS" in os.environ else 10))
)
def test_a_random_graph_agrees_with_the_reference_on_a_device(seed, accelerator):
    check(seed, accelerator, [[]])


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        ("Neg", lambda y: y + 0),  # Loses the sign of a zero.
        ("Neg", lambda y: np.nextafter(y, np.float32(9))),
        ("Tanh", np.nan_to_num),
        ("Tanh", lambda y: y * np.float32(1.0001)),
    ],
)
def test_the_comparison_notices_small_faults(op, fault):
    builder = Builder(np.random.default_rng(0), [{}])
    value = builder.node(op, builder.constant([0, 1, np.nan], np.float32))
    assert_matches(value.trials[0], value, 0)
    with pytest.raises(AssertionError):
        assert_matches(fault(value.trials[0]), value, 0)
