"""Each family of language models, beside transformers."""

import json

import numpy as np
import pytest
from onnx_text import assert_close
from small_decoders import by_gguf_names, write_gguf

from tensorkiln import llm

pytestmark = pytest.mark.torch

SIZES = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "pad_token_id": 0,
    "eos_token_id": 1,
}
OLD = {"original_max_position_embeddings": 32}
LONG = {"short_factor": [1, 1.1, 1.2, 1.5], "long_factor": [1.0, 2, 4, 8]}
GEMMA = {
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "sliding_window": 7,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 100.0,
}
# A model type, fields of config.json as transformers 4 wrote them, and any keys for a GGUF file.
CASES = {
    "llama": ("llama", {"rope_theta": 500.0}, {".rope.freq_base": 500.0}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}, {}),
    "llama3": (
        "llama",
        {
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                **OLD,
            }
        },
        None,
    ),
    "mistral": ("mistral", {"sliding_window": 9, "head_dim": 24}, None),
    "yarn-mscale": (
        "llama",
        {"rope_scaling": {"type": "yarn", "factor": 4.0, "mscale": 2.0, "mscale_all_dim": 0.5, **OLD}},
        None,
    ),
    "qwen2": (
        "qwen2",
        {"rope_scaling": {"type": "yarn", "factor": 4.0, **OLD}},
        {
            ".rope.scaling.type": "yarn",
            ".rope.scaling.factor": 4.0,
            ".rope.scaling.original_context_length": 32,
        },
    ),
    "qwen2-window": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
        None,
    ),
    "qwen3": ("qwen3", {"head_dim": 32}, {".attention.key_length": 32}),
    "gemma3": (
        "gemma3_text",
        {**GEMMA, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        {
            ".attention.key_length": 32,
            ".attention.sliding_window": 7,
            ".attention.sliding_window_pattern": 2,
            ".rope.freq_base": 1e6,
            ".rope.freq_base_swa": 100.0,
            ".rope.scaling.factor": 8.0,
        },
    ),
    "gemma3-caps": (
        "gemma3_text",
        {**GEMMA, "query_pre_attn_scalar": 20, "final_logit_softcapping": 2.0},
        None,
    ),
    "phi3": ("phi3", {}, {}),
    "phi3-long": (
        "phi3",
        {
            **OLD,
            "partial_rotary_factor": 0.5,
            "sliding_window": 40,
            "rope_scaling": {"type": "longrope", **LONG},
        },
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_logits_match(name, tmp_path):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    kind, fields, keys = CASES[name]
    old_config = json.dumps({"model_type": kind, **SIZES, **fields})
    torch.manual_seed(0)
    theirs = (
        AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(old_config)))
        .eval()
        .requires_grad_(False)
    )
    for weight in theirs.parameters():
        weight += torch.randn_like(weight) / 8
    theirs.save_pretrained(tmp_path, max_shard_size="100KB")
    models = [llm.load(tmp_path)]
    (tmp_path / "config.json").write_text(old_config)
    models.append(llm.load(tmp_path))
    if keys is not None:
        architecture = kind.removesuffix("_text")
        tensors = by_gguf_names(
            {key: weight.numpy() for key, weight in theirs.named_parameters()}, architecture
        )
        models.append(
            llm.load(
                write_gguf(tmp_path / "m.gguf", tensors, architecture, {".block_count": 3, **keys}, False)
            )
        )

    tokens, sessions = (
        np.random.default_rng(0).integers(0, 99, 90).tolist(),
        [model.session() for model in models],
    )
    for end in 20, 21, 32, 33, 89, 90:
        expected = theirs(torch.tensor([tokens[:end]])).logits[0, -1].numpy()
        for session in sessions:
            assert_close(session.feed(tokens[len(session.tokens) : end]).numpy(), expected, 1e-4)


def test_a_trained_model_says_what_it_does_in_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, messages = (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        [{"role": "user", "content": "Why is the sky blue?"}],
    )
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        theirs = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{name} could not be fetched: {error}")
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    tokens = theirs.generate(**inputs, max_new_tokens=40, do_sample=False)[0, inputs["input_ids"].shape[1] :]
    assert "".join(llm.load(name).chat(messages, 40)) == tokenizer.decode(tokens, skip_special_tokens=True)
