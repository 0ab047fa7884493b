"""examples/ray_batch.py, on a cluster of its own."""

import os
import select
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorkiln as tk
from examples import small_encoder

ROOT, ROWS = Path(__file__).parents[2], 1000

# The first worker to finish the batch with row 500 is killed before it can return it.
DRIVER = """
import os, signal, sys
from pathlib import Path
from examples import ray_batch

log = Path(sys.argv[1]).parent / "log"

class Doomed(ray_batch.Embedder):
    def __call__(self, batch):
        result = super().__call__(batch)
        dies = 500 in batch["id"] and not log.with_name("killed").exists()
        with log.open("a") as file:
            print(os.getpid(), int(dies), *batch["id"], file=file)
        if dies:
            log.with_name("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

ray_batch.Embedder = Doomed
ray_batch.main()
"""


@pytest.mark.ray
def test_every_row_comes_out_once_though_a_worker_is_killed(tmp_path):
    import pyarrow.parquet

    # Any HTTP request of Ray's would come to this proxy, and get no further.
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = {
            name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
        }
        environment |= {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        # A dozen processes import Ray. Where it was installed without bytecode, only the first compiles it.
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")}
        command = [sys.executable, "-c", DRIVER, tmp_path / "out", "--rows", str(ROWS)]
        subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=300)
        assert select.select([proxy], [], [], 0)[0] == []

    calls = [list(map(int, line.split())) for line in (tmp_path / "log").read_text().splitlines()]
    (death,) = (index for index, call in enumerate(calls) if call[1])
    victim, later = calls[death][0], calls[death + 1 :]
    assert death > 0, "it came midway"
    assert victim not in [call[0] for call in later]
    assert any(500 in call[2:] for call in later), "another process did the lost batch again"

    table = pyarrow.parquet.read_table(tmp_path / "out").sort_by("id").to_pydict()
    assert table["id"] == list(range(ROWS))
    ids = np.array(table["tokens"])
    assert (ids[:, 0] == np.arange(ROWS) * 31 % small_encoder.WORDS).all()
    states = tk.compile(small_encoder.save(tmp_path))(ids, np.ones_like(ids), np.zeros_like(ids))
    np.testing.assert_allclose(table["embedding"], states.numpy().mean(axis=1), atol=1e-5)
