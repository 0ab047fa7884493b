"""Factorisations of real matrices, and what is solved with them.

These are the unblocked algorithms, in float64, with LAPACK's conventions. They suit small matrices, in
batches too. Under `torch.compile`, larger ones are left to LAPACK.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_true

import tensorkiln as tk
from tensorkiln import te
from tensorkiln._torch.aten.formulas import (
    TORCH_DTYPES,
    Expr,
    Result,
    Size,
    Tensor,
    at,
    axis_over,
    bit_length,
    cast,
    compute,
    convert,
    each,
    expand,
    full,
    has_shape,
    is_float,
    iterate,
    least,
    maximum,
    minimum,
    most,
    provided,
    same,
    select,
)
from tensorkiln._torch.aten.sorting import top
from tensorkiln._torch.aten.table import Function, lowers, refuse


def _up_to(limit: int, name: str, operand: int = 0) -> Callable[[Function], Function]:
    """Near a singular matrix, rounding can change any digit of a result."""

    def is_larger(*args: Any) -> bool:
        return any(guard_or_true(size > limit) for size in args[operand].shape[-2:])

    return lowers(name, is_determined=False, is_slower=is_larger)


def _real(x: Tensor) -> Tensor:
    if not is_float(x.dtype):
        raise refuse("complex matrices are not supported")
    return cast(x, tk.float64)


def _matrices(shape: Sequence[Size], element: Callable[[Sequence[Expr], Expr, Expr], Expr]) -> Tensor:
    """The formula takes the indices of the batch as one argument."""
    return compute(shape, lambda *i: element(i[:-2], i[-2], i[-1]))


def _identity(batch: Sequence[Size], rows: Size, columns: Size) -> Tensor:
    return _matrices([*batch, rows, columns], lambda _, i, j: (i == j).astype("float64"))


def _first_failure(
    batch: Sequence[Size], count: Size, fails: Callable[[Sequence[Expr], Expr], Expr]
) -> Tensor:
    """LAPACK's `info`: the step, from 1, or 0 if there is none."""

    def element(*b: Expr) -> Expr:
        k = axis_over(count)
        first = te.min(convert(k, tk.int64), axis=k, where=fails(b, k), init=count)
        return select(first < count, first + 1, 0)

    return compute(batch, element)


# Triangular systems


def _substitute(a: Tensor, x: Tensor, upper: bool, is_unit: bool = False) -> Tensor:
    """The solution of `a @ solution == x`. Only one triangle of `a` is read."""
    size = a.shape[-1]

    def eliminate(step: Expr, x: Tensor) -> list[Tensor]:
        k = size - 1 - step if upper else step

        def element(b: Sequence[Expr], i: Expr, j: Expr) -> Expr:
            solved = x(*b, k, j) if is_unit else x(*b, k, j) / at(a, [*b, k, k])
            rest = select(i < k if upper else i > k, x(*b, i, j) - at(a, [*b, i, k]) * solved, x(*b, i, j))
            return select(i == k, solved, rest)

        return [_matrices(x.shape, element)]

    return x if same(size, 0) else iterate(size, eliminate, x)[0]


