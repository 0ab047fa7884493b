"""What the tests of the PyTorch adapters share. It is imported inside them, since PyTorch is optional."""

import torch
from torch import nn


class Forward(nn.Module):
    """A module whose `forward(x)` is `function(self, x)`, and whose parts are the keyword arguments."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


class Spy(torch.profiler.profile):
    """Gives a set, which afterwards has the names of the operators that PyTorch ran."""

    def __enter__(self):
        super().__enter__()
        self.names = set()
        return self.names

    def __exit__(self, *error):
        super().__exit__(*error)
        self.names |= {event.name.removeprefix("aten::") for event in self.events()}


def small_cnn():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.Linear(8, 4))
    model(torch.randn(4, 3, 8, 8))  # Gives the batch norm statistics.
    return model.eval()


def small_bert():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64, "num_hidden_layers": 1}
    return BertModel(BertConfig(vocab_size=50, max_position_embeddings=40, **sizes)).eval()


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length // 2 + 1 :] = 0
    return {"attention_mask": mask, "input_ids": torch.randint(50, (batch, length))}


def delicate(x, counts, query, visible):
    """Operators whose obvious formula is wrong for some values, such as `delicate_inputs` has."""
    attend, wide = nn.functional.scaled_dot_product_attention, x.double() * 1e300
    return (
        *(
            torch.div(counts, by, rounding_mode=mode)
            for mode in ("floor", "trunc")
            for by in (-3, counts.flip(0))
        ),
        x // 0.1,
        x % 0.1,
        7.5 % x,
        x % x[:, None],
        counts % -3,
        torch.atan2(signed := torch.cat([x, -x]), signed[:, None]),
        torch.complex(signed, signed[:, None]).angle(),
        *(
            part[1:].scatter_reduce(0, counts % 2, part, "mean", include_self=keep)
            for part, keep in ((x[:4], False), (counts, True))
        ),
        torch.div(x, x[:, None], rounding_mode="floor"),
        *(f(x) for f in (torch.log1p, torch.expm1, nn.functional.logsigmoid, torch.sign)),
        counts.sign(),
        *(
            x.clamp(min=0),
            x.clamp_max(0),
            x.clamp_max(x[-1]),
            counts.clamp(-1, 2),
            x.clamp_min(x[:, None]),
        ),
        *(x[:0].mean(), query[:, :0].mean(1), x[2:4].mean(0, keepdim=True)),
        torch.logit(x, 0.01),
        *(f(x, x[:, None]) for f in (torch.logaddexp, torch.logaddexp2)),
        *(f(wide) for f in (torch.isinf, torch.isneginf, torch.isposinf)),
        *(attend(query, query, query, mask) for mask in (visible, visible.float().log())),
    )


def delicate_inputs():
    x = torch.tensor([1e-10, -1e-10, 0.3, -0.7, 0, 30, 200, -200, torch.inf, -torch.inf, torch.nan])
    visible = torch.tensor([[False, False, False], [False, True, False], [False, True, True]])
    return x, torch.tensor([2**40 + 1, -7, 5, -(2**53) - 3]), torch.rand(1, 2, 3, 4), visible
