"""The files of language models: each type, damage, and what is refused."""

import json
import struct
from types import SimpleNamespace

import gguf
import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from host_cpu import targets
from onnx_text import assert_close, assert_same
from small_decoders import (
    VOCABULARY,
    by_gguf_names,
    llama_weights,
    safetensors_bytes,
    write_folder,
    write_gguf,
)
from tensor_support import raises

import tensorkiln as tk
from bench.corpus import relative_error
from tensorkiln import llm

Type = gguf.GGMLQuantizationType
TOKENS = list(range(7, 30))
# Where each block has its float16 factors.
FACTORS = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}


def logits_of(source, tokens=TOKENS):
    return llm.load(source).session().feed(tokens).numpy()


def random_blocks(name, rows, columns, seed):
    """Every bit is random but for the factors, which are of either sign, and make weights of a usual size."""
    (elements, size), random = gguf.GGML_QUANT_SIZES[Type[name]], np.random.default_rng(seed)
    blocks = random.integers(0, 256, (rows * columns // elements, size), np.uint8)
    factors = random.choice([-1, -0.5, 0.7, 1], (len(FACTORS[name]), len(blocks), 1))

    def values(scale):
        for at, factor in zip(FACTORS[name], factors, strict=True):
            blocks[:, at : at + 2] = (factor * scale).astype(np.float16).view(np.uint8)
        return gguf.dequantize(blocks.reshape(rows, -1), Type[name])

    return blocks.reshape(rows, -1), values(columns**-0.5 / values(1).std())


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("name", FACTORS)
@pytest.mark.parametrize("columns", [256, 768])
def test_each_type_multiplies_as_the_gguf_package_says(name, target, columns, monkeypatch):
    """These activations are 8-bit codes already, so only the float sums round."""
    monkeypatch.setenv("TENSORKILN_TARGET", target)
    blocks, values = random_blocks(name, 70, columns, 0)
    graph = tk.Graph()
    x, stored = graph.add_input("x", ("n", columns)), graph.add_constant("w", blocks)
    weights = graph.add_operator(
        "GgufWeights", [stored], {"format": f"gguf:{name.lower()}"}, domain="tensorkiln"
    )
    graph.set_outputs([graph.add_operator("Gemm", [x, weights], {"transB": 1})])
    program = tk.compile(graph)
    assert "int8 by" in program.explain()
    codes = np.random.default_rng(1).integers(-127, 128, (20, columns // 32, 32))
    codes[..., 5] = 127
    rows = (codes * np.linspace(0.01, 0.02, columns // 32)[:, None]).reshape(20, -1).astype(np.float32)
    for count in 1, 2, 20:
        assert_close(program(rows[:count]).numpy(), rows[:count].astype(np.float64) @ values.T)


@pytest.mark.parametrize("name", FACTORS)
def test_a_quantised_model_is_near_its_dequantised_twin(name, tmp_path):
    floats = by_gguf_names(llama_weights(256), head_size=64)
    quantised = dict(floats)
    for seed, (key, array) in enumerate(floats.items()):
        if array.ndim == 2:
            blocks, floats[key] = random_blocks(name, *array.shape, seed)
            quantised[key] = blocks, Type[name]
    files = [
        write_gguf(tmp_path / f"{i}.gguf", it, keys={".embedding_length": 256})
        for i, it in enumerate((quantised, floats))
    ]
    assert relative_error(*map(logits_of, files)) < 0.04
    with raises(ValueError, "quantised already"):
        llm.load(files[0], "int8")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_computed_in_float32(dtype, tmp_path):
    narrow = {name: array.astype(dtype) for name, array in llama_weights().items()}
    expected = logits_of(
        write_folder(tmp_path / "wide", {name: array.astype(np.float32) for name, array in narrow.items()})
    )
    assert_close(logits_of(write_folder(tmp_path / "narrow", narrow)), expected)
    kind = Type.F16 if dtype is np.float16 else Type.BF16
    tensors = {name: (array.view(np.uint8), kind) for name, array in by_gguf_names(narrow).items()}
    assert_close(logits_of(write_gguf(tmp_path / "narrow.gguf", tensors)), expected)


def shard(folder):
    weights = llama_weights()
    places = {name: f"part{i % 3}.safetensors" for i, name in enumerate(weights)}
    for file in set(places.values()):
        (folder / file).write_bytes(
            safetensors_bytes({name: weights[name] for name in weights if places[name] == file})
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "model.safetensors").unlink()
    return folder


def test_files_in_parts_give_the_same_bits(tmp_path):
    assert_same(
        logits_of(shard(write_folder(tmp_path / "parts"))), logits_of(write_folder(tmp_path / "whole"))
    )
    write_gguf(tmp_path / "m.gguf", split_max_tensors=8)
    assert_same(logits_of(tmp_path / "m-00001-of-00003.gguf"), logits_of(write_gguf(tmp_path / "whole.gguf")))
    with raises(ValueError, "one of 3 parts"):
        llm.load(tmp_path / "m-00002-of-00003.gguf")


def test_text_files_as_an_editor_saves_them(tmp_path):
    clean, edited = write_folder(tmp_path / "clean"), write_folder(tmp_path / "édité")
    template = json.loads((edited / "tokenizer_config.json").read_text())["chat_template"]
    (edited / "chat_template.jinja").write_text(template)
    for path in [*edited.glob("*.json"), edited / "chat_template.jinja"]:
        path.write_bytes(
            b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n" * (path.suffix == ".json")
        )
    messages = [{"role": "user", "content": "the"}]
    streams = [llm.load(folder).chat(messages, 5) for folder in (clean, edited)]
    assert list(streams[0]) == list(streams[1]) and streams[0].prompt == streams[1].prompt


def test_without_a_tokenizer_only_text_is_an_error(tmp_path):
    (write_folder(tmp_path) / "tokenizer.json").unlink()
    for source in tmp_path, write_gguf(tmp_path / "m.gguf", tokenizer=False):
        model = llm.load(source)
        assert model.session().feed([3]).shape == (VOCABULARY,)
        with raises(FileNotFoundError, "no tokenizer"):
            model.generate("hello")


def test_a_file_that_is_replaced_does_no_harm_and_one_that_is_overwritten_is_an_error(tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    model, expected = llm.load(path), logits_of(path)
    doubled = {name: 2 * array for name, array in by_gguf_names(llama_weights()).items()}
    write_gguf(tmp_path / "next.gguf", doubled).rename(path)
    assert_same(model.session().feed(TOKENS).numpy(), expected)
    assert_same(logits_of(path), logits_of(write_gguf(tmp_path / "other.gguf", doubled)))
    model = llm.load(path)
    path.write_bytes(b"")
    with raises(OSError, "changed while"):
        model.session().feed(TOKENS)


@pytest.mark.parametrize(
    ("config", "kind", "message"),
    [
        ({"model_type": "mamba"}, NotImplementedError, "architecture 'mamba'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, NotImplementedError, "LlamaForSequence"),
        ({"quantization_config": {"quant_method": "awq"}}, NotImplementedError, "'awq'"),
        ({"rope_scaling": {"rope_type": "spiral"}}, NotImplementedError, "'spiral'"),
        ({"hidden_act": "relu"}, NotImplementedError, "'relu'"),
        ({"hidden_size": "64"}, ValueError, "'hidden_size' must be an integer"),
        ({"hidden_size": 32}, ValueError, "token_embd.weight' is .*, but the configuration"),
        ({"num_hidden_layers": 10**9}, ValueError, "'num_hidden_layers' is 1000000000"),
        ({"num_hidden_layers": 3}, ValueError, "lacks the tensor 'blk.2"),
        ({"num_hidden_layers": 1}, NotImplementedError, "no use for: 'blk.1"),
        ({"num_key_value_heads": 3}, ValueError, "cannot share"),
        ({"tie_word_embeddings": False}, ValueError, "lacks the tensor 'output.weight'"),
    ],
)
def test_a_configuration_is_refused_by_name(config, kind, message, tmp_path):
    with raises(kind, message):
        llm.load(write_folder(tmp_path, **config))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"architecture": "mamba"}, NotImplementedError, "architecture 'mamba'"),
        ({"keys": {".expert_count": 8}}, NotImplementedError, "mixture of experts"),
        ({"keys": {"tokenizer.ggml.model": "bert"}}, NotImplementedError, "tokenizer 'bert'"),
        ({"keys": {"tokenizer.ggml.pre": "novel"}}, NotImplementedError, "pre-tokenizer 'novel'"),
        ({"keys": {"tokenizer.ggml.merges": ["no such"]}}, ValueError, "tokenizer .* is damaged"),
        ({"keys": {"general.alignment": 3}}, ValueError, "alignment is 3"),
        (
            {"tensors": {"w": (np.zeros((1, 66), np.uint8), Type.IQ2_XXS)}},
            NotImplementedError,
            "'w' has the type IQ2_XXS",
        ),
        ({"endianess": gguf.GGUFEndian.BIG}, NotImplementedError, "big-endian"),
    ],
)
def test_a_gguf_file_is_refused_by_name(options, kind, message, tmp_path):
    with raises(kind, message):
        llm.load(write_gguf(tmp_path / "m.gguf", **options))


def with_header(text):
    return struct.pack("<Q", len(text)) + text.encode() + bytes(8)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.gguf", b"", "empty"),
        ("m.gguf", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("m.gguf", b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "tensors where the limit"),
        ("m.gguf", b"GGUF" + struct.pack("<IQQQIIQ", 3, 0, 1, 0, 9, 0, 2**40), "values where the limit"),
        ("m.gguf", b"GGUF" + struct.pack("<IQQQI", 3, 0, 1, 0, 9) + struct.pack("<IQ", 9, 1) * 999, "nested"),
        ("model.safetensors", b"<html>Not found</html>", "HTML page"),
        ("model.safetensors", with_header('{"a": ' + "[" * 10**5 + "]" * 10**5 + "}"), "nested"),
        (
            "model.safetensors",
            with_header('{"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 8]}}'),
            "offsets",
        ),
        (
            "model.safetensors",
            with_header('{"a": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 8]}}'),
            "size -1",
        ),
        (
            "model.safetensors",
            with_header('{"a": {"dtype": "I8", "shape": [8], "data_offsets": [0, 8]}}'),
            "type I8",
        ),
        ("config.json", b'{"model_type": "llama",', "JSON is damaged"),
        ("tokenizer.json", b"{}", "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named(name, content, message, tmp_path):
    (write_folder(tmp_path) / name).write_bytes(content)
    with pytest.raises(tk.Error, match=f"{name}.*{message}"):
        llm.load(tmp_path / name if name.endswith("gguf") else tmp_path)


@pytest.mark.parametrize("name", ["m.gguf", "model.safetensors"])
def test_a_file_that_is_cut_off_anywhere(name, tmp_path):
    write_gguf(write_folder(tmp_path) / "m.gguf")
    whole = (tmp_path / name).read_bytes()
    for length in [*range(9, 6000, 97), len(whole) - 1]:
        (tmp_path / name).write_bytes(whole[:length])
        with raises(ValueError, "cut off"):
            llm.load(tmp_path / name if name.endswith("gguf") else tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the hub's client, over a folder. Gives the names that were downloaded whole."""
    downloaded = []

    class Response:
        def __init__(self, method, file, **options):
            self.content = (tmp_path / file).read_bytes()

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return False

        def iter_bytes(self, size):
            return (self.content[i : i + 999] for i in range(0, len(self.content), 999))

    for name, function in {
        "list_repo_files": lambda repository: [path.name for path in tmp_path.iterdir()],
        "hf_hub_download": lambda repository, file: downloaded.append(file) or tmp_path / file,
        "try_to_load_from_cache": lambda repository, file: None,
        "hf_hub_url": lambda repository, file: file,
        "get_session": lambda: SimpleNamespace(stream=Response),
    }.items():
        monkeypatch.setattr(huggingface_hub, name, function)
    monkeypatch.setattr(huggingface_hub.utils, "hf_raise_for_status", lambda response: None)
    return downloaded


def test_a_name_fetches_a_sharded_checkpoint_and_nothing_else(hub, tmp_path):
    (shard(write_folder(tmp_path)) / "pytorch_model.bin").touch()
    assert_same(logits_of("owner/model"), logits_of(tmp_path))
    assert set(hub) == {path.name for path in tmp_path.iterdir()} - {"pytorch_model.bin"}


def test_a_name_chooses_among_gguf_files(hub, tmp_path):
    for kind in "F32", "Q8_0":
        write_gguf(tmp_path / f"model-{kind}.gguf")
    with raises(ValueError, "choose one GGUF file"):
        llm.load("owner/model")
    llm.load("owner/model:f32")
    llm.load("owner/model/model-Q8_0.gguf")
    assert hub == ["model-F32.gguf", "model-Q8_0.gguf"]


def test_what_is_not_supported_is_refused_before_any_weights_come(hub, tmp_path):
    write_folder(tmp_path, model_type="mamba")
    write_gguf(tmp_path / "a.gguf", keys={"tokenizer.ggml.pre": "novel"})
    write_gguf(tmp_path / "b.gguf", {"w": (np.zeros((1, 66), np.uint8), Type.IQ2_XXS)})
    for name, message in ("", "mamba"), ("/a.gguf", "novel"), ("/b.gguf", "IQ2_XXS"):
        with raises(NotImplementedError, message):
            llm.load("owner/model" + name)
    assert hub == ["config.json"]


def test_a_sentencepiece_vocabulary_joins_by_score_and_falls_back_on_bytes(tmp_path):
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        "a",
        "b",
        "c",
        "ab",
        "bc",
        "▁a",
    ]
    parts = {
        "model": "llama",
        "tokens": pieces,
        "scores": [0.0] * 263 + [-3.0, -1.0, -2.0],
        "token_type": [2, 3, 3] + [6] * 256 + [1] * 7,
        "bos_token_id": 1,
    }
    model = llm.load(
        write_gguf(tmp_path / "m.gguf", keys={f"tokenizer.ggml.{key}": it for key, it in parts.items()})
    )
    tokens = model.encode("abc cabé</s>")
    assert [pieces[token] for token in tokens[:9]] == [
        "<s>",
        "▁a",
        "bc",
        "▁",
        "c",
        "ab",
        "<0xC3>",
        "<0xA9>",
        "<0x3C>",
    ]
    assert model.decode(tokens) == "abc cabé</s>"
