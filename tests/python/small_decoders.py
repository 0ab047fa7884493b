"""Tiny language models with random weights, as the files that people have."""

import json
import struct

import gguf
import numpy as np
from onnx_text import noise

TEMPLATE = """{% for message in messages %}<|start|>{{ message.role }}
{{ message.content | trim }}<|end|>
{% endfor %}{% if add_generation_prompt %}<|start|>assistant
{% endif %}"""
SPECIAL = ["<|start|>", "<|end|>"]
VOCABULARY = 256 + len(SPECIAL) + 2
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 700,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "eos_token_id": 1,
}


def tokens():
    """A token for each byte, so most characters take several."""
    from tokenizers.pre_tokenizers import ByteLevel

    return [*SPECIAL, *sorted(ByteLevel.alphabet()), "th", "the"]


def llama_weights(width=64, layers=2):
    """By transformers' names. It has four heads, and two of keys."""
    shapes = {"embed_tokens": (VOCABULARY, width), "norm": (width,)}
    parts = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    parts |= {f"self_attn.{it}_proj": (width // (2 if it in "kv" else 1), width) for it in "qkvo"}
    parts |= {
        "mlp.gate_proj": (2 * width, width),
        "mlp.up_proj": (2 * width, width),
        "mlp.down_proj": (width, 2 * width),
    }
    shapes |= {f"layers.{i}.{name}": shape for i in range(layers) for name, shape in parts.items()}
    return {
        f"model.{name}.weight": noise(*shape, seed=seed) / shape[1] ** 0.5
        if shape[1:]
        else 1 + noise(*shape, seed=seed) / 5
        for seed, (name, shape) in enumerate(shapes.items())
    }


def safetensors_bytes(tensors):
    header, offset = {}, 0
    for name, array in tensors.items():
        kind = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}[array.dtype.name]
        header[name] = {
            "dtype": kind,
            "shape": array.shape,
            "data_offsets": [offset, offset := offset + array.nbytes],
        }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(array.tobytes() for array in tensors.values())


def write_folder(folder, weights=None, template=TEMPLATE, **config):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    (folder / "model.safetensors").write_bytes(safetensors_bytes(weights or llama_weights()))
    tokenizer = Tokenizer(
        models.BPE({token: i for i, token in enumerate(tokens())}, [("t", "h"), ("th", "e")])
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": template, "eos_token": SPECIAL[1]})
    )
    return folder


def by_gguf_names(weights, architecture="llama", head_size=16):
    """As llama.cpp's converter lays them out."""
    names = gguf.get_tensor_name_map(
        {name: it for it, name in gguf.MODEL_ARCH_NAMES.items()}[architecture], 8
    )
    converted = {}
    for name, array in weights.items():
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            array = array.reshape(-1, 2, head_size // 2, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            array = array + 1
        converted[names.get_name(name, try_suffixes=(".weight", ".bias"))] = array
    return converted


def write_gguf(path, tensors=None, architecture="llama", keys=None, tokenizer=True, **options):
    """A tensor is an array, or bytes and their type. A key that starts with a dot is the architecture's."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    all_keys = {
        ".block_count": 2,
        ".embedding_length": 64,
        ".attention.head_count": 4,
        ".attention.head_count_kv": 2,
    }
    all_keys |= {".context_length": 700, ".attention.layer_norm_rms_epsilon": 1e-5}
    if tokenizer:
        kinds = [3 if token in SPECIAL else 1 for token in tokens()]
        parts = {
            "model": "gpt2",
            "pre": "gpt-2",
            "tokens": tokens(),
            "token_type": kinds,
            "merges": ["t h", "th e"],
            "eos_token_id": 1,
        }
        all_keys |= {f"tokenizer.ggml.{key}": value for key, value in parts.items()} | {
            "tokenizer.chat_template": TEMPLATE
        }
    for key, value in (all_keys | (keys or {})).items():
        writer.add_key_value(
            architecture + key if key[0] == "." else key, value, gguf.GGUFValueType.get_type(value)
        )
    for name, tensor in (by_gguf_names(llama_weights()) if tensors is None else tensors).items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
