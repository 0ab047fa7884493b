"""`Program.profile`, and `tensorkiln bench --profile`."""

import json
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnx
import onnx.parser
import pytest

import tensorkiln as tk


def parse(text):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    for node in model.graph.node:
        node.name = f"makes {node.output[0]}"
    return model


LAYER = """layer (float[n, 64] x, float[64, 32] w) => (float[n, 3] best, int64[n, 3] at) <int64[1] k = {3}> {
    product = MatMul(x, w)
    y = Relu(product)
    best, at = TopK(y, k)
}"""


def record_of(records, node):
    return [record for record in records if f"makes {node}" in record.nodes][-1]


@pytest.mark.parametrize("n", [5, 40])
def test_records_have_the_nodes_and_the_work(n):
    records = tk.compile(parse(LAYER)).profile({"x": np.ones((n, 64), "f"), "w": np.ones((64, 32), "f")})
    product = record_of(records, "y")
    assert product.nodes == ["makes product", "makes y"]
    assert (product.calls, product.flops) == (1, n * 32 * (2 * 64 + 1))
    assert product.bytes == 4 * (n * 64 + 64 * 32 + n * 32)
    assert product.seconds == pytest.approx(product.spans[0][1] - product.spans[0][0])
    assert all(a.spans[0][1] <= b.spans[0][0] for a, b in pairwise(records))
    host_call = next(record for record in records if not record.name.startswith("kernel"))
    assert host_call.nodes == ["makes best"]
    assert host_call.bytes >= 4 * n * 32


def test_a_gather_counts_only_what_it_reads():
    model = parse("g (float[1000, 8] table, int64[n] i) => (float[n, 8] y) { y = Gather(table, i) }")
    (record,) = tk.compile(model).profile({"table": np.ones((1000, 8), "f"), "i": np.arange(3)})
    assert (record.flops, record.bytes) == (0, 2 * 3 * 8 * 4 + 3 * 8)


def test_a_loop_has_one_record_for_each_kernel():
    model = parse("""g (int64 count, float[4] x) => (float[4] y) {
        y = Loop(count, "", x) <body = b (int64 i, bool go, float[4] a) => (bool on, float[4] next) {
            on = Identity(go)
            next = Mul(a, a)
        }>
    }""")
    records = tk.compile(model).profile({"count": np.array(1500), "x": np.ones(4, "f")})
    body = max(records, key=lambda record: record.flops)
    assert (body.calls, body.flops, len(body.spans)) == (1500, 6000, 1000)


def test_a_program_that_is_compiled_when_it_runs():
    model = parse("g (float[3, 4] x, int64[1] axes) => (float[a] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    records = tk.compile(model).profile({"x": np.ones((3, 4), "f"), "axes": np.array([1])})
    assert record_of(records, "y").flops == 12


def test_bad_inputs_are_refused_as_by_run():
    with pytest.raises(ValueError, match="input 'w' is missing"):
        tk.compile(parse(LAYER)).profile({"x": np.ones((1, 64), "f")})


def test_the_command_prints_a_table_and_saves_a_trace(tmp_path):
    model = parse(LAYER)
    model.graph.node[1].name = name = 'a "name"\\ with \x1b[31m and \u00e9'
    onnx.save(model, tmp_path / "layer.onnx")
    command = [sys.executable, "-m", "tensorkiln", "bench", tmp_path / "layer.onnx", "--runs", "2"]
    text = subprocess.check_output([*command, "--profile", tmp_path / "trace.json"], text=True)
    assert "GFLOP/s" in text
    assert "makes product" in text
    assert "\x1b" not in text
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert f"makes product, {name}" in [event["name"] for event in events]
    assert all(event["ph"] == "X" and event["dur"] > 0 for event in events)
