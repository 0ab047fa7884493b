"""Small models from `transformers` and `timm`, with random weights. Each compiles whole, and matches eager
PyTorch at three sizes. A few run with `./dev test --all`, and the others with `--models`."""

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("error:tensorkiln")]

COMMON = {
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "vocab_size": 64,
}
GROUPED = COMMON | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
SEQUENCES = {"d_model": 32, "vocab_size": 64}

DECODERS = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "mistral": GROUPED | {"sliding_window": 6},
    "gemma": GROUPED,
    "gemma2": GROUPED | {"sliding_window": 6},
    "phi3": GROUPED,
    "gpt2": {"n_embd": 32, "n_head": 4, "n_layer": 2, "vocab_size": 64},
}
ENCODERS = {
    "bert": COMMON,
    "roberta": COMMON,
    "deberta-v2": COMMON
    | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
    "modernbert": COMMON | {"pad_token_id": 0, "local_attention": 4},
    "mpnet": COMMON,
    "gpt_neox": COMMON,
    "bloom": {"hidden_size": 32, "n_head": 4, "n_layer": 2, "vocab_size": 64},
    "falcon": {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 64},
    "t5": SEQUENCES | {"d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4},
    "bart": SEQUENCES
    | {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48},
}
# Those with no settings take any size of image.
IMAGES = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_nfnet": {},
    "test_byobnet": {},
    "test_mambaout": {},
    "mobilenetv3_small_050": {},
    "test_vit": {"img_size": 64},
    "swin_tiny_patch4_window7_224": {
        "img_size": 64,
        "window_size": 4,
        "embed_dim": 12,
        "depths": (2, 2),
        "num_heads": (2, 4),
    },
}
QUICK = {"llama", "t5", "test_efficientnet"}


def names(table):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.models) for name in table]


@pytest.fixture(autouse=True)
def load_torch():
    global torch
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def randomized(model):
    """Zeros and ones would hide a missing operator."""
    for name, weight in [*model.named_parameters(), *model.named_buffers()]:
        if weight.is_floating_point() and weight.numel() > 1 and (weight == weight.flatten()[0]).all():
            weight.add_(torch.rand_like(weight) * 0.3) if "mask" not in name else None
    return model.eval()


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, :2] = 0
    return {"input_ids": torch.randint(3, 64, (batch, length)), "attention_mask": mask}


def compiled(function):
    return torch.compile(function, backend="tensorkiln", fullgraph=True, dynamic=True)


def assert_close(result, expected):
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", names(DECODERS))
def test_generation(name):
    from transformers import AutoConfig, AutoModelForCausalLM

    model = randomized(AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **DECODERS[name])))
    options = {
        "max_new_tokens": 4,
        "min_new_tokens": 4,
        "do_sample": False,
        "pad_token_id": 0,
        "eos_token_id": 1,
    }
    options |= {"output_logits": True, "return_dict_in_generate": True}
    prompts = [tokens(2, 7), tokens(3, 9), tokens(2, 12)]
    expected = [model.generate(**prompt, **options) for prompt in prompts]
    model.forward = compiled(model.forward)
    for prompt, wanted in zip(prompts, expected, strict=True):
        result = model.generate(**prompt, **options)
        assert_close((result.sequences, result.logits), (wanted.sequences, wanted.logits))


@pytest.mark.parametrize("name", names(ENCODERS))
def test_text(name):
    from transformers import AutoConfig, AutoModel

    model = randomized(AutoModel.from_config(AutoConfig.for_model(name, use_cache=False, **ENCODERS[name])))
    fast = compiled(model)
    for inputs in tokens(2, 7), tokens(3, 18), tokens(5, 6):
        if model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = inputs["input_ids"][:, 2:].clone()
        assert_close(fast(**inputs)[0], model(**inputs)[0])


@pytest.mark.parametrize("name", names(IMAGES))
def test_images(name):
    import timm

    model = randomized(timm.create_model(name, num_classes=10, **IMAGES[name]))
    fast = compiled(model)
    for batch, height, width in (2, 64, 96), (4, 72, 80), (5, 97, 65):
        x = torch.randn(batch, 3, *((64, 64) if IMAGES[name] else (height, width)))
        assert_close(fast(x), model(x))
