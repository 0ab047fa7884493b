"""The table from ATen's operators to Tensorkiln's functions. Each module fills in one family."""

from tensorkiln._torch.aten import (  # noqa: F401
    counting,
    creation,
    fourier,
    indexing,
    layers,
    linalg,
    pointwise,
    pooling,
    recurrent,
    reductions,
    resampling,
    sorting,
    special,
    views,
)