@_up_to(32, "linalg_solve_triangular")
def _solve_triangular(
    out: Result, a: Tensor, x: Tensor, *, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    a, x = _real(a), expand(_real(x), out.shape)
    return (
        _substitute(a, x, upper, unitriangular)
        if left
        else _substitute(a.mT, x.mT, not upper, unitriangular).mT
    )


@_up_to(32, "triangular_solve", operand=1)
def _triangular_solve(
    out: Sequence[Result], x: Tensor, a: Tensor, upper: bool, transpose: bool, is_unit: bool
) -> Any:
    solution = _substitute(
        _real(a.mT if transpose else a), expand(_real(x), out[0].shape), upper != transpose, is_unit
    )
    return solution, expand(a, out[1].shape)


# Cholesky


@_up_to(32, "linalg_cholesky_ex")
def _cholesky(out: Sequence[Result], given: Tensor, *, upper: bool) -> list[Tensor]:
    def eliminate(k: Expr, a: Tensor) -> list[Tensor]:
        def element(b: Sequence[Expr], i: Expr, j: Expr) -> Expr:
            pivot, own = a(*b, k, k), a(*b, i, j)
            new = select(j == k, own / te.sqrt(pivot), own - a(*b, i, k) * a(*b, j, k) / pivot)
            return select(te.all(j >= k, i >= j, ~has_failed(*b)), new, own)

        has_failed = tk.any(compute(a.shape[:-1], lambda *i: (i[-1] <= k) & ~(a(*i, i[-1]) > 0)), -1)
        return [_matrices(a.shape, element)]

    (a,) = iterate(given.shape[-1], eliminate, _real(given.mT if upper else given))
    factor = _matrices(a.shape, lambda b, i, j: select(i >= j, a(*b, i, j), 0))
    return [
        factor.mT if upper else factor,
        _first_failure(a.shape[:-2], a.shape[-1], lambda b, k: ~(a(*b, k, k) > 0)),
    ]


@_up_to(32, "cholesky_solve", operand=1)
def _cholesky_solve(out: Result, x: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = _real(factor.mT if upper else factor)
    return _substitute(lower.mT, _substitute(lower, expand(_real(x), out.shape), False), True)


@_up_to(32, "cholesky_inverse")
def _cholesky_inverse(out: Result, factor: Tensor, upper: bool) -> Tensor:
    checked = _matrices(
        factor.shape, lambda b, i, j: provided(factor(*b, i, i) != 0, factor(*b, i, j), "the diagonal")
    )
    return _cholesky_solve(out, _identity((), *out.shape[-2:]), checked, upper)


# LU, with the rows exchanged


def _exchanged(i: Expr, a: Expr, b: Expr) -> Expr:
    return select(i == a, b, select(i == b, a, convert(i, tk.int64)))


def _lu(given: Tensor) -> list[Tensor]:
    """Both factors in one matrix, the row from 1 that each step took, and `info`."""
    *batch, rows, columns = given.shape
    count = least(rows, columns)

    def eliminate(k: Expr, a: Tensor, pivots: Tensor) -> list[Tensor]:
        best = tk.argmax(compute([*batch, rows], lambda *i: select(i[-1] >= k, abs(a(*i, k)), -1)), -1)

        def element(b: Sequence[Expr], i: Expr, j: Expr) -> Expr:
            row, pivot = _exchanged(i, k, best(*b)), a(*b, best(*b), k)
            own, factor = a(*b, row, j), a(*b, row, k) / select(pivot == 0, 1, pivot)
            return select((i > k) & (j >= k), select(j == k, factor, own - factor * a(*b, best(*b), j)), own)

        return [
            _matrices(a.shape, element),
            compute(pivots.shape, lambda *i: select(i[-1] == k, best(*i[:-1]) + 1, pivots(*i))),
        ]

    a, pivots = _real(given), full([*batch, count], 0, tk.int64)
    if not same(count, 0):
        a, pivots = iterate(count, eliminate, a, pivots)
    return [a, pivots, _first_failure(batch, count, lambda b, k: a(*b, k, k) == 0)]


def _row_order(pivots: Tensor, rows: Size) -> Tensor:
    """For each row of the factors, the row of the matrix that it was."""

    def exchange(k: Expr, order: Tensor) -> list[Tensor]:
        return [
            compute(
                order.shape,
                lambda *i: order(*i[:-1], _exchanged(i[-1], k, pivots(*i[:-1], k).astype("int64") - 1)),
            )
        ]

    order = compute([*pivots.shape[:-1], rows], lambda *i: convert(i[-1], tk.int64))
    return order if same(pivots.shape[-1], 0) else iterate(pivots.shape[-1], exchange, order)[0]


@_up_to(32, "linalg_lu_solve")
def _lu_solve(
    out: Result, lu: Tensor, pivots: Tensor, x: Tensor, *, left: bool, adjoint: bool = False
) -> Tensor:
    lu, x, order = _real(lu), expand(_real(x), out.shape), _row_order(pivots, lu.shape[-1])
    x = x if left else x.mT
    if left != adjoint:
        ordered = _matrices(x.shape, lambda b, i, j: x(*b, at(order, [*b, i]), j))
        result = _substitute(lu, _substitute(lu, ordered, False, True), True)
    else:
        y, back = _substitute(lu.mT, _substitute(lu.mT, x, False), True, True), tk.argsort(order)
        result = _matrices(y.shape, lambda b, i, j: y(*b, at(back, [*b, i]), j))
    return result if left else result.mT


@_up_to(32, "_linalg_solve_ex")
def _solve(out: Sequence[Result], a: Tensor, x: Tensor, *, left: bool) -> list[Tensor | None]:
    lu, pivots, info = _lu(a)
    shape = out[0].shape
    if x.ndim == 1 or (x.ndim == a.ndim - 1 and has_shape(x, a.shape[:-1])):
        x, shape = x[..., None], (*shape, 1)
    return [_lu_solve(Result(shape, lu.dtype), lu, pivots, x, left=left), None, None, info]


@_up_to(32, "linalg_inv_ex")
def _inverse(out: Sequence[Result], a: Tensor) -> list[Tensor]:
    lu, pivots, info = _lu(a)
    return [_lu_solve(out[0], lu, pivots, _identity((), *a.shape[-2:]), left=True), info]


@lowers("lu_unpack")
def _lu_unpack(
    out: Sequence[Result], lu: Tensor, pivots: Tensor, has_data: bool = True, has_pivots: bool = True
) -> Any:
    results = [full(part.shape, 0, part.dtype) for part in out]
    if has_pivots:
        order = _row_order(pivots, lu.shape[-2])
        results[0] = _matrices(out[0].shape, lambda b, i, j: order(*b, j) == i)
    if has_data:
        results[1] = _matrices(
            out[1].shape, lambda b, i, j: select(i > j, lu(*b, i, j), (i == j).astype(lu.dtype))
        )
        results[2] = _matrices(out[2].shape, lambda b, i, j: select(i <= j, lu(*b, i, j), 0))
    return results


def _signed_diagonal(a: Tensor) -> Tensor:
    """Its product is the determinant."""
    lu, pivots, _ = _lu(a)
    return compute(pivots.shape, lambda *i: select(pivots(*i) == i[-1] + 1, lu(*i, i[-1]), -lu(*i, i[-1])))


@_up_to(32, "_linalg_slogdet")
def _slogdet(out: Sequence[Result], a: Tensor) -> list[Tensor | None]:
    diagonal = _signed_diagonal(a)
    signs = each(lambda v: (v > 0).astype(v.dtype) - (v < 0).astype(v.dtype), diagonal)
    return [tk.prod(signs, -1), tk.sum(tk.log(tk.abs(diagonal)), -1), None, None]


_up_to(32, "linalg_lu_factor_ex")(lambda out, a: _lu(a))
_up_to(32, "linalg_lu")(lambda out, a: _lu_unpack(out, *_lu(a)[:2]))
_up_to(32, "_linalg_det")(lambda out, a: [tk.prod(_signed_diagonal(a), -1), None, None])


# QR, by Householder's reflections. Column k holds the k-th vector below the diagonal, where it is 1.


def _reflect(x: Tensor, vector: Tensor, tau: Tensor) -> Tensor:
    sums = tk.sum(_matrices(x.shape, lambda b, i, j: vector(*b, i) * x(*b, i, j)), -2)
    return _matrices(x.shape, lambda b, i, j: x(*b, i, j) - tau(*b) * vector(*b, i) * sums(*b, j))


def _geqrf(given: Tensor) -> list[Tensor]:
    *batch, rows, columns = given.shape

    def eliminate(k: Expr, a: Tensor, taus: Tensor) -> list[Tensor]:
        below = compute([*batch, rows], lambda *i: select(i[-1] > k, a(*i, k), 0))
        head, scale = compute(batch, lambda *b: a(*b, k, k)), tk.max(tk.abs(below), -1)
        squares = tk.sum(compute(below.shape, lambda *i: (below(*i) / scale(*i[:-1])) ** 2), -1)
        beta = each(
            lambda h, s, q: select(s == 0, h, -te.copysign(te.hypot(h, s * te.sqrt(q)), h)),
            head,
            scale,
            squares,
        )
        tau = each(lambda h, s, beta: select(s == 0, 0, (beta - h) / beta), head, scale, beta)
        gap = each(lambda h, s, beta: select(s == 0, 1, h - beta), head, scale, beta)
        vector = compute(below.shape, lambda *i: select(i[-1] == k, 1, below(*i) / gap(*i[:-1])))
        reflected = _reflect(a, vector, tau)

        def element(b: Sequence[Expr], i: Expr, j: Expr) -> Expr:
            own = select(j == k, select(i == k, beta(*b), vector(*b, i)), reflected(*b, i, j))
            return select((i >= k) & (j >= k), own, a(*b, i, j))

        return [
            _matrices(a.shape, element),
            compute(taus.shape, lambda *i: select(i[-1] == k, tau(*i[:-1]), taus(*i))),
        ]

    count = least(rows, columns)
    start = [_real(given), full([*batch, count], 0, tk.float64)]
    return start if same(count, 0) else iterate(count, eliminate, *start)


def _times_q(vectors: Tensor, taus: Tensor, x: Tensor, transpose: bool) -> Tensor:
    vectors, taus, count = _real(vectors), _real(taus), taus.shape[-1]

    def apply(step: Expr, x: Tensor) -> list[Tensor]:
        k = step if transpose else count - 1 - step
        vector = compute(
            x.shape[:-1], lambda *i: select(i[-1] > k, vectors(*i, k), (i[-1] == k).astype("float64"))
        )
        reflected = _reflect(
            _matrices(x.shape, lambda b, i, j: select(i >= k, x(*b, i, j), 0)),
            vector,
            compute(x.shape[:-2], lambda *b: taus(*b, k)),
        )
        return [
            _matrices(
                x.shape,
                lambda b, i, j: select((i >= k) & (taus(*b, k) != 0), reflected(*b, i, j), x(*b, i, j)),
            )
        ]

    return x if same(count, 0) else iterate(count, apply, _real(x))[0]


@_up_to(32, "linalg_householder_product")
def _householder_product(out: Result, vectors: Tensor, taus: Tensor) -> Tensor:
    return _times_q(vectors, taus, _identity(out.shape[:-2], *out.shape[-2:]), False)


@_up_to(32, "ormqr")
def _ormqr(out: Result, vectors: Tensor, taus: Tensor, x: Tensor, left: bool, transpose: bool) -> Tensor:
    return _times_q(vectors, taus, x, transpose) if left else _times_q(vectors, taus, x.mT, not transpose).mT


@_up_to(32, "linalg_qr")
def _qr(out: Sequence[Result], given: Tensor, mode: str) -> list[Tensor]:
    a, taus = _geqrf(given)
    q = full(out[0].shape, 0, a.dtype) if mode == "r" else _householder_product(out[0], a, taus)
    return [q, _matrices(out[1].shape, lambda b, i, j: select(i <= j, a(*b, i, j), 0))]


_up_to(32, "geqrf")(lambda out, a: _geqrf(a))


# Singular values, by Jacobi's rotations. Singular vectors are left to LAPACK, since their signs are its own.


def _orthogonalise(given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`given @ v`, whose columns are orthogonal, with its columns' lengths and the orthogonal matrix `v`."""
    *batch, _, count = given.shape
    given = each(lambda v: provided(te.isfinite(v), v, "the matrix, which must be finite"), _real(given))
    scale = each(lambda v: select(v == 0, 1, v), tk.max(tk.abs(given), (-2, -1), keepdims=True))
    rounds = count // 2 * 2 + 1

    def rotate(step: Expr, a: Tensor, v: Tensor) -> list[Tensor]:
        """Each column meets every other once in `rounds` steps."""
        partner = compute([count], lambda j: select((step - j) % rounds < count, (step - j) % rounds, j))
        squares = tk.sum(a * a, -2)
        products = tk.sum(_matrices(a.shape, lambda b, i, j: a(*b, i, j) * a(*b, i, partner(j))), -2)

        def tangent(*i: Expr) -> Expr:
            j, other = i[-1], partner(i[-1])
            z = (squares(*i[:-1], other) - squares(*i)) / (2 * products(*i))
            t = 1 / (abs(z) + te.sqrt(1 + z * z))
            return select(
                (other == j) | (products(*i) == 0), 0, select((z > 0) | ((z == 0) & (j < other)), t, -t)
            )

        def rotated(x: Tensor) -> Tensor:
            return _matrices(
                x.shape,
                lambda b, i, j: (x(*b, i, j) - t(*b, j) * x(*b, i, partner(j))) / te.sqrt(1 + t(*b, j) ** 2),
            )

        t = compute(squares.shape, tangent)
        return [rotated(a), rotated(v)]

    # Convergence is quadratic, after a number of sweeps that grows as the logarithm of the size.
    a, v = iterate(
        rounds * (6 + 2 * bit_length(count)),
        rotate,
        each(te.div, given, scale),
        _identity(batch, count, count),
    )
    return each(te.multiply, a, scale), each(te.multiply, tk.sqrt(tk.sum(a * a, -2)), scale[..., 0]), v


@_up_to(8, "_linalg_svd")
def _svd(out: Sequence[Result], a: Tensor, is_full: bool, has_vectors: bool) -> list[Tensor | None]:
    if any(same(size, 0) for size in out[1].shape):
        return [None, full(out[1].shape, 0, out[1].dtype), None]
    return [None, top(_orthogonalise(a)[1], -1, out[1].shape[-1], True)[0], None]


def _symmetric(lower: Tensor) -> Tensor:
    return _matrices(lower.shape, lambda b, i, j: lower(*b, maximum(i, j), minimum(i, j)))


@_up_to(8, "_linalg_eigh")
def _eigh(out: Sequence[Result], given: Tensor, triangle: str, has_vectors: bool) -> list[Tensor | None]:
    a = _symmetric(_real(given if triangle == "L" else given.mT))
    # With this added, no eigenvalue is negative, and so they are the singular values.
    shift = tk.max(tk.sum(tk.abs(a), -1), -1)
    lengths = _orthogonalise(_matrices(a.shape, lambda b, i, j: a(*b, i, j) + select(i == j, shift(*b), 0)))[
        1
    ]
    return [tk.sort(each(te.subtract, lengths, shift[..., None])), None]


@_up_to(8, "linalg_pinv.atol_rtol_tensor")
def _pinv(out: Result, given: Tensor, *, atol: Tensor | None, rtol: Tensor | None, hermitian: bool) -> Tensor:
    given = _symmetric(given) if hermitian else given
    a, lengths, v = _orthogonalise(given)
    largest, usual = (
        tk.max(lengths, -1),
        convert(most(*given.shape[-2:]), tk.float64) * torch.finfo(TORCH_DTYPES[out.dtype]).eps,
    )

    def weight(*i: Expr) -> Expr:
        absolute = convert(0 if atol is None else at(atol, i[:-1]), tk.float64)
        relative = select(absolute > 0, 0, usual) if rtol is None else at(rtol, i[:-1])
        # Beyond the number of rows, a column is only rounding error.
        floor = maximum(absolute, relative * largest(*i[:-1]))
        return select((lengths(*i) > floor) & (ranks(*i) < given.shape[-2]), 1 / lengths(*i), 0)

    ranks = tk.argsort(tk.argsort(lengths, descending=True))
    weights = compute(lengths.shape, weight)[..., None, :]
    return tk.matmul(each(te.multiply, v, weights), each(te.multiply, a, weights).mT)
