"""`tensorkiln compile`."""

from argparse import Namespace

from tensorkiln._cli.model import Model
from tensorkiln._cli.output_file import OutputFile
from tensorkiln._cli.terminal import Report, size_text


def execute(options: Namespace, report: Report) -> None:
    model = Model(options)
    path = options.output or model.path.with_suffix(".kiln")
    OutputFile(path, model.files())  # Only to refuse a bad path before compiling.
    model.compile().save(path, target=options.target)
    size = path.stat().st_size
    report.say(f"saved to {path} ({size_text(size)})")
    report.fields.update(saved=str(path), bytes=size)
