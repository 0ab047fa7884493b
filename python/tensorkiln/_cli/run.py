"""`tensorkiln run`."""

from argparse import Namespace
from pathlib import Path

from tensorkiln._cli import inputs, made_up, tensor_files
from tensorkiln._cli.compare import Comparison
from tensorkiln._cli.model import Model
from tensorkiln._cli.output_file import OutputFile
from tensorkiln._cli.terminal import Report

_VALUES_SHOWN = 6


def execute(options: Namespace, report: Report) -> None:
    # Whatever can be wrong with the command comes first, so that it does not wait for the compiler.
    model = Model(options)
    given, sources = inputs.read(options.input, model.inputs, report)
    comparison = None
    if options.compare or options.reference or options.tolerance is not None:
        comparison = Comparison(model, options.reference or model.path, options.tolerance)
    read: list[Path | bytes] = [*model.files(), *sources, *(comparison.files if comparison else [])]
    file = options.output and OutputFile(options.output, read)

    program = model.program()
    arrays = made_up.complete(given, model.inputs, report)
    outputs = {name: tensor_files.as_array(result) for name, result in program.run(arrays).items()}
    if file:
        tensor_files.save(outputs, file)

    described = report.fields["outputs"] = {}
    for name, array in outputs.items():
        values = array.ravel()[:_VALUES_SHOWN].tolist()
        dtype = "string" if array.dtype.kind == "U" else array.dtype.name
        words = [f"{value:.6g}" if isinstance(value, float | complex) else str(value) for value in values]
        report.say(
            f"{name}: {dtype}{list(array.shape)} = [{', '.join(words)}{', ...' * (array.size > len(words))}]"
        )
        described[name] = {"dtype": dtype, "shape": array.shape, "first_values": values}
    if file:
        report.say(f"saved to {file.path}")
        report.fields["saved"] = str(file.path)
    if comparison:
        comparison.check(arrays, outputs, report)
