"""Whole models against PyTorch and ONNX Runtime: small ones with `--all`, and full-size with `--models`."""

import numpy as np
import pytest

import tensorkiln as tk
from bench import corpus


def error_of(program, model):
    [output] = program.run(model.inputs).values()
    return corpus.relative_error(output.to("cpu").numpy(), model.expected)


def exported(architecture, folder):
    from bench import export

    export.export(architecture, folder)
    return corpus.Model.from_folder(folder)


def small(family):
    import torch
    from torchvision.models import MobileNetV2, ResNet, VisionTransformer, convnext, efficientnet, resnet

    from bench import export

    def vision(module, dynamo=True):
        return export.Architecture(module, {"image": torch.randn(2, 3, 40, 40)}, dynamo=dynamo)

    stages = [efficientnet.MBConvConfig(1, 3, 1, 16, 8, 1), efficientnet.MBConvConfig(4, 5, 2, 8, 24, 2)]
    blocks = [convnext.CNBlockConfig(12, 24, 1), convnext.CNBlockConfig(24, None, 1)]
    families = {
        "resnet": lambda: vision(ResNet(resnet.BasicBlock, [1, 1, 1, 1], 10), dynamo=False),
        "mobilenet": lambda: vision(MobileNetV2(10, 0.5, [[1, 16, 1, 1], [6, 24, 2, 2]])),
        "efficientnet": lambda: vision(efficientnet.EfficientNet(stages, 0.0, num_classes=10)),
        "convnext": lambda: vision(convnext.ConvNeXt(blocks, num_classes=10), dynamo=False),
        "vit": lambda: vision(VisionTransformer(40, 8, 2, 2, 24, 48, num_classes=10)),
        "bert": lambda: export.bert(2, 48, length=19, vocab_size=100, num_attention_heads=4),
        "gpt2": lambda: export.gpt2(length=9, vocab_size=100, n_layer=2, n_embd=32, n_head=4),
    }
    torch.manual_seed(0)
    architecture = families[family]()
    export.randomize(architecture)
    return architecture


@pytest.mark.torch
@pytest.mark.parametrize("family", ["resnet", "mobilenet", "efficientnet", "convnext", "vit", "gpt2"])
def test_a_small_model_matches_pytorch(family, tmp_path):
    model = exported(small(family), tmp_path)
    assert error_of(tk.compile(model.path), model) <= corpus.TOLERANCE


@pytest.mark.torch
def test_a_small_bert_matches_pytorch_at_any_shape(tmp_path):
    import torch

    architecture = small("bert")
    program = tk.compile(exported(architecture, tmp_path).path)
    for batch, length in [(1, 19), (3, 7), (2, 61), (1, 1)]:
        ids = torch.randint(100, (batch, length))
        mask = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
        expected = architecture.module(ids, mask).detach().numpy()
        assert corpus.relative_error(program(ids, mask).numpy(), expected) <= corpus.TOLERANCE


@pytest.mark.torch
@pytest.mark.parametrize("name", ["minilm", "mobilenet_v2"])
def test_a_full_size_model_matches_pytorch_on_a_device(name, accelerator, tmp_path):
    is_there = (corpus.default_folder() / name).exists()
    model = corpus.load(name, corpus.default_folder() if is_there else tmp_path)
    assert error_of(tk.compile(model.path, device=accelerator), model) <= corpus.TOLERANCE


@pytest.mark.models
@pytest.mark.parametrize("accelerator", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", corpus.EXPORTED)
def test_every_full_size_model_matches_pytorch_on_a_gpu(name, accelerator):
    model = corpus.load(name, corpus.default_folder())
    assert error_of(tk.compile(model.path, device=accelerator), model) <= corpus.TOLERANCE


@pytest.mark.models
@pytest.mark.parametrize("name", corpus.EXPORTED)
def test_a_full_size_model_matches_pytorch(name):
    model = corpus.load(name, corpus.default_folder())
    assert error_of(tk.compile(model.path), model) <= corpus.TOLERANCE


@pytest.mark.models
def test_trained_minilm_matches_onnxruntime_from_one_compile():
    program = tk.compile(corpus.fetch_minilm())
    for batch, length in [(1, 128), (3, 7), (2, 61)]:
        assert error_of(program, corpus.trained_minilm(batch, length)) <= corpus.TOLERANCE


@pytest.mark.models
@pytest.mark.parametrize("dynamo", [True, False])
def test_trained_resnet18_matches_pytorch(dynamo, tmp_path):
    import timm
    import torch

    from bench import export

    module = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    image = torch.from_numpy(np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32))
    model = exported(export.Architecture(module, {"image": image}, dynamo=dynamo), tmp_path)
    assert error_of(tk.compile(model.path), model) <= corpus.TOLERANCE
