"""From a recipe to a model of one node, and its inputs."""

import collections

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime_oracle import session_of

import tensorkiln as tk
from onnx_recipes.choices import RECIPES, Choices, Data

OLDEST_OPSET = 6
ON_STRINGS = {"ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}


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

    def __init__(self, schema, dtype, seed, scale=1):
        self.schema = schema
        self.r = r = Choices(f"{schema.name} {schema.since_version} {dtype} {seed}")
        r.operator, r.version, r.is_float, r.kind = schema.name, opset_of(schema), is_float(dtype), dtype.kind
        r.scale = scale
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
                    usual = [t for t in allowed if t == dtype and t.kind != "b"] or usual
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
