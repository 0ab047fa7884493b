"""For each function of the array API standard, a way to draw arguments whose result it specifies."""

import numpy as np

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
INEXACT, REAL = FLOATS + COMPLEX, INTEGERS + FLOATS * 4
NUMBERS, BITS = REAL + COMPLEX * 2, ["bool", *INTEGERS]
ALL = ["bool", "bool", *NUMBERS]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, np.inf, -np.inf, np.nan]


class DType(str):
    """A name that stands for each library's own dtype."""


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.pick(False, True)

    def dtype(self, dtypes=ALL):
        return DType(self.pick(*dtypes))

    def shape(self, least=0, most=3, empty=True):
        sizes = [1, 2, 2, 3, 3, 4, 5, 17] * 2 + [0] * empty
        return tuple(self.pick(*sizes) for _ in range(self.integer(least, most)))

    def stretching_to(self, shape):
        return tuple(self.pick(size, size, 1) for size in shape[self.pick(0, 0, 1) :])

    def axis(self, x):
        return self.integer(-x.ndim, x.ndim - 1)

    def axes(self, x, least=0):
        chosen = self.rng.permutation(x.ndim)[: self.integer(least, x.ndim)]
        return tuple(int(axis) - self.pick(0, x.ndim) for axis in chosen)

    def indices(self, size, shape):
        return self.rng.integers(-size, size, shape)

    def array(self, dtypes=ALL, shape=None, *, least=0, empty=True, special=True):
        """It has ties, and unless it is complex, special values. Some are not contiguous."""
        dtype = np.dtype(self.pick(*dtypes))
        shape = self.shape(least, empty=empty) if shape is None else shape
        if dtype.kind in "biu":
            values = self.rng.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape)
        else:
            values = self.rng.normal(size=shape) * 2
            values = np.where(self.rng.random(shape) < 0.3, np.round(values) + 0.25, values)
        if dtype.kind == "c":
            values = (
                values
                + 1j * self.pick(1, np.sign(values)) * np.round(self.rng.normal(size=shape) * 4 + 0.5, 1) / 3
            )
        elif dtype.kind == "f" and special:
            values = np.where(self.rng.random(shape) < 0.25, self.rng.choice(SPECIAL, shape), values)
        return np.array(values, dtype, order=self.pick("C", "C", "F"))

    def pair(self, dtypes=ALL, numbers=True, **options):
        """Operands that broadcast, and whose dtypes promote. One may be a Python number."""
        shape, first = self.shape(), self.pick(*dtypes)
        kin = next(group for group in (["bool"], INTEGERS[:-1], ["uint64"], INEXACT) if first in group)
        second = self.pick(first, self.pick(*(dtype for dtype in kin if dtype in dtypes)))
        a, b = (self.array([dtype], self.stretching_to(shape), **options) for dtype in (first, second))
        if numbers and self.integer(0, 3) == 0:
            b = self.array([first], (), **options).item()
        return self.pick((a, b), (b, a))


class PlainDraw(Draw):
    """For the benchmark: contiguous arrays of common dtypes and ordinary values, `scale` times as long."""

    def __init__(self, seed, scale, least_value, dtypes):
        super().__init__(seed)
        self.scale, self.least_value, self.dtypes = scale, least_value, dtypes

    def pick(self, *options):
        names = [option if isinstance(option, str) else "" for option in options]
        usual = [name for name in self.dtypes if name in names]
        return options[names.index(usual[0])] if usual else super().pick(*options)

    def shape(self, least=0, most=3, empty=True):
        return tuple(size if size == 1 else size * self.scale for size in super().shape(least, most, False))

    def array(self, dtypes=ALL, shape=None, *, least=0, empty=True, special=True):
        dtype = np.dtype(self.pick(*dtypes))
        shape = self.shape(least) if shape is None else shape
        if np.prod(shape, dtype=float) > 1e8:
            raise MemoryError(f"an array of shape {shape} is too large for a case")
        rng = np.random.default_rng(self.integer(0, 2**30))
        if dtype.kind in "biu":
            return np.asarray(
                rng.integers(0, 2, shape) if dtype.kind == "b" else rng.integers(1, 20, shape), dtype
            )
        values = self.least_value + rng.random(shape) * 0.8
        return np.asarray(values + 1j * rng.random(shape) if dtype.kind == "c" else values, dtype)


