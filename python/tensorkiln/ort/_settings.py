"""What holds for every session that the process makes from now on."""

import dataclasses
from collections.abc import Callable
from types import ModuleType


@dataclasses.dataclass
class Settings:
    seed: int | None = None
    precision: str | None = None
    real: Callable[[], ModuleType] | None = None
    """Gives the real ONNX Runtime, if `install` found it."""
    falls_back: bool = False


settings = Settings()


def set_seed(seed: int, /) -> None:
    """Sessions that are made from now on draw the same numbers for the same seed."""
    settings.seed = seed
