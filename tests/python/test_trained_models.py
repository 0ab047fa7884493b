"""Trained models: exported from PyTorch with both of its exporters, or as they are published."""

import numpy as np
import onnx
import pytest
from onnxruntime_oracle import session_of

import tensorkiln as tk
from bench import corpus

pytestmark = pytest.mark.models
both_exporters = pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])


def exported(name, exporter):
    """The model's path, and its cases: pairs of inputs and PyTorch's outputs."""
    folder = corpus.export_trained(name, exporter, corpus.default_folder())
    cases = zip(corpus.numbered(folder, "inputs"), corpus.numbered(folder, "outputs"), strict=True)
    return folder / "model.onnx", list(cases)


def assert_matches(actual, wanted, tolerance=corpus.TOLERANCE):
    error = corpus.relative_error(actual.numpy(), wanted)
    print(f"relative error: {error:.1e}")
    assert error <= tolerance


@both_exporters
@pytest.mark.parametrize("name", ["whisper", "detr", "t5"])
def test_an_exported_model_matches_pytorch_at_each_shape(name, exporter):
    path, cases = exported(name, exporter)
    program = tk.compile(path)
    for inputs, outputs in cases:
        results = program.run(inputs)
        for port, wanted in outputs.items():
            assert_matches(results[port], wanted)


@both_exporters
def test_distilgpt2_decodes_with_a_growing_cache_and_no_recompile(exporter, monkeypatch, capfd):
    path, steps = exported("distilgpt2", exporter)
    monkeypatch.setenv("TENSORKILN_DUMP", "time")
    program = tk.compile(path)
    assert capfd.readouterr().err

    cache = {name: np.zeros((1, 12, 0, 64), "float32") for name in program.inputs if name.startswith("past")}
    for inputs, outputs in steps:
        logits, *present = program.run(inputs | cache).values()
        assert_matches(logits, outputs["logits"])
        assert logits.numpy()[0, -1].argmax() == outputs["logits"][0, -1].argmax()
        cache = dict(zip(cache, present, strict=True))
    assert len(steps) == 32
    assert cache["past0"].shape[2] == inputs["mask"].shape[1]
    assert not capfd.readouterr().err


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_distilgpt2_in_float16_survives_its_written_out_layer_norms(keep_io_types):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path, steps = exported("distilgpt2", "opset14")
    program = tk.compile(convert_float_to_float16(onnx.load(path), keep_io_types=keep_io_types))
    ports = program.inputs
    cache = {name: tk.zeros((1, 12, 0, 64), ports[name].dtype) for name in ports if name.startswith("past")}
    text = []
    for inputs, _ in steps:
        logits, *present = program.run(inputs | cache).values()
        text.append(logits)
        cache = dict(zip(cache, present, strict=True))
    assert_matches(tk.concat(text, axis=1), np.concatenate([step[1]["logits"] for step in steps], 1), 2e-3)


def test_piper_matches_onnxruntime():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    program, session = tk.compile(path), session_of(path)
    for length in [31, 8]:
        phonemes = np.random.default_rng(length).integers(14, 60, (1, length))
        # The scales are of the noise, of the durations, and of the noise in those.
        feed = {"input": phonemes, "input_lengths": np.int64([length]), "scales": np.float32([0, 1, 0])}
        assert_matches(program(**feed), session.run(None, feed)[0])


def test_quantised_minilm_matches_onnxruntime():
    """Its activations are quantised at run time, so a last bit can move one by a whole step."""
    path = corpus.fetch_minilm("onnx/model_quantized.onnx")
    program, session = tk.compile(path), session_of(path)
    for batch, length in [(1, 128), (3, 7)]:
        real = corpus.trained_minilm(batch, length)
        [wanted] = session.run(None, real.inputs)
        assert_matches(program(**real.inputs), wanted, corpus.relative_error(wanted, real.expected) / 2)


@pytest.mark.parametrize("weights", ["float32", "4 bits"])
def test_minilm_after_onnxruntimes_optimiser(weights, tmp_path):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(
        onnx.load(corpus.fetch_minilm()), "bert", num_heads=12, hidden_size=384, opt_level=0
    ).model
    wanted_types = {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    if weights == "4 bits":
        quantiser = MatMulNBitsQuantizer(fused, block_size=32)
        quantiser.process()
        fused, wanted_types = quantiser.model.model, {"MatMulNBits"}
    assert wanted_types <= {node.op_type for node in fused.graph.node}
    onnx.save(fused, path := tmp_path / "model.onnx")
    inputs = corpus.trained_minilm(3, 19).inputs
    program = tk.compile(path)
    feed = {name: inputs[name].astype(port.dtype) for name, port in program.inputs.items()}
    assert_matches(program(**feed), session_of(path).run(None, feed)[0])
