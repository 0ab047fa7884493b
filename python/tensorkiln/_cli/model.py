"""The model that a command names, with the options that say how to compile it."""

import os
from argparse import Namespace
from pathlib import Path

import tensorkiln as tk
from tensorkiln import _core, _errors
from tensorkiln._cli import calibration
from tensorkiln._cli.inputs import Port
from tensorkiln._cli.terminal import progress_bar


class Model:
    def __init__(self, options: Namespace) -> None:
        self.path = options.model
        self.device = None if options.device is None else tk.Device(options.device)
        self._shapes: dict[str, tuple[int, ...]] = {}
        for name, shape in options.shape:
            if self._shapes.setdefault(name, shape) != shape:
                raise _errors.ValueError(f"the shape of '{name}' is given twice")
        if options.threads is not None:
            tk.set_num_threads(options.threads)
        self.file = _core._ModelFile(os.fsencode(self.path), shapes=self._shapes)
        self.special_types = self.file.special_types()
        self.inputs = {
            port[0].name: Port(*port, port[0].name in self.special_types) for port in self.file.inputs()
        }
        self.precision: str | None = options.precision
        if options.calibration and self.precision is None:
            raise _errors.ValueError("--calibration needs --precision")
        self._calibration = calibration.files(options.calibration)

    def files(self) -> list[Path | bytes]:
        """All that compiling reads."""
        return [*self.file.files(), *self._calibration]

    def has_code(self, lowered: bool = True) -> bool:
        """Whether the file's own machine code may serve."""
        return self.file.is_kiln() and not self._shapes and not (lowered and self.precision is not None)

    def program(self, lowered: bool = True) -> tk.Program:
        """Unless `lowered`, it computes in the file's own types, whatever --precision says."""
        if self.has_code(lowered):
            return tk.load(self.path, device=self.device)
        return self.compile(lowered=lowered)

    def compile(self, outputs: list[str] | None = None, lowered: bool = True) -> tk.Program:
        options: dict[str, object] = {"device": self.device, "shapes": self._shapes, "outputs": outputs}
        if lowered and self.precision is not None:
            options["precision"] = self.precision
            if self._calibration:
                options["calibration"] = calibration.samples(self._calibration, self.inputs)
        with progress_bar() as progress:
            return _core._compile(os.fsencode(self.path), is_path=True, progress=progress, **options)
