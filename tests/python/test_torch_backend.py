"""`torch.compile(model, backend="tensorkiln")`. A graph that is left to PyTorch warns, which fails a test."""

import copy
import ctypes
import gc
import warnings

import numpy as np
import pytest

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture(autouse=True)
def load_torch():
    global torch, nn, Forward, Spy, small_bert, small_cnn, tokens
    import torch
    from torch import nn
    from torch_support import Forward, Spy, small_bert, small_cnn, tokens

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def programs(monkeypatch):
    """The inputs of each program that has been compiled."""
    from tensorkiln import _core

    made, real = [], _core._compile_lowered

    def record(*args):
        program = real(*args)
        made.append(list(program.inputs))
        return program

    monkeypatch.setattr(_core, "_compile_lowered", record)
    return made


def compiled(model, **options):
    return torch.compile(model, backend="tensorkiln", **options)


def check(fast, model, *args, **kwargs):
    torch.testing.assert_close(fast(*args, **kwargs), model(*args, **kwargs))


def test_a_cnn_has_its_weights_packed_once(programs):
    model = small_cnn()
    fast = compiled(model, options={"threads": 1})
    for _ in range(3):
        check(fast, model, torch.randn(4, 3, 8, 8))
    assert [len(inputs) for inputs in programs] == [1]


def test_a_transformer_at_changing_sizes(programs):
    model = small_bert()
    fast = compiled(model, dynamic=True)
    for batch, length in [(3, 7), (2, 30), (5, 4)]:
        check(fast, model, **tokens(batch, length))
    assert len(programs) == 1


def test_pytorchs_fused_attention(programs):
    layers = [
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True, activation="gelu"),
        nn.MultiheadAttention(8, 2, batch_first=True),
    ]
    for parameter in nn.ModuleList(layers).eval().parameters():
        parameter.normal_(std=0.5)

    def function(x, padding, future):
        y, z = layers[0](x, src_key_padding_mask=padding), layers[1](x, future, padding)
        return layers[2](y, y, y), layers[2](z, z, z, need_weights=False, attn_mask=future)

    padding, future = torch.arange(5) >= torch.tensor([[5], [2], [4]]), torch.ones(5, 5, dtype=bool).triu(1)
    check(compiled(function), function, torch.randn(3, 5, 8), padding, future)
    assert len(programs) == 1


def test_delicate_values():
    from torch_support import delicate, delicate_inputs

    inputs = delicate_inputs()
    torch.testing.assert_close(
        compiled(delicate)(*inputs), delicate(*inputs), rtol=1e-5, atol=0, equal_nan=True
    )


def test_every_change_of_the_weights_is_seen(programs):
    model, x = nn.Linear(64, 64), torch.randn(20, 64)
    fast, other = compiled(model, dynamic=False), torch.randn(30, 64)
    arrays = []
    for change in [
        lambda: None,
        lambda: model.load_state_dict(nn.Linear(64, 64).state_dict()),
        lambda: model.weight.mul_(2),
        lambda: model.weight.data[17, 5].add_(1),
        lambda: setattr(model.weight, "data", torch.randn(64, 64)),
        lambda: setattr(model, "bias", nn.Parameter(torch.randn(64))),
        lambda: arrays.append(model.bias.detach().numpy()),
        lambda: arrays[0].fill(3),
    ]:
        change()
        for each in (x, other, x):  # Two graphs have the same weights.
            check(fast, model, each)
    # Each graph gave up packing after three changes, and does it again once they stop.
    assert [len(inputs) for inputs in programs] == [1] * 6 + [3] * 2
    for _ in range(20):
        check(fast, model, x)
    assert [len(inputs) for inputs in programs[8:]] == [1]


def test_a_write_through_an_older_export_is_seen():
    model, x = nn.Linear(3, 2).requires_grad_(False), torch.randn(4, 3)
    fast = compiled(model)
    for export in (lambda: model.weight, model.bias.detach):
        array = np.from_dlpack(export())
        check(fast, model, x)
        array += 1
        del array
        check(fast, model, x)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_write_through_an_old_pointer_is_seen(rows):
    model, x = nn.Linear(300, 400), torch.randn(rows, 300)
    fast, last = compiled(model), ctypes.c_float.from_address(model.weight[-1, -1].data_ptr())
    for value in (1, 1, 50):
        last.value = value
        check(fast, model, x)


