"""ONNX's own test cases, from the installed package. Each passes or is refused; none is answered wrongly."""

import collections
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tensorkiln as tk

MISSING_OPERATORS = {
    "run-time control flow": "Loop Scan LinearAttention",
    "sequences and optionals": "ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt "
    "SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence",
    "no tensor expression": "Compress Det NonMaxSuppression NonZero TopK Unique ImageDecoder TfIdfVectorizer",
    "random numbers": "Bernoulli RandomUniformLike",
    "not written yet": "DeformConv DequantizePacked MelWeightMatrix Pack Unpack",
}
STRUCTURE_FROM_DATA = "must be known at compile time"
OTHER_REFUSALS = [
    STRUCTURE_FROM_DATA,
    r"the element type \w+ is not supported",
    "it is not a tensor",
    "in training mode, is not supported",
    "unsupported operators?: ai.onnx.(ml|preview)",
]
# Cases whose stored outputs are not what their graphs mean. They are not run.
FAULTY_CASES = [
    # It counts the overhang of ceil_mode as padding, which the other cases and ONNX Runtime do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # The expansion takes log(1 + tiny), which is 0; the output is that of the operator, which passes.
    "test_logsoftmax_small_log_probability_.*_expanded(_ver18)?",
    # Where the exact result is 0, the output has the rounding noise of NumPy's FFT, above the tolerance.
    "test_dft_inverse(_opset19)?",
    # The output comes from a softmax that rounds every step to float16.
    "test_attention_4d_causal_fp16_expanded",
]


def cases_by_operator():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    groups = collections.defaultdict(list)
    for case in cases:
        if any(re.fullmatch(pattern, case.name) for pattern in FAULTY_CASES):
            continue
        nodes = case.model.graph.node
        groups["expanded" if "_expanded" in case.name or len(nodes) != 1 else nodes[0].op_type].append(case)
    return groups


CASES = cases_by_operator()


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def is_listed(refusal):
    if any(re.search(pattern, refusal) for pattern in OTHER_REFUSALS):
        return True
    named = set(re.findall(r"(\w+) \(opset \d+\)", refusal))
    return bool(named) and named <= set(" ".join(MISSING_OPERATORS.values()).split())


def check(case, model):
    """Runs the model on the case's data, feeding the inputs that it still has."""
    program = tk.compile(model)
    for inputs, expected in case.data_sets:
        named = zip((port.name for port in case.model.graph.input), inputs, strict=True)
        results = program.run({name: as_array(value) for name, value in named if name in program.inputs})
        for port, wanted in zip(model.graph.output, map(as_array, expected), strict=True):
            actual = results[port.name].numpy()
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, wanted)
                continue
            # ONNX's own runner allows bfloat16 two units in the last place.
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(actual.astype(float), wanted.astype(float), rtol=rtol, atol=case.atol)


def with_constant_parameters(case):
    """The model, with each input after the first that is a short list of integers made an initializer."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for position, (port, value) in enumerate(zip(case.model.graph.input, case.data_sets[0][0], strict=True)):
        array = as_array(value)
        if array.dtype.kind in "bi" and array.ndim <= 1 and (position > 0 or array.ndim == 0):
            model.graph.input.remove(port)
            model.graph.initializer.append(numpy_helper.from_array(array, port.name))
    return model


def outcome(case, model):
    """None if the case passes, or else why it is refused."""
    try:
        check(case, model)
    except tk.Error as error:
        return str(error)
    except AssertionError as error:
        raise AssertionError(f"{case.name} is answered wrongly: {error}") from None
    return None


@pytest.mark.parametrize("operator", sorted(CASES))
def test_cases_pass_or_are_refused_for_a_listed_reason(operator):
    for case in CASES[operator]:
        refusal = outcome(case, case.model)
        if refusal and STRUCTURE_FROM_DATA in refusal and operator != "expanded":
            refusal = outcome(case, with_constant_parameters(case))
            assert not refusal or STRUCTURE_FROM_DATA not in refusal, case.name
        assert not refusal or is_listed(refusal), f"{case.name}: {refusal}"
