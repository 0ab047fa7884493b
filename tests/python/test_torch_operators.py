"""ATen's operators through `torch.compile`, beside eager PyTorch. Anything that is left to PyTorch warns."""

import math

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error:tensorkiln")]


@pytest.fixture(autouse=True)
def load_torch():
    global torch, F
    import torch
    from torch.nn import functional as F

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def check(function, *calls, dynamic=False, **tolerances):
    fast = torch.compile(function, backend="tensorkiln", dynamic=dynamic, fullgraph=True)
    for args in calls:
        torch.testing.assert_close(fast(*args), function(*args), equal_nan=True, **tolerances)


@pytest.mark.parametrize(
    ("dtype", "dynamic", "step"),
    [
        ("float32", False, 10),
        ("float32", True, 20),
        *((dtype, False, 40) for dtype in ("float16", "bfloat16", "float64", "int64")),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_part_of_pytorchs_own_samples(dtype, dynamic, step):
    from tools.opinfo_sweep import OPERATORS, run_sample, samples_of

    outcomes = {
        (name, index): run_sample(name, sample, getattr(torch, dtype), dynamic)
        for name in list(OPERATORS)[len(dtype) :: step]
        for index, sample in samples_of(name, getattr(torch, dtype), 1, seed=0)[0]
    }
    assert not {key: reason for key, (status, reason) in outcomes.items() if status == "wrong"}
    assert [status for status, _ in outcomes.values()].count("compiled") >= 0.75 * len(outcomes)


def test_sizes_and_numbers_follow_pythons_arithmetic():
    def function(x, k):
        n = x.shape[0]
        lengths = -(-n // 3), math.ceil(n * 0.6), int(n / 1.3), (2 - n) % 5 + 2, n * n // (n - 2)
        return [x.new_ones(length) for length in lengths], x + (k - n) // 4, x * n**-0.5, x[k:] * 2, x.roll(k)

    check(function, *((torch.randn(n), k) for n, k in [(12, 3), (25, -7), (10, -2), (91, 5)]), dynamic=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_scalars_are_rounded_to_a_half_type_just_where_pytorch_rounds_them(dtype):
    def function(x, s):
        sums = x - 1000.3, 1000.3 - x, x - s, torch.addcmul(x, x, -s / 1000)
        return sums, s * x, x * s, s / x, 1.1**x, x**1.3, x // 0.1, x.div(0.1, rounding_mode="trunc")

    x = torch.tensor([1000, 1.5, 50, -3, 0.7], dtype=getattr(torch, dtype))
    check(function, (x, torch.tensor(1000.3)))


def test_index_fill_counts_from_the_end():
    check(lambda x, index: x.index_fill(1, index, 2.0), (torch.randn(3, 4), torch.tensor([0, -1])))


def test_ties_in_a_sort_do_not_count_as_a_wrong_result():
    order = torch.compile(lambda x: (x > 0).long().argsort(descending=True), backend="tensorkiln")
    x = torch.randn(40)
    assert torch.equal(order(x), (x > 0).long().argsort(descending=True, stable=True))


def test_a_mask_takes_no_more_values_than_it_has_places():
    assign = torch.compile(lambda x, new: x.index_put((x > 0,), new), backend="tensorkiln")
    new = torch.tensor([5.0, 6])
    assert assign(torch.tensor([1.0, -1, 1]), new).tolist() == [5, -1, 6]
    with pytest.raises(RuntimeError, match="shape mismatch"):
        assign(torch.tensor([1.0, -1, -1]), new)


def test_casts():
    def function(x):
        narrow = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool, torch.float16
        return [x.to(dtype) for dtype in narrow], x.long().to(torch.int8)

    x = torch.tensor([-3.7, -1, -0.0, 0.5, 200, 300, 7e4, 3e9, -3e9, 1e19, math.inf, -math.inf, math.nan])
    check(function, [x], [x.double()], rtol=0, atol=0)


def test_integers_wrap_and_shift_as_in_pytorch():
    def function(a, b):
        small = a.to(torch.int8)
        return a << b, a >> b, small * 100, small > 2.5, small.to(torch.uint8) - 7, a.gcd(b), a.lcm(b), a**3

    check(function, [torch.tensor([5, -5, 2**40, 0, -77, 12]), torch.tensor([1, 64, -1, 0, 63, 18])])


def test_half_types_are_summed_in_float32():
    def function(x, q):
        sums = x.sum(), x.mean(), x.cumsum(0), x @ x, F.layer_norm(x * x.cumsum(0), x.shape), x.softmax(0)
        return sums, F.scaled_dot_product_attention(q, q, q), F.avg_pool1d(x[None], 3000)

    q = torch.randn(1, 2, 5, 64) * 150
    check(
        function, *([torch.ones(3000, dtype=dtype), q.to(dtype)] for dtype in (torch.float16, torch.bfloat16))
    )


def test_attention():
    def function(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return attend(q, k, v, mask, enable_gqa=True), attend(q[:, :2], k, v, is_causal=True, scale=0.3)

    def inputs(queries, keys):
        q, (k, v) = torch.randn(3, 6, queries, 8), torch.randn(2, 3, 2, keys, 8)
        mask = torch.rand(3, 1, queries, keys) > 0.3
        mask[1, 0, 2], q[0, 1, -1, 0], k[2, 0, 20, 0] = False, math.nan, math.nan
        return q, k, v, mask

    check(function, inputs(33, 40), inputs(50, 35), dynamic=True)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, i: F.embedding(i, x), -1),
        (lambda x, i: x[i], -5),
        (lambda x, i: x.index_select(1, i), -1),
        (lambda x, i: x.gather(0, i[None]), 4),
        (lambda x, i: x.scatter(0, i[None], 1.0), -1),
        (lambda x, i: x.index_add(0, i, x[:2]), -1),
        (lambda x, i: x[:, :1].index_select(1, i - 1), 2),
        (lambda x, i: F.cross_entropy(x[:2], i), -1),
        (lambda x, i: x.long()[0, :2] // i, 0),
        (lambda x, i: 7 % i, 0),
    ],
)
def test_a_bad_index_or_divisor_raises_pytorchs_error(function, bad):
    fast, x = torch.compile(function, backend="tensorkiln"), torch.randn(4, 4)
    fast(x, torch.tensor([1, 1]))
    with pytest.raises((IndexError, RuntimeError)) as expected:
        function(x, torch.tensor([1, bad]))
    with pytest.raises(expected.type):
        fast(x, torch.tensor([1, bad]))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_interpolation_reads_the_same_pixels(mode):
    def function(x):
        options = [{"scale_factor": 1.3}, {"scale_factor": (0.6, 3)}, {"size": (3, 82)}]
        options += [{"size": (4, 5), name: True} for name in ("antialias", "align_corners") if "bi" in mode]
        return [F.interpolate(x, mode=mode, **each) for each in options]

    images = torch.randn(2, 3, 2, 9), torch.randn(2, 3, 3, 190), torch.randn(2, 3, 41, 4)
    check(function, *([x] for x in images), dynamic=True, rtol=1e-4, atol=1e-4)


def test_pooling():
    def function(x):
        options = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
        averages = [F.avg_pool2d(x, **options, **more) for more in ({"count_include_pad": False}, {})]
        largest = F.max_pool2d(x, return_indices=True, **options), F.adaptive_max_pool2d(x, 4, True)
        return averages, largest, F.avg_pool2d(x, 2, divisor_override=3), F.adaptive_avg_pool2d(x, (3, 5))

    x = torch.randn(2, 3, 8, 10).round()
    x[0, 0, 3, 3:5], x[1, :, :4] = math.nan, -math.inf
    check(function, [x], [torch.randn(2, 3, 13, 7)], dynamic=True)


def test_special_functions_keep_their_digits_over_the_whole_range():
    def function(x):
        special = torch.special
        tails = x.erfc(), special.erfcx(x), special.log_ndtr(x), special.ndtri(x.sigmoid()), x.tanh().erfinv()
        gammas = x.lgamma(), x.digamma(), x.polygamma(1), x.abs().polygamma(2), special.zeta(x.abs() + 1, 0.3)
        bessels = special.i0e(x), special.i1(x), special.scaled_modified_bessel_k1(x.abs())
        return tails, gammas, bessels

    x = torch.logspace(-6, 1.4, 150, dtype=torch.float64)
    check(function, [torch.cat([x, -x])], rtol=1e-9, atol=0)


def test_infinities_stay_where_they_are():
    def function(x, unused):
        index = torch.tensor([0, 0, 2])
        greatest = torch.ones(3).scatter_reduce(0, index, x[0], "amax", include_self=False)
        product = torch.baddbmm(unused, x[None, 1:], x[None, 1:].mT, beta=0, alpha=2)
        return x.trace(), x.diag(), x.tril(), greatest, product, torch.xlogy(0 * x[1], x[0]), x.cummax(0)

    x = torch.tensor([[1, -math.inf, -math.inf], [2, 3, 4], [5, 6, 8]])
    check(function, [x, torch.full((1, 2, 2), math.nan)])


def test_results_that_are_empty_or_sized_by_data():
    def function(x, counts):
        ones = torch.ones(3)
        return x.repeat_interleave(counts, 0), torch.native_batch_norm(x, ones, ones, ones, ones, False, 0, 1)

    check(function, *([torch.randn(2, 3), torch.tensor(counts)] for counts in ([2, 3], [0, 1], [0, 0])))


def test_a_nan_is_passed_over_where_pytorch_does_so():
    def function(x):
        ids = torch.tensor([[0, 1], [1, 0]])
        distances = [torch.cdist(x, x, p) for p in (0, 1, math.inf)]
        return (
            distances,
            F.embedding_bag(ids, x, mode="max"),
            F.multi_margin_loss(x, ids[1], reduction="none"),
        )

    check(function, [torch.ones(2, 3)], [torch.tensor([[math.nan, 1, 2], [3, 5, -1]])])


def test_small_matrices():
    def function(a, b):
        linalg, positive = torch.linalg, a @ a.mT + torch.eye(a.shape[-1])
        solved = linalg.solve(a, b), linalg.inv(a), linalg.pinv(b), linalg.solve_triangular(a, b, upper=True)
        values = linalg.det(a), linalg.svdvals(b), linalg.eigvalsh(positive)
        return solved, values, linalg.cholesky(positive), tuple(linalg.qr(b)), tuple(linalg.lu(b))

    calls = [[torch.randn(2, n, k, dtype=torch.float64) for k in (n, m)] for n, m in [(5, 3), (8, 7)]]
    check(function, *calls, dynamic=True)
