"""Each version of each operator in ONNX's default domain, against ONNX Runtime and `onnx.reference`.

TENSORKILN_SWEEP=N tries every version in every dtype, N times.
"""

import collections
import os
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_recipes import RECIPES, Choices, Data
from onnxruntime_oracle import session_of

import tensorkiln as tk

OLDEST_OPSET = 6
SEEDS = int(os.environ.get("TENSORKILN_SWEEP", "0"))
ON_STRINGS = {"ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
REFUSED_ATTRIBUTES = {"pool_strings", "value_string", "value_strings"}


def schemas_by_operator():
    found = collections.defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if schema.domain == "" and schema.name not in ON_STRINGS:
            if schema.since_version <= OLDEST_OPSET:
                found[schema.name].clear()
            found[schema.name].append(schema)
    return found


SCHEMAS = schemas_by_operator()


def opset_of(schema):
    return max(schema.since_version, OLDEST_OPSET)


def model_of(schema, node, inputs, constants=()):
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], "g", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset_of(schema))])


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


def dtypes_of(schema, port):
    constraints = {
        constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints
    }
    names = [
        text[7:-1] for text in constraints.get(port.type_str, [port.type_str]) if text.startswith("tensor(")
    ]
    codes = [getattr(onnx.TensorProto, name.upper()) for name in sorted(names) if name != "string"]
    return [helper.tensor_dtype_to_np_dtype(code) for code in codes]


def is_float(dtype):
    return "float" in dtype.name or dtype.kind == "c"


def as_array(r, value, dtype):
    if not isinstance(value, Data):
        return np.asarray(value).astype(dtype)
    if dtype.kind == "b":
        return r.array(value.shape, 0, 1).astype(dtype)
    steps = 4 if is_float(dtype) else 1
    low = max(value.low, 0) if dtype.name.startswith("uint") else value.low
    array = r.array(value.shape, int(low * steps), int(value.high * steps)) / steps
    if dtype.kind == "c":
        array = array + 1j * r.array(value.shape, -1, 1)
    return np.asarray(array if is_float(dtype) else array.astype(np.int64)).astype(dtype)


class Use:
    """One node and its inputs' values. The first input has the given dtype."""

    def __init__(self, schema, dtype, seed):
        self.schema = schema
        self.r = r = Choices(f"{schema.name} {schema.since_version} {dtype} {seed}")
        r.operator, r.version, r.is_float, r.kind = schema.name, opset_of(schema), is_float(dtype), dtype.kind
        leading, named = RECIPES[schema.name](r)
        ports = list(schema.inputs)
        if ports[-1].option == onnx.defs.OpSchema.FormalParameterOption.Variadic:
            ports += ports[-1:] * (len(leading) - len(ports))
        types = {ports[0].type_str: dtype}
        self.values, self.parameters, names = {}, set(), []
        for i, port in enumerate(ports):
            value = leading[i] if i < len(leading) else named.get(port.name)
            names.append("" if value is None else f"x{i}")
            if value is not None:
                allowed = dtypes_of(schema, port)
                usual = [t for t in allowed if t.name in ("int32", "int64", "float32", "float64")]
                if isinstance(value, Data):
                    usual = [t for t in allowed if t == dtype] or usual
                self.values[f"x{i}"] = as_array(
                    r, value, types.setdefault(port.type_str, r.choice(usual or allowed))
                )
                self.parameters |= {f"x{i}"} if i >= len(leading) else set()
        while not names[-1]:
            names.pop()
        attributes = {name: value for name, value in named.items() if name in schema.attributes}
        outputs = [f"y{i}" for i in range(named.get("outputs", len(schema.outputs)))]
        self.node = helper.make_node(schema.name, names, outputs, **attributes)

    def model(self, values, constant=(), symbolic=()):
        ports = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(value.dtype),
                [f"{name}_{k}" if name in symbolic else size for k, size in enumerate(value.shape)],
            )
            for name, value in values.items()
            if name not in constant
        ]
        return model_of(
            self.schema, self.node, ports, [numpy_helper.from_array(values[n], n) for n in constant]
        )

    def ours(self):
        """The parameters are constants or are fed, and the other inputs' sizes are numbers or names."""
        constant = sorted(self.parameters) if self.r.flag() else ()
        symbolic = set(self.values) - self.parameters if self.r.flag() else ()
        program = tk.compile(self.model(self.values, constant, symbolic))
        return [
            result.numpy() for result in program.run({n: self.values[n] for n in program.inputs}).values()
        ]

    def theirs(self):
        """What each peer gives. Each lacks some types, so each is also asked in float32."""
        dtype = next(iter(self.values.values())).dtype
        single = {
            n: v.astype(np.float32) if v.dtype == dtype and dtype.kind != "c" else v
            for n, v in self.values.items()
        }
        for peer in session_of, ReferenceEvaluator:
            for values in (self.values, single):
                try:
                    results = peer(self.model(values)).run(None, values)
                except Exception:
                    continue
                yield [np.asarray(result) for result in results]

    def __str__(self):
        return f"opset {opset_of(self.schema)}: {onnx.printer.to_text(self.node)} of {self.values}"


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
