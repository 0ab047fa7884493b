"""ONNX's own test cases, from the installed package, run through the backend as its runner would."""

import collections
import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnxruntime_oracle import session_of

import tensorkiln as tk
from tensorkiln import onnx_backend

# Newer packages no longer have the sets from PyTorch.
STORED_SETS = ["simple", "pytorch-converted", "pytorch-operator"]

# The names of the cases that must be refused, and what the refusal must say.
REFUSED = {
    "regex_full_match.*|string_.*|strnorm.*": "String|Regex",
    "identity_opt|loop16_seq_none|optional_get_element_optional_.*": "an input of the type optional",
    "optional_has_element_(empty_optional|optional|tensor)_input": "an input of the type optional",
    "if_opt": "is an optional",
    "image_decoder.*": "ImageDecoder",
    "adagrad.*|adam.*|gradient_.*|(nesterov_)?momentum.*": r"ai\.onnx\.preview\.training",
    "flexattention(?!.*_expanded).*": r"ai\.onnx\.preview\.FlexAttention",
}


def check_draws(case, inputs, outputs):
    """Each element is 1 as often as its probability says. A seed would give one draw again and again."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for node in model.graph.node:
        for seed in [attribute for attribute in node.attribute if attribute.name == "seed"]:
            node.attribute.remove(seed)
    prepared = onnx_backend.prepare(model)
    draws = np.array([outputs[0], *(prepared.run(inputs)[0] for _ in range(2000))])
    assert set(draws.flat) == {0, 1}
    # ONNX's own expansion gives 1 where the uniform draw is the greater, which is the other way round.
    chance = 1 - inputs[0] if case.name.endswith("_expanded") else inputs[0]
    np.testing.assert_allclose(draws.mean(0), chance, atol=0.08)


def check_pooling(case, inputs, outputs):
    expected = session_of(case.model).run(None, {"x": inputs[0]})
    BackendTest.assert_similar_outputs(expected, outputs, case.rtol, case.atol)


def check_inverse_transform(case, inputs, outputs):
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    np.testing.assert_allclose(outputs[0], np.stack([exact.real, exact.imag], -1), case.rtol, case.atol)


def check_causal_attention(case, inputs, outputs):
    q, k, v = (x.astype(np.float64) for x in inputs)
    weights = np.tril(np.exp(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])))
    np.testing.assert_allclose(outputs[0], weights / weights.sum(-1, keepdims=True) @ v, case.rtol, case.atol)


# Cases whose stored outputs are not the right ones, or not the only ones, and what checks them instead.
UNSOUND = {
    # The output is one draw from a generator whose state is not in the case.
    "bernoulli.*": check_draws,
    # It divides by the overhang of ceil_mode too, which is no pad. ONNX Runtime and PyTorch do not.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": check_pooling,
    # Where the exact result is 0, the output has 1.9e-7 from NumPy's float32 FFT. The tolerance is 1e-7.
    "dft_inverse(_opset19)?": check_inverse_transform,
    # The output comes from a Softmax that rounds every step to float16, and is further from the exact one.
    "attention_4d_causal_fp16_expanded": check_causal_attention,
}


def read_value(file, port):
    kind = port.type.WhichOneof("value")
    message, convert = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    }[kind]
    return convert(message.FromString(file.read_bytes()))


def load_stored(case):
    folder = Path(case.model_dir)
    case.model = onnx.load(folder / "model.onnx")
    sides = {"input": case.model.graph.input, "output": case.model.graph.output}
    case.data_sets = [
        [
            [
                read_value(file, port)
                for i, port in enumerate(ports)
                if (file := data / f"{side}_{i}.pb").exists()
            ]
            for side, ports in sides.items()
        ]
        for data in sorted(folder.glob("test_data_set*"))
    ]
    return case


def cases_by_group():
    groups = collections.defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for kind in ["node", *(kind for kind in STORED_SETS if Path(DATA_DIR, kind).is_dir())]:
            for case in load_model_tests(kind=kind):
                group = case.name.split("_")[1] if kind == "node" else kind
                groups[group].append(load_stored(case) if case.model_dir else case)
    return groups


CASES = cases_by_group()


def matches(pattern, case):
    return re.fullmatch(f"test_(?:{pattern})", case.name)


def check(case, device):
    prepared = onnx_backend.prepare(case.model, device)
    assert case.data_sets
    for inputs, stored in case.data_sets:
        outputs = prepared.run(inputs)
        expected = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in stored]
        if instead := next((other for pattern, other in UNSOUND.items() if matches(pattern, case)), None):
            assert [(x.dtype, x.shape) for x in outputs] == [(x.dtype, x.shape) for x in expected]
            instead(case, inputs, outputs)
        else:
            BackendTest.assert_similar_outputs(expected, outputs, case.rtol, case.atol)


def check_all(cases, device):
    faults = []
    for case in cases:
        reason = next((reason for pattern, reason in REFUSED.items() if matches(pattern, case)), None)
        try:
            check(case, device)
        except tk.Error as error:
            if not reason or not re.search(reason, str(error)):
                faults.append(f"{case.name} is refused: {error}")
        except AssertionError as error:
            faults.append(f"{case.name} is answered wrongly: {error}")
        else:
            faults += [f"{case.name} is listed as refused, but passes"] if reason else []
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("group", sorted(CASES))
def test_each_case_passes_or_is_refused_for_its_listed_reason(group):
    check_all(CASES[group], "cpu")


@pytest.mark.parametrize("group", sorted(CASES))
def test_cases_pass_on_a_device(group, accelerator):
    """PoCL takes half a second for a kernel, so it gets one case of each operator unless asked for all."""
    cases = sorted(CASES[group], key=lambda case: case.name)
    is_sampled = (
        str(accelerator).startswith("opencl") and os.environ.get("TENSORKILN_TEST_DEVICE") != "opencl"
    )
    plain = [case for case in cases if "expanded" not in case.name] or cases
    check_all([plain[len(plain) // 2]] if is_sampled else cases, str(accelerator))


def test_the_packages_own_runner_takes_the_backend():
    runner = BackendTest(onnx_backend, __name__)
    for name in ["test_top_k_cpu", "test_single_relu_model_cpu"]:
        runner.tests(name).debug()
