"""Writes the fuzzers' first inputs: `python tests/fuzz/seeds.py FOLDER` fills a folder for each reader."""

import contextlib
import json
import sys
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

import gguf
import numpy as np
import onnx
import small_decoders
import test_kiln_graphs as examples
from kiln_outsider import sections_of
from onnx.backend.test.case.node import collect_testcases
from onnx_text import model
from random_graphs import random_graph

import tensorkiln as tk

LARGEST = 8192


def with_constant_inputs(case):
    """Small inputs that are initializers reach the code that reads axes, pads and shapes while compiling."""
    source = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in list(zip(case.model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        if getattr(value, "size", LARGEST) <= 16:
            source.graph.initializer.append(onnx.numpy_helper.from_array(value.copy(), port.name))
            source.graph.input.remove(port)
    return source


def with_named_sizes(source):
    source = onnx.ModelProto.FromString(source.SerializeToString())
    for port in source.graph.input[:1]:
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            size.dim_param = f"n{axis}"
    return source


def onnx_models():
    for case in collect_testcases(None):
        # An operator's expansion is slow to lower, and has nothing that the other cases lack.
        if "_expanded" not in case.name:
            fixed = with_constant_inputs(case)
            yield from (case.model, fixed, with_named_sizes(fixed))
    for seed in range(100):
        builder, outputs = random_graph(seed)
        yield builder.model(outputs)
    yield model("""g (float[n] x) => (float y) { y = local.f<by = 2.0>(x) }
        <domain: "local", opset_import: ["" : 19]>
        f <by> (a) => (b) { b = LeakyRelu<alpha: float = @by>(a) }""")


def as_fuzzer_input(path):
    """See fuzz_kiln.cpp."""
    sections = sections_of(path.read_bytes())
    fields = b""
    for tag, content in enumerate([sections["manifest"], sections["weights"], bytes(16)], 1):
        # Any message of one bytes field has the length and the content after its first byte.
        fields += bytes([tag << 3 | 2]) + onnx.TensorProto(raw_data=content).SerializeToString()[1:]
    return fields


def language_models(scratch):
    """Pairs of a reader and a model with one layer, in the smallest sizes that work."""
    weights = small_decoders.llama_weights(8, 1)
    weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"][:4]
    config = small_decoders.CONFIG | {"hidden_size": 8, "num_hidden_layers": 1}
    for scaling in (
        None,
        {"type": "yarn", "factor": 2},
        {"type": "longrope", "long_factor": [2], "short_factor": [1]},
    ):
        text = json.dumps(config | {"rope_scaling": scaling}).encode()
        yield "safetensors", text + b"\0" + small_decoders.safetensors_bytes(weights)
    keys = {".block_count": 1, ".embedding_length": 8}
    yield (
        "gguf",
        small_decoders.write_gguf(
            scratch, small_decoders.by_gguf_names(weights, head_size=2), keys=keys, tokenizer=False
        ).read_bytes(),
    )
    weights = small_decoders.llama_weights(32, 1)
    weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"][:4]
    kind = gguf.GGMLQuantizationType.Q4_0
    tensors = {
        name: (gguf.quantize(array, kind), kind) if array.ndim == 2 else array.astype(np.float16)
        for name, array in small_decoders.by_gguf_names(weights, head_size=8).items()
    }
    keys |= {".embedding_length": 32, "tokenizer.ggml.tokens": ["a", "<|im_end|>"]}
    yield "gguf", small_decoders.write_gguf(scratch, tensors, keys=keys, tokenizer=False).read_bytes()


def main(folder):
    def keep(reader, name, data):
        (folder / reader).mkdir(parents=True, exist_ok=True)
        if len(data) <= LARGEST:
            (folder / reader / f"seed-{name}").write_bytes(data)

    saved = folder / "scratch.kiln"
    for number, source in enumerate(onnx_models()):
        keep("onnx", number, source.SerializeToString())
        # The operators are the other fuzzer's work, so this one needs only a sample.
        if number % 16 == 1 and source.ByteSize() <= LARGEST:
            with contextlib.suppress(tk.Error):
                tk.Graph.from_onnx(source).save(saved)
                keep("kiln", number, as_fuzzer_input(saved))
    for function in examples.OPERATORS:
        examples.with_operator(function, saved)
        keep("kiln", function.__name__, as_fuzzer_input(saved))
    for number, (reader, data) in enumerate(language_models(saved)):
        keep(reader, number, data)
    saved.unlink()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
