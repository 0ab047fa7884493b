"""A PyTorch model, compiled in both ways. It needs `torch`."""

import torch
from torch import nn

import tensorkiln as tk


def main() -> None:
    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)
    model, images = nn.Sequential(*layers).eval(), torch.randn(4, 3, 32, 32)

    # Inside PyTorch: tensors in, tensors out, and later changes to the weights are seen.
    compiled = torch.compile(model, backend="tensorkiln")
    with torch.no_grad():
        expected = model(images)
        torch.testing.assert_close(compiled(images), expected)

    # Out of PyTorch: a program with its own copy of the weights, which can be saved and run without it.
    program = tk.compile(model, images, shapes={"input": ("batch", 3, 32, 32)})
    torch.testing.assert_close(torch.from_dlpack(program(images[:1])), expected[:1])
    print(program)


if __name__ == "__main__":
    main()
