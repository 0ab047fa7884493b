"""The model that a command names, with the options that say how to compile it."""

import os
from argparse import Namespace
from typing import NamedTuple

import tensorkiln as tk
from tensorkiln import _core, _errors
from tensorkiln._cli.terminal import progress_bar


class Port(NamedTuple):
    desc: tk.TensorDesc
    has_shape: bool
    has_default: bool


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
        self.inputs = {port[0].name: Port(*port) for port in self.file.inputs()}

    @property
    def has_code(self) -> bool:
        """Whether the file's own machine code may serve."""
        return self.file.is_kiln() and not self._shapes

    def program(self) -> tk.Program:
        return tk.load(self.path, device=self.device) if self.has_code else self.compile()

    def compile(self, outputs: list[str] | None = None) -> tk.Program:
        options = {"device": self.device, "shapes": self._shapes, "outputs": outputs}
        with progress_bar() as progress:
            return _core._compile(os.fsencode(self.path), is_path=True, progress=progress, **options)
