"""`tk.compile(module, example_inputs)`."""

import copy
import math
import runpy

import numpy as np
import pytest

import tensorkiln as tk

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error:tensorkiln")]


@pytest.fixture(autouse=True)
def load_torch():
    global torch, nn, Forward, small_bert, small_cnn, tokens
    import torch
    from torch import nn
    from torch_support import Forward, small_bert, small_cnn, tokens

    torch.manual_seed(0)


def check(result, expected):
    torch.testing.assert_close(torch.from_dlpack(result), expected.detach())


def test_a_cnn_keeps_its_weights_and_the_shape_of_its_example():
    model, x = small_cnn(), torch.randn(2, 3, 8, 8)
    before = copy.deepcopy(model.state_dict())
    program = tk.compile(model, x.numpy(), threads=1)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (list(program.inputs), list(program.outputs)) == (["input"], ["output"])
    y = torch.randn_like(x).contiguous(memory_format=torch.channels_last)
    expected = model(y)
    model[0].weight.data.zero_()
    check(program(y), expected)
    with pytest.raises(ValueError, match="input"):
        program(x[:1])


def test_a_transformer_with_named_sizes():
    model, example = small_bert(), tokens(1, 7)
    program = tk.compile(model, example, shapes=dict.fromkeys(example, ("batch", "length")))
    assert list(program.inputs) == ["input_ids", "attention_mask"]
    assert program.outputs["last_hidden_state"].shape == ("batch", "length", 32)
    for inputs in (tokens(1, 2), tokens(3, 40)):
        for name, expected in model(**inputs).items():
            check(program.run(inputs)[name], expected)
    with pytest.raises(ValueError, match="length"):
        program.run(tokens(1, 41))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True}),
        ("LSTM", {"proj_size": 3, "bidirectional": True}),
        ("GRU", {"bias": False}),
        ("RNN", {"nonlinearity": "relu", "bidirectional": True}),
    ],
)
def test_a_recurrent_layer_takes_any_length(kind, options):
    model = getattr(nn, kind)(4, 5, batch_first=True, **options).eval()
    program = tk.compile(model, torch.randn(2, 3, 4), shapes={"input": ("n", "t", 4)})
    for x in torch.randn(1, 1, 4), torch.randn(3, 7, 4):
        for result, expected in zip(program(x), torch.utils._pytree.tree_leaves(model(x)), strict=True):
            check(result, expected)


def test_a_batch_of_one_serves_as_the_example_and_as_an_input():
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    program = tk.compile(model, torch.randn(1, 5, 8), shapes={"src": ("n", "t", 8)}, dims={"n": (1, 4)})
    assert program.inputs["src"].ranges == {"n": (1, 4), "t": (1, None)}
    for x in (torch.randn(1, 1, 8), torch.randn(4, 3, 8)):
        check(program(x), model(x))


def test_nested_arguments_and_results():
    class Nested(nn.Module):
        def forward(self, pair, scale, *, extra, **more):
            total = pair[0] * scale + pair[1] * extra["a"] + more["last"]
            return {"last": total, "again": [total, None, 3], "input": pair[0], "tiny": pair[0] * 0 + 1e-9}

    a, b, c = torch.randn(3, 4)
    program = tk.compile(Nested(), {"last": c, "extra": {"a": a}, "scale": 2, "pair": (a, a)})
    assert list(program.inputs) == ["pair.0", "pair.1", "extra.a", "last"]
    results = program(a, b, last=c, **{"extra.a": c})
    assert list(program.outputs) == ["output.last", "again.0", "input", "tiny"]
    for result, expected in zip(results[:3], [a * 2 + b * c + c] * 2 + [a], strict=True):
        check(result, expected)
    assert (results[3].numpy() == np.float32(1e-9)).all()


@pytest.mark.parametrize(
    ("function", "valid"),
    [
        (lambda _, x: x + 1 if x.shape[0] < 6 else x, (1, 5)),
        (lambda _, x: x + 1 if x.shape[0] != 1 else x, (2, None)),
        (lambda _, x: x.squeeze().softmax(0), (2, None)),
    ],
)
def test_sizes_for_which_the_module_does_something_else_are_refused(function, valid):
    program = tk.compile(Forward(function), torch.randn(4, 3), shapes={"x": ("n", 3)})
    assert program.inputs["x"].ranges == {"n": valid}
    x = torch.randn(valid[0], 3)
    check(program(x), function(None, x))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda _, x: x + x.shape[0] if x.shape[0] % 2 else x, {}, r"n % 2"),
        (lambda _, x: x + 1 if x.shape[0] < 6 else x, {"dims": {"n": (1, 8)}}, "n < 6"),
        (lambda _, x: x + 1 if x.shape[0] > x.shape[1] else x, {}, "n > m|m < n"),
        (lambda _, x: x + torch.ones(4, 1), {}, "n == 4"),
    ],
)
def test_a_condition_that_is_no_range_is_an_error(function, options, message):
    with pytest.raises(ValueError, match=message):
        tk.compile(Forward(function), torch.randn(4, 3), shapes={"x": ("n", "m")}, **options)


def test_delicate_values():
    from torch_support import delicate, delicate_inputs

    inputs = delicate_inputs()
    results = tk.compile(Forward(lambda _, x: delicate(*x)), (inputs,))(*inputs)
    torch.testing.assert_close(
        [*map(torch.from_dlpack, results)], delicate(*inputs), rtol=1e-5, atol=0, equal_nan=True
    )


def test_float64_keeps_the_digits_of_a_parameter():
    x = torch.tensor([-1.0], dtype=torch.float64)
    assert tk.compile(nn.LeakyReLU(0.1), x)(x).item() == -0.1


