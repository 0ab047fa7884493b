"""Writes a SmolLM2 checkpoint as GGUF files: `python -m bench.export_gguf FOLDER REPOSITORY`.

The float16 file is laid out as llama.cpp's converter does, and llama.cpp's own quantiser makes the others.
"""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from bench import corpus

TYPES = ("Q4_0", "Q4_K_M", "Q8_0")


def _read_json(repository: str, name: str) -> Any:
    return json.loads(Path(hf_hub_download(repository, name)).read_bytes())


def _write_floats(repository: str, path: Path) -> None:
    config, tokenizer = (_read_json(repository, f"{name}.json") for name in ("config", "tokenizer"))
    heads, writer = config["num_attention_heads"], gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size := config["hidden_size"] // heads)

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_read_json(repository, "tokenizer_config.json")["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(hf_hub_download(repository, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # GGUF's Llama rotates neighbours.
            weight = weight.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).reshape(weight.shape)
        stored = weight.half() if weight.ndim == 2 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(folder: str, repository: str) -> None:
    with corpus.staged(Path(folder)) as draft:
        _write_floats(repository, draft / "F16.gguf")
        for kind in TYPES:
            settings = llama_cpp.llama_model_quantize_default_params()
            settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
            if llama_cpp.llama_model_quantize(
                bytes(draft / "F16.gguf"), bytes(draft / f"{kind}.gguf"), ctypes.byref(settings)
            ):
                sys.exit(f"llama.cpp could not make the {kind} file")


if __name__ == "__main__":
    main(*sys.argv[1:])