def mapped(value, array, xp):
    """Arguments for the namespace `xp`, with `array` applied to each array."""
    if isinstance(value, list | tuple):
        return type(value)(mapped(item, array, xp) for item in value)
    if isinstance(value, dict):
        return {key: mapped(item, array, xp) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return array(value)
    return getattr(xp, value) if isinstance(value, DType) and xp else value


def call(*args, **kwargs):
    return args, kwargs


CASES = {}


def case(names):
    def register(draw):
        CASES.update(dict.fromkeys(names.split(), draw))
        return draw

    return register


for _names, _dtypes in {
    "acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10 reciprocal": INEXACT,
    "sin sinh sqrt tan tanh": INEXACT,
    "abs conj isfinite isinf isnan negative positive real round sign square": NUMBERS,
    "ceil floor trunc": REAL,
    "bitwise_invert": BITS,
    "imag": COMPLEX,
    "logical_not": ["bool"],
    "signbit": FLOATS,
    "from_dlpack unique_all unique_counts unique_inverse unique_values": ALL,
}.items():
    case(_names)(lambda d, dtypes=_dtypes: call(d.array(dtypes)))

for _names, _dtypes in {
    "add subtract": NUMBERS,
    "equal not_equal": ALL,
    "greater greater_equal less less_equal maximum minimum floor_divide remainder": REAL,
    "atan2 copysign hypot logaddexp nextafter": FLOATS,
    "bitwise_and bitwise_or bitwise_xor": BITS,
    "logical_and logical_or logical_xor": ["bool"],
}.items():
    case(_names)(lambda d, dtypes=_dtypes: call(*d.pair(dtypes)))


@case("multiply")
def _(d):
    return call(*d.pick(d.pair(REAL), d.pair(NUMBERS, special=False)))


@case("divide")
def _(d):
    return call(*d.pick(d.pair(FLOATS), d.pair(INEXACT, special=False)))


@case("pow")
def _(d):
    return call(*d.pick(d.pair(FLOATS), d.pair(COMPLEX), tuple(map(abs_of, d.pair(INTEGERS)))))


@case("bitwise_left_shift bitwise_right_shift")
def _(d):
    x, counts = d.pair(INTEGERS)
    return call(x, abs_of(counts))


def abs_of(x):
    return np.asarray(abs(x)) if isinstance(x, np.ndarray) else abs(x)


@case("clip")
def _(d):
    x = d.array(REAL)
    low, high = (abs_of(d.array([x.dtype], d.stretching_to(x.shape), special=False)) for _ in range(2))
    return call(x, d.pick(None, 1, np.minimum(low, 3)[...]), d.pick(None, 4, np.maximum(high, 3)[...]))


@case("where")
def _(d):
    a, b = d.pair()
    return call(d.array(["bool"], d.stretching_to(np.broadcast(a, b).shape)), a, b)


# Creation


@case("zeros ones empty")
def _(d):
    return call(d.pick(d.shape(), 3), dtype=d.pick(None, d.dtype()))


@case("zeros_like ones_like empty_like")
def _(d):
    return call(d.array(), dtype=d.pick(None, d.dtype()))


@case("full")
def _(d):
    x = d.array(shape=())
    return call(d.shape(), x.item(), dtype=d.pick(None, DType(x.dtype)))


@case("full_like")
def _(d):
    x = d.array()
    return call(x, d.array([x.dtype], ()).item())


@case("asarray")
def _(d):
    x = d.array(empty=False)
    return call(d.pick(x, x.tolist()), dtype=d.pick(None, DType(x.dtype)), copy=d.pick(None, True))


@case("arange")
def _(d):
    unit = d.pick(1, 1, 0.3)
    bounds = d.integer(-9, 9) * unit, d.integer(-9, 9) * unit, d.pick(1, 2, -1, -3) * d.pick(1, unit)
    return call(*bounds[: d.integer(1, 3)], dtype=d.pick(None, d.dtype(SIGNED if unit == 1 else FLOATS)))


@case("linspace")
def _(d):
    dtype = d.dtype(INEXACT)
    ends = d.array([dtype], (2,), special=False).tolist()
    return call(*ends, d.pick(0, 1, 2, 7, 50), dtype=d.pick(None, dtype), endpoint=d.flag())


@case("eye")
def _(d):
    return call(
        d.integer(0, 5), d.pick(None, d.integer(0, 20)), k=d.integer(-4, 4), dtype=d.pick(None, d.dtype())
    )


@case("meshgrid")
def _(d):
    dtype = d.dtype(NUMBERS)
    return call(*(d.array([dtype], (size,)) for size in d.shape()), indexing=d.pick("xy", "ij"))


@case("tril triu")
def _(d):
    return call(d.array(least=2), k=d.pick(d.integer(-4, 4), d.integer(-1, 1), 100))


# Dtypes


@case("astype")
def _(d):
    x = abs_of(d.array(special=False)) if d.flag() else d.array(COMPLEX)
    return call(x, d.dtype(COMPLEX if x.dtype.kind == "c" else ALL), copy=d.flag())


@case("can_cast")
def _(d):
    return call(d.pick(d.dtype(), d.array()), d.dtype())


@case("finfo")
def _(d):
    return call(d.pick(d.dtype(INEXACT), d.array(INEXACT)))


@case("iinfo")
def _(d):
    return call(d.pick(d.dtype(INTEGERS), d.array(INTEGERS)))


@case("isdtype")
def _(d):
    kinds = (
        "bool",
        "signed integer",
        "unsigned integer",
        "integral",
        "real floating",
        "complex floating",
        "numeric",
    )
    return call(d.dtype(), d.pick(d.pick(*kinds), d.dtype(), (d.pick(*kinds), d.dtype())))


@case("result_type")
def _(d):
    a, b = d.pair()
    return call(a, d.pick(b, DType(b.dtype)) if isinstance(b, np.ndarray) else b)


@case("__array_namespace_info__")
def _(d):
    return call()


# Shapes


@case("broadcast_arrays")
def _(d):
    shape = d.shape()
    return call(*(d.array(shape=d.stretching_to(shape)) for _ in range(d.integer(0, 3))))


@case("broadcast_shapes")
def _(d):
    shape = d.shape()
    return call(*(d.stretching_to(shape) for _ in range(d.integer(0, 3))))


@case("broadcast_to")
def _(d):
    shape = d.shape()
    return call(d.array(shape=d.stretching_to(shape)), shape)


@case("concat")
def _(d):
    x = d.array(least=1)
    axis = d.axis(x)
    other = d.array([x.dtype], tuple(np.where(np.arange(x.ndim) == axis % x.ndim, 2, x.shape)))
    return call([x, other, x][: d.integer(1, 3)], axis=d.pick(axis, axis, None))


@case("stack")
def _(d):
    x = d.array()
    return call([x, d.array([x.dtype], x.shape)], axis=d.integer(-x.ndim - 1, x.ndim))


@case("unstack")
def _(d):
    x = d.array(least=1)
    return call(x, axis=d.axis(x))


@case("expand_dims")
def _(d):
    x = d.array()
    return call(x, d.pick(d.integer(-x.ndim - 1, x.ndim), (-1, d.integer(0, x.ndim))))


@case("squeeze")
def _(d):
    x = d.array()
    return call(x[None, ..., None], d.pick(0, -1, (-1, 0)))


@case("flip")
def _(d):
    x = d.array()
    return call(x, axis=d.pick(None, d.axes(x)))


@case("moveaxis")
def _(d):
    x = d.array(least=1)
    count = d.integer(1, x.ndim)
    return call(x, *d.pick((d.axis(x), d.axis(x)), (d.axes(x, x.ndim)[:count], d.axes(x, x.ndim)[:count])))


@case("permute_dims")
def _(d):
    x = d.array()
    return call(x, d.axes(x, x.ndim))


@case("matrix_transpose")
def _(d):
    return call(d.array(least=2))


@case("reshape")
def _(d):
    x = d.array()
    return call(x, d.pick((-1,), x.shape[::-1], (1, x.size)), copy=d.pick(None, True))


@case("repeat")
def _(d):
    x = d.array(least=1)
    axis = d.pick(None, d.axis(x), d.axis(x))
    counts = d.rng.integers(0, 4, d.pick(1, x.size if axis is None else x.shape[axis]))
    return call(x, d.pick(d.integer(0, 3), counts), axis=axis)


@case("tile")
def _(d):
    return call(d.array(), tuple(d.integer(0, 3) for _ in range(d.integer(0, 3))))


@case("roll")
def _(d):
    x = d.array(least=1)
    axes, shift = d.axes(x, 1), d.integer(-20, 20)
    shift, axis = d.pick(
        (shift, None), (shift, d.axis(x)), (shift, axes), (tuple(d.integer(-5, 5) for _ in axes), axes)
    )
    return call(x, shift, axis=axis)


@case("take")
def _(d):
    x = d.array(least=1, empty=False)
    axis = d.axis(x)
    return call(
        x, d.indices(x.shape[axis], d.integer(0, 5)), axis=d.pick(axis, None) if x.ndim == 1 else axis
    )


@case("take_along_axis")
def _(d):
    x = d.array(least=1, empty=False)
    axis = d.axis(x)
    shape = [3 if k == axis % x.ndim else d.pick(size, 1) for k, size in enumerate(x.shape)]
    return call(x, d.indices(x.shape[axis], shape), axis=axis)


# Products


@case("matmul")
def _(d):
    batch, (m, k, n), dtype = d.shape(0, 2), d.shape(3, 3), d.dtype(NUMBERS)
    shapes = d.pick((k,), (*d.stretching_to(batch), m, k)), d.pick((k,), (*d.stretching_to(batch), k, n))
    return call(*(d.array([dtype], shape, special=False) for shape in shapes))


@case("tensordot")
def _(d):
    shared, dtype = d.shape(0, 2), d.dtype(NUMBERS)
    a, b = (d.array([dtype], s, special=False) for s in (d.shape(0, 2) + shared, shared + d.shape(0, 2)))
    if d.flag():
        return call(a, b, axes=len(shared))
    return call(
        a.T, b, axes=(list(range(len(shared))), [len(shared) - 1 - k - b.ndim for k in range(len(shared))])
    )


@case("vecdot")
def _(d):
    batch, (k,), dtype = d.shape(0, 2), d.shape(1, 1), d.dtype(NUMBERS)
    after = d.shape(0, 1)
    shapes = ((*d.stretching_to(batch), k, *(d.pick(size, 1) for size in after)) for _ in range(2))
    return call(*(d.array([dtype], shape, special=False) for shape in shapes), axis=-1 - len(after))


# Along axes


def reduction(dtypes, **options):
    def draw(d):
        x = d.array(dtypes, **options)
        return call(x, axis=d.pick(None, d.axes(x), d.axis(x) if x.ndim else None), keepdims=d.flag())

    return draw


case("all any count_nonzero")(reduction(ALL))
case("max min")(reduction(REAL, empty=False))
case("mean")(reduction(INEXACT))


@case("sum")
def _(d):
    args, kwargs = reduction(NUMBERS)(d)
    return args, kwargs | {"dtype": d.pick(None, DType(np.result_type(args[0].dtype, "int16")))}


@case("prod")
def _(d):
    x = d.array(NUMBERS, d.shape(0, 2))
    return call(x, axis=d.axis(x) if x.ndim else None, keepdims=d.flag())


@case("std var")
def _(d):
    x = d.array(FLOATS, tuple(size + 2 for size in d.shape(1)))
    return call(x, axis=d.pick(None, d.axes(x, 1)), keepdims=d.flag(), correction=d.pick(0, 1, 0.5))


@case("argmax argmin")
def _(d):
    x = d.array(REAL, least=1, empty=False)
    return call(x, axis=d.pick(None, d.axis(x)), keepdims=d.flag())


@case("cumulative_sum cumulative_prod")
def _(d):
    x = d.array(NUMBERS, least=1)
    return call(x, axis=d.axis(x), include_initial=d.flag(), dtype=d.pick(None, DType(x.dtype)))


@case("diff")
def _(d):
    x = d.array(NUMBERS, least=1)
    axis = d.axis(x)
    ends = {
        end: d.array([x.dtype], [d.integer(0, 2) if k == axis % x.ndim else n for k, n in enumerate(x.shape)])
        for end in d.pick((), ("prepend",), ("append",), ("prepend", "append"))
    }
    return call(x, axis=axis, n=d.pick(0, 1, 1, 2, 3), **ends)


# Sorting and searching


@case("sort argsort")
def _(d):
    x = d.array(REAL, d.pick(d.shape(1), (2, 300)))
    return call(x, axis=d.axis(x), descending=d.flag())


@case("nonzero")
def _(d):
    return call(d.array(least=1))


@case("searchsorted")
def _(d):
    table = d.array(REAL, d.shape(1, 1))
    values, side = d.array([table.dtype]), d.pick("left", "right")
    if d.flag():
        return call(table, values, side=side, sorter=np.argsort(table))
    return call(np.sort(table), d.pick(values, values, 1), side=side)


@case("isin")
def _(d):
    return call(*d.pair(INTEGERS), invert=d.flag())


# Fourier transforms


def along_axis(dtypes, least=1):
    def draw(d):
        x = d.array(dtypes, tuple(size + least for size in d.shape(1)), special=False)
        n = d.pick(None, d.integer(1, 24))
        return call(x, n=n, axis=d.axis(x), norm=d.pick("backward", "ortho", "forward"))

    return draw


def over_axes(dtypes, least=1):
    def draw(d):
        x = d.array(dtypes, tuple(size + least for size in d.shape(1)), special=False)
        axes = d.pick(None, d.axes(x, 1), d.axes(x, 1))
        s = None if axes is None or d.flag() else tuple(d.pick(-1, d.integer(1, 12)) for _ in axes)
        return call(x, s=s, axes=axes, norm=d.pick("backward", "ortho", "forward"))

    return draw


case("fft.fft fft.ifft")(along_axis(COMPLEX))
case("fft.rfft fft.ihfft")(along_axis(FLOATS))
case("fft.irfft fft.hfft")(along_axis(COMPLEX, least=2))
case("fft.fftn fft.ifftn")(over_axes(COMPLEX))
case("fft.rfftn")(over_axes(FLOATS))
case("fft.irfftn")(over_axes(COMPLEX, least=2))


@case("fft.fftfreq fft.rfftfreq")
def _(d):
    return call(d.integer(1, 20), d=d.pick(1.0, 0.1, -2.0), dtype=d.pick(None, d.dtype(FLOATS)))


@case("fft.fftshift fft.ifftshift")
def _(d):
    x = d.array(INEXACT, least=1)
    return call(x, axes=d.pick(None, d.axis(x), d.axes(x, 1)))
