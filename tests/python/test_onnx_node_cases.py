"""ONNX's own test cases, from the installed package, run through the backend as its runner would."""

import collections
import re
import warnings
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import DATA_DIR, load_model_tests

import tensorkiln as tk
from tensorkiln import onnx_backend

# Newer packages no longer have the sets from PyTorch.
STORED_SETS = ["simple", "pytorch-converted", "pytorch-operator"]

# The names of the cases that must be refused, and what the refusal must say.
REFUSED = {}

# Cases whose stored outputs do not follow from their graphs. They must run, and are not compared.
UNSOUND = []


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


def check(case):
    prepared = onnx_backend.prepare(case.model)
    assert case.data_sets
    for inputs, stored in case.data_sets:
        outputs = prepared.run(inputs)
        expected = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in stored]
        if not any(matches(pattern, case) for pattern in UNSOUND):
            BackendTest.assert_similar_outputs(expected, outputs, case.rtol, case.atol)


@pytest.mark.parametrize("group", sorted(CASES))
def test_each_case_passes_or_is_refused_for_its_listed_reason(group):
    faults = []
    for case in CASES[group]:
        reason = next((reason for pattern, reason in REFUSED.items() if matches(pattern, case)), None)
        try:
            check(case)
        except tk.Error as error:
            if not reason or not re.search(reason, str(error)):
                faults.append(f"{case.name} is refused: {error}")
        except AssertionError as error:
            faults.append(f"{case.name} is answered wrongly: {error}")
        else:
            faults += [f"{case.name} is listed as refused, but passes"] if reason else []
    assert not faults, "\n".join(faults)


def test_the_packages_own_runner_takes_the_backend():
    runner = BackendTest(onnx_backend, __name__)
    for name in ["test_top_k_cpu", "test_single_relu_model_cpu"]:
        runner.tests(name).debug()
