"""Batch inference on Ray Data: the driver compiles once, and each worker gets the pickled program.

    python -m examples.ray_batch OUTPUT_FOLDER [--rows 2000] [--workers 2] [--address auto]

It embeds made-up sentences with a small transformer, and writes them as Parquet. If a worker dies, Ray starts
another and runs the lost batches again.
"""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import numpy.typing as npt

import tensorkiln as tk
from examples import small_encoder

Batch: TypeAlias = dict[str, npt.NDArray[Any]]


class Embedder:
    """Ray makes one in each worker, and calls it for each batch."""

    def __init__(self, stored_program: Any) -> None:
        import ray

        self.program: tk.Program = ray.get(stored_program)

    def __call__(self, batch: Batch) -> Batch:
        ids = batch["tokens"]
        states = self.program(
            input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids)
        )
        return batch | {"embedding": states.numpy().mean(axis=1)}


def embed(program: tk.Program, rows: int, workers: int, output: Path) -> None:
    import ray

    def make_up_tokens(batch: Batch, words: int = small_encoder.WORDS) -> Batch:
        return batch | {"tokens": (batch["id"][:, None] * 31 + np.arange(16) ** 2) % words}

    # The cluster holds one copy for as long as this reference lives, which restarted workers rely on.
    stored_program = ray.put(program)
    sentences = ray.data.range(rows, override_num_blocks=8 * workers).map_batches(make_up_tokens)
    embeddings = sentences.map_batches(
        Embedder,
        fn_constructor_args=(stored_program,),
        batch_size=64,
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=workers),
    )
    embeddings.write_parquet(str(output.resolve()), concurrency=1)


@contextlib.contextmanager
def private_cluster(cpus: int) -> Iterator[None]:
    """A cluster that listens on loopback and contacts no other host. Ray must not have been imported yet."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            # On Linux too, this makes the node's address loopback. Ray otherwise looks for a route outside.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with mock.patch.dict(os.environ, settings):
            import ray

            # If it found a TPU, it would ask a metadata service about it.
            options = {"num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 200 << 20}
            with ray.init("local", num_cpus=cpus, include_dashboard=False, _temp_dir=home, **options):
                yield


def existing_cluster(address: str) -> Any:
    import ray

    return ray.init(address)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, help="a new folder, which every node can reach")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--address", help="of a running cluster; the default is a new one on this machine")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists, and Ray would add to what is there")

    with tempfile.TemporaryDirectory() as folder:
        # A worker has one CPU of the cluster, so it takes one thread.
        program = tk.compile(small_encoder.save(Path(folder)), threads=1)
    # Reading and writing need a CPU beside the workers'.
    with existing_cluster(arguments.address) if arguments.address else private_cluster(arguments.workers + 1):
        embed(program, arguments.rows, arguments.workers, arguments.output)
    print(f"Wrote {arguments.rows} embeddings to {arguments.output}")


if __name__ == "__main__":
    main()
