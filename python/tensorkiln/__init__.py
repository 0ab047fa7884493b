"""Tensorkiln: a tensor compiler and runtime."""

from math import e, inf, nan, pi

from tensorkiln import fft, te
from tensorkiln._array._methods import API_VERSIONS as _API_VERSIONS
from tensorkiln._compile import compile
from tensorkiln._core import (
    CancelToken,
    Device,
    DType,
    Graph,
    Operator,
    Program,
    Tensor,
    TensorDesc,
    bfloat16,
    bool,
    complex64,
    complex128,
    devices,
    empty_cache,
    float4_e2m1fn,
    float6_e2m3fn,
    float6_e3m2fn,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    from_dlpack,
    from_numpy,
    get_num_threads,
    int2,
    int4,
    int8,
    int16,
    int32,
    int64,
    result_type,
    set_num_threads,
    tensor,
    uint2,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tensorkiln._custom_op import custom_op
from tensorkiln._errors import CancelledError, Error
from tensorkiln._extension import load_extension
from tensorkiln._grad import grad, torch_op
from tensorkiln._jit import jit
from tensorkiln._load import load

# isort: off
# fmt: off
from tensorkiln._array._dtypes import (
    __array_namespace_info__ as __array_namespace_info__, can_cast, finfo, iinfo, isdtype,
)
from tensorkiln._array import _elementwise
from tensorkiln._array._elementwise import *  # noqa: F403
from tensorkiln._array._layers import (
    avg_pool2d, conv2d, einsum, layer_norm, matmul, max_pool2d, op, tensordot, vecdot,
)
from tensorkiln._array._manipulation import (
    astype, broadcast_to, concat, concatenate, expand_dims, flip, matrix_transpose, moveaxis, permute_dims,
    reshape, split, squeeze, stack, swapaxes, take, take_along_axis, transpose, unstack,
)
from tensorkiln._array._rearranging import (
    broadcast_arrays, broadcast_shapes, diff, meshgrid, repeat, roll, tile, tril, triu,
)
from tensorkiln._array._reductions import (
    all, any, argmax, argmin, count_nonzero, cumsum, cumulative_prod, cumulative_sum, log_softmax,
    logsumexp, max, mean, min, prod, softmax, std, sum, var,
)
from tensorkiln._array._sorting import (
    argsort, isin, nonzero, searchsorted, sort, unique_all, unique_counts, unique_inverse, unique_values,
)
from tensorkiln._creation import (
    arange, asarray, empty, empty_like, eye, full, full_like, linspace, ones, ones_like, zeros, zeros_like,
)
# fmt: on

__array_api_version__ = _API_VERSIONS[-1]
newaxis = None

__all__ = [
    "CancelToken",
    "CancelledError",
    "DType",
    "Device",
    "Error",
    "Graph",
    "Operator",
    "Program",
    "Tensor",
    "TensorDesc",
    "arange",
    "bfloat16",
    "bool",
    "compile",
    "complex64",
    "complex128",
    "custom_op",
    "devices",
    "empty",
    "empty_cache",
    "empty_like",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "get_num_threads",
    "grad",
    "int2",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "jit",
    "load",
    "load_extension",
    "ones",
    "ones_like",
    "result_type",
    "set_num_threads",
    "te",
    "tensor",
    "torch_op",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "zeros",
    "zeros_like",
]
# fmt: off
__all__ += [
    "all", "any", "argmax", "argmin", "argsort", "asarray", "astype", "avg_pool2d", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "can_cast", "concat", "concatenate", "conv2d", "count_nonzero",
    "cumsum", "cumulative_prod", "cumulative_sum", "diff", "e", "einsum", "expand_dims", "eye", "fft",
    "finfo", "flip", "iinfo", "inf", "isdtype", "isin", "layer_norm", "linspace", "log_softmax",
    "logsumexp", "matmul", "matrix_transpose", "max", "max_pool2d", "mean", "meshgrid", "min", "moveaxis",
    "nan", "newaxis", "nonzero", "op", "permute_dims", "pi", "prod", "repeat", "reshape", "roll",
    "searchsorted", "softmax", "sort", "split", "squeeze", "stack", "std", "sum", "swapaxes", "take",
    "take_along_axis", "tensordot", "tile", "transpose", "tril", "triu", "unique_all", "unique_counts",
    "unique_inverse", "unique_values", "unstack", "var", "vecdot",
]
# fmt: on
__all__ += [name for name in dir(_elementwise) if not name.startswith("_")]
