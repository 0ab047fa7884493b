"""Ranks sentences against a query with a compiled encoder, in float32 and int8, beside ONNX Runtime.

./dev demo ["your own query"]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import tensorkiln as tk
from bench import corpus, timing
from bench.peers import Array, onnxruntime_session
from examples import small_encoder

MAX_TOKENS = 128
QUERY = "How do I bake bread at home?"
SENTENCES = [
    "The train to Edinburgh leaves from platform four.",
    "Knead the dough, let it rise, and put it in a hot oven.",
    "A compiler turns source code into machine instructions.",
    "Home bakers say that sourdough bread needs patience.",
    "Potters fire clay in a kiln to make it hard.",
]


def choose_encoder(folder: Path) -> tuple[Path, Callable[[str], list[int]]]:
    """A model's file, and what turns a text into its token numbers, none of them 0."""
    print(f"Fetching {corpus.MINILM_REPOSITORY} from huggingface.co (90 MB, the first time only).")
    try:
        path, vocabulary = corpus.fetch_minilm(), corpus.fetch_minilm("tokenizer.json")
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        print(f"No network, or no such download ({type(error).__name__}).")
        print("Running a small untrained encoder built on the spot, which sees only shared words.")
        return small_encoder.save(folder), small_encoder.tokenize
    tokenizer = Tokenizer.from_file(str(vocabulary))
    return path, lambda text: [int(token) for token in tokenizer.encode(text).ids[:MAX_TOKENS] if token != 0]


def padded(rows: list[list[int]]) -> Array:
    length = max(map(len, rows))
    return np.array([row + [0] * (length - len(row)) for row in rows], np.int64)


def scores(states: Array, mask: Array) -> Array:
    """The cosine of each sentence with the query, which comes first."""
    embeddings = (states * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.asarray(embeddings[1:] @ embeddings[0])


def saved_bytes(program: tk.Program, folder: Path) -> int:
    program.save(path := folder / "encoder.kiln")
    return path.stat().st_size


def rank(query: str, path: Path, ids: Array, folder: Path) -> None:
    start = time.perf_counter()
    program = tk.compile(path)
    print(f"Compiled in {time.perf_counter() - start:.2f} s, for any batch size and length.")
    start = time.perf_counter()
    small = tk.compile(path, precision="int8")
    print(f'Compiled again with precision="int8" in {time.perf_counter() - start:.2f} s.\n')

    mask = (ids != 0).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    states, rounded = (each.run(inputs)["last_hidden_state"].numpy() for each in (program, small))
    print(f"Query: {query}\n  float32    int8")
    rows = zip(scores(states, mask), scores(rounded, mask), SENTENCES, strict=True)
    for score, rounded_score, sentence in sorted(rows, reverse=True):
        print(f"  {score:7.3f} {rounded_score:7.3f}  {sentence}")

    threads = tk.get_num_threads()
    session = onnxruntime_session(path, threads)
    error = corpus.relative_error(states, session.run(None, inputs)[0])
    if error > corpus.TOLERANCE:
        sys.exit(f"The result differs from ONNX Runtime's: relative L2 error {error:.1e}")
    times = timing.compare(
        {
            "Tensorkiln, int8": lambda: small.run(inputs),
            "Tensorkiln": lambda: program.run(inputs),
            "ONNX Runtime": lambda: session.run(None, inputs),
        }
    )
    print(f"\n{ids.shape[0]} texts of {ids.shape[1]} tokens, threads: {threads}")
    for name in times.rounds:
        print(f"  {name:16} {times.seconds(name) * 1e3:7.2f} ms")
    speed = times.speedup("Tensorkiln", over="ONNX Runtime")
    print(f"Tensorkiln runs at {speed:.2f}x ONNX Runtime's speed, and their results differ by {error:.0e}.")
    speed = times.speedup("Tensorkiln, int8", over="ONNX Runtime")
    size = saved_bytes(small, folder) / saved_bytes(program, folder)
    error = corpus.relative_error(rounded[mask != 0], states[mask != 0])
    print(f"In int8 it runs at {speed:.2f}x, saves to {size:.2f} of the size, and differs by {error:.3f}.")


def main() -> None:
    query = " ".join(sys.argv[1:]).strip() or QUERY
    with tempfile.TemporaryDirectory() as folder:
        path, tokenize = choose_encoder(Path(folder))
        rank(query, path, padded([tokenize(text) for text in (query, *SENTENCES)]), Path(folder))


if __name__ == "__main__":
    main()