def test_sizes_follow_pythons_arithmetic():
    def function(_, x):
        n = x.shape[0]
        return nn.functional.pad(x, (0, -n % 4)), x.new_ones(math.ceil(n * 0.6)), -(-n // 3), x + n**0.5

    program = tk.compile(Forward(function), torch.randn(6), shapes={"x": ("n",)})
    for x in map(torch.randn, (1, 8, 25, 35)):
        for result, expected in zip(program(x), function(None, x), strict=True):
            check(result, torch.as_tensor(expected))


def test_sizes_and_branches_that_depend_on_data():
    def function(_, x):
        kept = x[x > 0]
        return kept * kept.shape[0], x.unique(), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    program = tk.compile(Forward(function), torch.randn(6), shapes={"x": ("n",)})
    for x in torch.tensor([2.0, -1, 2, 3]), -torch.ones(3):
        for result, expected in zip(program(x), function(None, x), strict=True):
            check(result, expected)


def test_what_pytorch_refuses_at_run_time_a_program_refuses():
    def function(_, x):
        torch._assert_async((x < 9).all(), "too large")
        return torch.arange(20)[None].gather(1, x[None]) // x

    program = tk.compile(Forward(function), torch.tensor([1, 2]))
    for values, message in ([1, -1], "out of range"), ([1, 0], "divisor"), ([1, 9], "too large"):
        with pytest.raises(tk.Error, match=message):
            program(torch.tensor(values))


def test_random_numbers_come_from_our_generator():
    def function(_, x):
        chances = torch.tensor([0.0, 3, 1])
        picks = torch.multinomial(chances, 4000, True), torch.multinomial(chances.expand(4000, 3), 1)
        draws = torch.rand_like(x), torch.randn(4000) + 2, torch.randint(3, 6, (4000,)), x.bernoulli()
        return *picks, *draws, nn.functional.dropout(x, 0.25), torch.empty(4000).uniform_(2, 4)

    x = torch.full((4000,), 0.3)
    program = tk.compile(Forward(function), x)
    first, second = program(x), program(x)
    assert [a.numpy().mean() for a in first] == pytest.approx([1.25, 1.25, 0.5, 2, 4, 0.3, 0.3, 3], abs=0.1)
    assert all((a.numpy() != b.numpy()).any() for a, b in zip(first, second, strict=True))


def test_every_missing_operator_is_named():
    model = Forward(lambda _, x: torch.linalg.matrix_exp(x).igamma(x))
    with pytest.raises(NotImplementedError, match=r"aten.linalg_matrix_exp, aten.igamma"):
        tk.compile(model, torch.rand(3, 3))


def test_training_mode_is_refused_where_it_matters():
    x, linear, norm = torch.randn(4, 3), nn.Linear(3, 2), nn.BatchNorm1d(3)
    check(tk.compile(linear, (x,))(x), linear(x))
    with pytest.raises(ValueError, match=r"training mode.*eval"):
        tk.compile(nn.Dropout(), x)
    with pytest.raises(ValueError, match=r"running_mean.*eval|num_batches.*eval"):
        tk.compile(norm, x)
    assert norm.training and norm.num_batches_tracked == 0 and not norm.running_mean.any()


def test_a_write_to_an_input_is_refused():
    x = torch.randn(8)
    before = x.clone()
    with pytest.raises(ValueError, match="writes to its input"):
        tk.compile(nn.ReLU(inplace=True), x)
    assert torch.equal(x, before)


def test_a_result_that_is_not_pytorchs_is_refused(monkeypatch):
    from tensorkiln._torch.aten.table import TABLE, lowers

    monkeypatch.setitem(TABLE, torch.ops.aten.tanh.default, None)
    lowers("tanh")(lambda out, x: x)
    with pytest.raises(RuntimeError, match="'output' differs from PyTorch's"):
        tk.compile(nn.Tanh(), torch.randn(4, 3))


def test_the_example(capsys):
    runpy.run_module("examples.torch_model", run_name="__main__")
    assert "batch" in capsys.readouterr().out


def test_mistakes():
    linear, x = nn.Linear(3, 2), torch.randn(4, 3)
    for arguments, options, error, message in [
        ((linear,), {}, TypeError, "needs example inputs"),
        ((linear, (x, x)), {}, TypeError, "Linear.forward"),
        ((linear, [x, x]), {}, TypeError, "put it in a tuple"),
        ((linear, x.double()), {}, NotImplementedError, "Double and Float"),
        ((linear, x), {"shapes": {"input": 4}}, TypeError, "expected sizes and names"),
        ((torch.compile(linear), x), {"shapes": {"x": ("n", 3)}}, ValueError, r"inputs are \['input'\]"),
        ((b"model", x), {}, TypeError, "go with a PyTorch module"),
        ((linear, x), {"shapes": {"x": ("n", 3)}}, ValueError, r"inputs are \['input'\]"),
        ((linear, x), {"shapes": {"input": ("n", "n")}}, ValueError, r"is \(4, 3\)"),
        ((linear, x), {"dims": {"n": 4}}, ValueError, "named in shapes"),
        ((nn.Identity(), x.to(torch.float8_e8m0fnu)), {}, NotImplementedError, "e8m0"),
        ((Forward(lambda _, x: x if x.sum() > 0 else -x), x), {}, NotImplementedError, "data-dependent"),
    ]:
        with pytest.raises(error, match=message) as raised:
            tk.compile(*arguments, **options)
        assert isinstance(raised.value, tk.Error)