def test_the_weights_of_a_product_with_one_row_are_read_in_place(programs):
    model, x = nn.Linear(3, 2), torch.randn(1, 3)
    for frozen in (False, True):
        check(compiled(model, options={"frozen": frozen}), model, x)
    assert [len(inputs) for inputs in programs] == [3, 1]


def test_compiling_leaves_nothing_on_the_weights():
    model, x = nn.Linear(3, 2), torch.randn(40, 3)
    fast = compiled(model)
    check(fast, model, x)
    assert not torch._C._is_cow_tensor(model.weight)
    torch.utils.swap_tensors(model.weight, nn.Parameter(torch.randn(2, 3)))
    check(fast, model, x)


def test_frozen_weights_are_not_checked():
    model, x = nn.Linear(3, 2), torch.randn(3)
    fast, expected = compiled(model, options={"frozen": True}), model(x)
    fast(x)
    model.bias.add_(1)
    torch.testing.assert_close(fast(x), expected)
    with pytest.raises(Exception, match=r"unknown options \['frozn'\]"):
        compiled(model, options={"frozn": True})(x)


def test_modules_of_one_class_have_a_program_each(programs):
    from tensorkiln._torch.weights import Programs

    models, x = [nn.Linear(3, 2) for _ in range(5)], torch.randn(40, 3)
    fast = compiled(lambda model, x: model(x))
    for model in models * 2:
        torch.testing.assert_close(fast(model, x), model(x))
    assert [len(inputs) for inputs in programs] == [1] * 5
    (holder,) = (x for x in gc.get_objects() if type(x) is Programs and len(x._versions) == 5)
    del models[1:], model
    gc.collect()
    assert len(holder._versions) == 1


def test_writes_to_inputs_and_buffers(programs):
    def step(self, x):
        self.total.add_(x.sum(0))
        x[1].mul_(2)
        return self.total * x

    model = Forward(step, total=nn.Buffer(torch.zeros(3)))
    twin, x = copy.deepcopy(model), torch.randn(2, 3)
    fast, y = compiled(model), x.clone()
    for _ in range(3):
        torch.testing.assert_close((fast(x), x, model.total), (twin(y), y, twin.total))
    assert len(programs) == 1


def test_results_share_memory_and_have_strides_as_in_pytorch(programs):
    def function(x):
        y = x * torch.tensor([1.0, 2.0, 3.0, 4.0])
        return y, y[1:].t(), y.split(2, 1)[1], y, x[0], x * 1, y.clone(), y.shape[0]

    def layout(x, results):
        owners = [t.untyped_storage().data_ptr() for t in (x, *results[:-1])]
        return [owners.index(owner) for owner in owners], [
            (t.stride(), t.storage_offset()) for t in results[:-1]
        ]

    fast = compiled(function)
    for x in (torch.randn(3, 4), torch.randn(4, 5).t(), torch.randn(8, 12)[::2, 1::3]):
        check(fast, function, x)
        assert layout(x, fast(x)) == layout(x, function(x))
    assert programs


def test_graph_breaks_and_numbers(programs):
    def function(x, count, scale):
        y = x.sin() * scale + count
        return y.repeat(count) if y.sum() > 0 else -y

    fast = compiled(function)
    for count, scale in [(2, 0.5), (3, 0.25), (4, 0.75), (-9, 0.5)]:
        check(fast, function, torch.randn(5), count, scale)
    assert len(programs) >= 3


def test_autocast(programs):
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    fast = compiled(model)
    with torch.autocast("cpu", torch.bfloat16):
        assert fast(x).dtype == torch.bfloat16
        check(fast, model, x)
    check(fast, model, x)
    assert len(programs) == 2


