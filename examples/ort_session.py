"""Code that was written for ONNX Runtime. Only the import of `ort` has changed."""

import tempfile
from pathlib import Path

import numpy as np

import tensorkiln.ort as ort
from examples import small_encoder


def main() -> None:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    with tempfile.TemporaryDirectory() as folder:
        model = small_encoder.save(Path(folder))
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for port in session.get_inputs() + session.get_outputs():
        print(port.name, port.type, port.shape)

    ids = np.array([small_encoder.tokenize("one import has changed")])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (states,) = session.run(None, feed)
    assert states.shape == (1, 4, small_encoder.WIDTH)
    # The model ends in a layer norm.
    np.testing.assert_allclose(states.std(axis=-1), 1, atol=1e-3)


if __name__ == "__main__":
    main()
