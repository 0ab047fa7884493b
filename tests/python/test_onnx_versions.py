"""Each version of each operator in ONNX's default domain, against ONNX Runtime and `onnx.reference`.

TENSORKILN_SWEEP=N tries every version in every dtype, N times.
"""

import os
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_recipes import RECIPES, Choices
from onnx_recipes.uses import SCHEMAS, Use, dtypes_of, is_float, model_of

import tensorkiln as tk

SEEDS = int(os.environ.get("TENSORKILN_SWEEP", "0"))
REFUSED_ATTRIBUTES = {"pool_strings", "value_string", "value_strings"}


@pytest.mark.parametrize("operator", sorted(SCHEMAS))
def test_every_port_and_attribute_is_known(operator):
    for schema in SCHEMAS[operator]:
        inputs, outputs = (
            [f"{side}{i}" for i in range(len(getattr(schema, side)))] for side in ("inputs", "outputs")
        )
        attributes = dict.fromkeys(set(schema.attributes) - REFUSED_ATTRIBUTES, 1)
        ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in inputs]
        node = helper.make_node(operator, inputs, outputs, **attributes)
        try:
            tk.compile(model_of(schema, node, ports))
        except tk.Error as error:
            assert "unsupported operator" not in str(error)
            assert "expected at most" not in str(error)


def agrees(actual, expected):
    if actual.shape != expected.shape:
        return False
    expected = expected.astype(actual.dtype)
    if not is_float(actual.dtype):
        return np.array_equal(actual, expected)
    tolerance = {"float16": 4e-3, "bfloat16": 3e-2}.get(actual.dtype.name, 1e-4)
    return np.allclose(actual.astype(complex), expected.astype(complex), tolerance, tolerance, equal_nan=True)


def output_dtypes(use):
    inferred = onnx.shape_inference.infer_shapes(use.model(use.values))
    codes = [port.type.tensor_type.elem_type for port in inferred.graph.output]
    return [helper.tensor_dtype_to_np_dtype(code) if code else None for code in codes]


def uses_of(operator):
    r = Choices(operator)
    for schema in SCHEMAS[operator]:
        if schema.deprecated and schema is SCHEMAS[operator][-1]:
            continue
        dtypes = dtypes_of(schema, schema.inputs[0])
        if operator in ("Resize", "Upsample"):  # The only peer that takes complex numbers drops a part.
            dtypes = [dtype for dtype in dtypes if dtype.kind != "c"]
        for dtype in dtypes if SEEDS else [r.choice(dtypes)]:
            for seed in range(max(SEEDS, 1)):
                yield Use(schema, dtype, seed)


@pytest.mark.parametrize("operator", sorted(RECIPES))
def test_results_agree_with_a_peer(operator):
    faults, compared = [], 0
    for use in uses_of(operator):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                actual = use.ours()
            except tk.Error as error:
                faults.append(f"{use}\nis refused: {error}")
                continue
            if any(
                wanted not in (None, got.dtype)
                for got, wanted in zip(actual, output_dtypes(use), strict=True)
            ):
                faults.append(f"{use}\ngives the dtypes {[result.dtype for result in actual]}")
            answers = []
            for answer in use.theirs():
                answers.append(answer)
                if len(answer) >= len(actual) and all(map(agrees, actual, answer)):
                    break
            else:
                faults += [f"{use}\ngives {actual}\nexpected {answers[0]}"] if answers else []
            compared += bool(answers)
    assert not faults, f"{len(faults)} faults; the shortest: {min(faults, key=len)}"
    assert compared > 0