def test_gradients_are_left_to_pytorch():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    with torch.enable_grad(), pytest.warns(UserWarning, match=r"torch\.no_grad"):
        gradients = [torch.autograd.grad(f(x).square().sum(), model.weight) for f in (compiled(model), model)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: nn.functional.dropout(x.sin()).cos(), "native_dropout.*random"),
        (lambda x: torch.rand_like(x) * x.sin() + torch.randn_like(x.cos()), "rand_like.*randn_like"),
        (lambda x: torch.linalg.eigh(x.sin())[1].cos(), "eigh"),
        (lambda x: torch.linalg.inv(x.sin().repeat(11, 11) + 9 * torch.eye(33)).cos(), "faster"),
        (lambda x: torch.linalg.matrix_exp(torch.linalg.matrix_exp(x.sin()).t() / 9).cos(), "matrix_exp$"),
    ],
)
def test_an_operator_that_is_left_to_pytorch_runs_there_alone(function, reason):
    x, fast = torch.randn(3, 3), compiled(function)
    with pytest.warns(UserWarning, match=f"^tensorkiln.*{reason}") as heard:
        fast(x)
    assert len([w for w in heard if "tensorkiln" in str(w.message)]) == 1
    torch.manual_seed(1)
    with Spy() as operators:
        result = fast(x)
    assert not {"sin", "cos"} & operators
    torch.manual_seed(1)
    torch.testing.assert_close(result, function(x))


def test_sizes_and_weights_pass_around_a_custom_operator(programs):
    @torch.library.custom_op("tensorkiln_test::positives", mutates_args=["calls"])
    def positives(x: torch.Tensor, calls: torch.Tensor) -> torch.Tensor:
        calls += 1
        return x[x[:, 0] > 0]

    positives.register_fake(lambda x, calls: x.new_empty(torch.library.get_ctx().new_dynamic_size(), 3))
    first, second = nn.Linear(3, 3), nn.Linear(3, 2)

    def function(x, calls):
        kept = positives(first(x.flatten(0, 1)), calls)
        return second(kept).sum(0) / x.shape[1] + kept.shape[0]

    fast, calls = compiled(function, dynamic=True, fullgraph=True), torch.zeros(())
    with warnings.catch_warnings(action="ignore"):
        for shape in (4, 5, 3), (6, 7, 3):
            check(fast, function, torch.randn(shape), calls)
    assert (len(programs), calls.item()) == (2, 4)


def test_an_argument_that_a_lowering_does_not_take_is_refused(monkeypatch):
    from tensorkiln._torch.aten.table import TABLE, lowers

    monkeypatch.setitem(TABLE, torch.ops.aten.add.Tensor, None)
    lowers("add.Tensor")(lambda out, a, b: a + b)
    x = torch.randn(3)
    check(compiled(lambda x: x + x), lambda x: x + x, x)
    with pytest.warns(UserWarning, match=r"add.Tensor \(alpha=2 is not supported\)"):
        torch.testing.assert_close(compiled(lambda x: torch.add(x, x, alpha=2))(x), 3 * x)


def test_every_lowering_takes_the_arguments_that_have_no_default():
    from tensorkiln._torch.aten.table import TABLE

    for operator, lowering in TABLE.items():
        args, _ = lowering.bind(operator, {a.name: a.default_value for a in operator._schema.arguments})
        assert len(args) <= lowering.positional


def test_a_result_that_is_not_pytorchs_is_never_returned(monkeypatch):
    from tensorkiln._torch.aten.table import TABLE, lowers

    monkeypatch.setitem(TABLE, torch.ops.aten.sin.default, None)
    lowers("sin")(lambda out, x: x)
    fast = compiled(lambda x: x.sin())
    with pytest.warns(UserWarning, match="differs from PyTorch's"):
        check(fast, torch.sin, torch.randn(4, 3))
    check(fast, torch.sin, torch.randn(4, 3))


def test_a_constant_result_is_new_in_each_call():
    fast, x = (
        compiled(lambda x: (torch.ones(100), torch.ones(100), torch.cat([x, x + 1], 1))),
        torch.ones(2, 3),
    )
    for _ in range(3):
        first, second, joined = fast(x)
        assert first.add_(1).sum() == 200 and second.sum() == 100 and joined.is_contiguous()
