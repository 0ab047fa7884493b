"""`torch.compile(model, backend="tensorkiln")`. A graph that is left to PyTorch warns, which fails a test."""

import copy
import gc

import numpy as np
import pytest

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture(autouse=True)
def load_torch():
    global torch, nn, Forward, small_bert, small_cnn, tokens
    import torch
    from torch import nn
    from torch_support import Forward, small_bert, small_cnn, tokens

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def programs(monkeypatch):
    """The inputs of each program that has been compiled."""
    from tensorkiln import _core

    made, real = [], _core._compile_graph

    def record(graph, **options):
        made.append(list(graph.inputs))
        return real(graph, **options)

    monkeypatch.setattr(_core, "_compile_graph", record)
    return made


def compiled(model, **options):
    return torch.compile(model, backend="tensorkiln", **options)


def check(fast, model, *args, **kwargs):
    torch.testing.assert_close(fast(*args, **kwargs), model(*args, **kwargs))


def test_a_cnn_has_its_weights_packed_once(programs):
    model = small_cnn()
    fast = compiled(model, options={"threads": 1})
    for _ in range(3):
        check(fast, model, torch.randn(2, 3, 8, 8))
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


def test_values_that_the_exporter_gets_wrong():
    from torch_support import delicate, delicate_inputs

    inputs = delicate_inputs()
    torch.testing.assert_close(
        compiled(delicate)(*inputs), delicate(*inputs), rtol=1e-5, atol=0, equal_nan=True
    )


def test_every_change_of_the_weights_is_seen(programs):
    model, x = nn.Linear(64, 64), torch.randn(2, 64)
    fast, other = compiled(model, dynamic=False), torch.randn(3, 64)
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


def test_unchanged_weights_are_not_read_again(monkeypatch):
    from tensorkiln import _core
    from tensorkiln._torch.weights import fingerprint

    with torch.inference_mode():
        weight = torch.randn(300_000)
        first = fingerprint(weight)
        with monkeypatch.context() as patch:
            patch.delattr(_core, "_checksum")
            assert fingerprint(weight) == first
        weight[-1] += 1
        assert fingerprint(weight) != first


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

    models, x = [nn.Linear(3, 2) for _ in range(5)], torch.randn(4, 3)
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
        (lambda x: nn.functional.dropout(x), "random"),
        (lambda x: x + torch.randn_like(x), "random"),
        (lambda x: torch.linalg.eigvalsh(x), "eigh"),
        (lambda x: x.logcumsumexp(0), "no exact translation"),
        (lambda x: x.t().as_strided((2,), (1,)) + 1, "laid out"),
    ],
)
def test_what_cannot_be_compiled_is_left_to_pytorch(function, reason):
    x = torch.randn(3, 3)
    with pytest.warns(UserWarning, match=reason):
        torch.manual_seed(1)
        result = compiled(function)(x)
    torch.manual_seed(1)
    torch.testing.assert_close(result, function(x))


def test_a_result_that_is_not_pytorchs_is_never_returned(monkeypatch):
    from tensorkiln._torch import weights

    monkeypatch.setattr(
        weights,
        "make_constant",
        lambda g, w, real=weights.make_constant: real(g, {k: -v for k, v in w.items()}),
    )
    model = nn.Linear(3, 2)
    fast = compiled(model)
    with pytest.warns(UserWarning, match="differs from PyTorch's"):
        check(fast, model, torch.randn(4, 3))
    check(fast, model, torch.randn(4, 3))
