"""`tensorkiln inspect`."""

import math
from argparse import Namespace
from collections import Counter

from tensorkiln import _errors
from tensorkiln._cli.inputs import Port
from tensorkiln._cli.model import Model
from tensorkiln._cli.terminal import Report, size_text, type_fields, type_text

_WEIGHTS_SHOWN = 10


def _input_type(port: Port) -> str:
    dtype = "string" if port.has_strings else str(port.desc.dtype)
    text = type_text(port.desc, dtype) if port.has_shape else f"{dtype}, any shape"
    return text + ", has a default" * port.has_default


def _ports(model: Model, report: Report) -> None:
    outputs = model.file.outputs()
    rows = [["port", "name", "type"]]
    rows += [["input", name, _input_type(port)] for name, port in model.inputs.items()]
    rows += [["output", name, type_text(desc, model.special_types.get(name))] for name, desc in outputs]
    report.table(rows, "<<<")
    report.fields["inputs"] = {
        name: {
            "dtype": "string" if has_strings else str(desc.dtype),
            "shape": desc.shape if has_shape else None,
            "has_default": has_default,
        }
        for name, (desc, has_shape, has_default, has_strings) in model.inputs.items()
    }
    report.fields["outputs"] = {
        name: type_fields(desc, model.special_types.get(name)) for name, desc in outputs
    }


def _operators(model: Model, report: Report) -> None:
    operators = model.file.operators()
    rows = [["operator", "opset", "nodes", ""]]
    for domain, kind, version, nodes, supported in operators:
        name = f"{domain}.{kind}" if domain else kind
        rows.append([name, str(version), str(nodes), "" if supported else "not supported"])
    report.say()
    report.table([*rows, ["total", "", str(sum(operator[3] for operator in operators)), ""]], "<>><")
    keys = "domain", "type", "opset", "nodes", "supported"
    report.fields["operators"] = [dict(zip(keys, operator, strict=True)) for operator in operators]


def _weights(model: Model, report: Report) -> None:
    weights = model.file.weights()
    rows = [["weight", "type", "size"]]
    rows += [[desc.name, type_text(desc), size_text(size)] for desc, size in weights[:_WEIGHTS_SHOWN]]
    if rest := weights[_WEIGHTS_SHOWN:]:
        rows.append([f"{len(rest)} more", "", size_text(sum(size for _, size in rest))])
    elements, sizes = Counter[str](), Counter[str]()
    for desc, size in weights:
        elements[str(desc.dtype)] += math.prod(map(int, desc.shape))
        sizes[str(desc.dtype)] += size
    rows += [
        ["total", f"{elements[dtype]:,} {dtype}", size_text(size)] for dtype, size in sizes.most_common()
    ]
    if weights:
        report.say()
        report.table(rows, "<<>")
    report.fields["weights"] = [
        {"name": desc.name, **type_fields(desc), "bytes": size} for desc, size in weights
    ]


def _metadata(model: Model, report: Report) -> None:
    metadata = model.file.metadata()
    if metadata:
        report.say()
        report.table([("metadata", "value"), *metadata], "<<")
    report.fields["metadata"] = dict(metadata)


def execute(options: Namespace, report: Report) -> None:
    model = Model(options)
    if model.precision and not options.kernels:
        raise _errors.ValueError("inspect takes --precision only with --kernels")
    if options.draw:
        file = model.file
        drawing = (
            file.draw_operators() if options.draw == "before" else file.draw_kernels(model.device or "cpu")
        )
        report.say_lines(drawing)
        report.fields["drawing"] = drawing
        return
    for show in _ports, _operators, _weights, _metadata:
        show(model, report)
    problem = model.file.problem()
    report.fields["problem"] = problem or None
    if problem:
        report.say()
        report.say(f"cannot be compiled: {problem}")
    if options.kernels:
        kernels = report.fields["kernels"] = model.program().explain()
        report.say()
        report.say_lines(kernels)
