"""A decoder together with its text."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tensorkiln import _core, _errors
from tensorkiln.llm import _hub
from tensorkiln.llm._text import Text, read_text

Stop = str | int | Sequence[str | int] | None


@dataclass(frozen=True, eq=False, repr=False)
class Stream(Iterator[str]):
    """Pieces of text, as they are made. None ends within a character."""

    _pieces: Iterator[str]
    prompt: list[int]
    tokens: list[int]
    """Those that have been made so far."""
    seconds: list[float]
    """The time that each took. The first one's includes the prompt."""

    def __next__(self) -> str:
        return next(self._pieces)


def _until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """The text before the first stop. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        ends = [held.index(stop) for stop in stops if stop in held]
        starts = (i for i in range(len(held)) if any(stop.startswith(held[i:]) for stop in stops))
        end = min(ends) if ends else next(starts, len(held))
        if end:
            yield held[:end]
        if ends:
            return
        held = held[end:]
    if held:
        yield held


class Model:
    """A compiled language model. `load` makes one. Many threads may use it at once."""

    def __init__(self, decoder: _core._Decoder, text: Callable[[], Text]) -> None:
        self._decoder, self._read_text = decoder, text
        self._last_session: deque[_core.Session] = deque(maxlen=1)

    @property
    def vocabulary_size(self) -> int:
        return self._decoder.vocabulary_size

    @property
    def context_length(self) -> int:
        """The most tokens that a session holds."""
        return self._decoder.context_length

    def session(self) -> _core.Session:
        """A new, empty sequence of tokens with its own key-value cache. Sessions share the weights."""
        return self._decoder.session()

    def explain(self) -> str:
        """As `Program.explain`."""
        return self._decoder.explain()

    def encode(self, text: str) -> list[int]:
        """The tokens that `generate` starts from. The name of a special token is plain text here."""
        return self._text.encode(text)

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._text.decode(token_ids)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        max_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Stop = (),
        **variables: Any,
    ) -> Stream:
        """The assistant's next message. `variables`, such as `enable_thinking`, go to the chat template."""
        prompt = self._text.encode_chat(messages, variables)
        return self._stream(prompt, max_tokens, (temperature, top_k, top_p, seed), stop, continues=False)

    def generate(
        self,
        prompt: str | Sequence[int],
        max_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Stop = (),
    ) -> Stream:
        """What follows some text, or some tokens."""
        tokens = self.encode(prompt) if isinstance(prompt, str) else list(prompt)
        return self._stream(tokens, max_tokens, (temperature, top_k, top_p, seed), stop, continues=True)

    @cached_property
    def _text(self) -> Text:
        return self._read_text()

    def _stream(
        self,
        prompt: list[int],
        max_tokens: int | None,
        sampling: tuple[float, int | None, float | None, int | None],
        stop: Stop,
        continues: bool,
    ) -> Stream:
        stops = (
            []
            if stop is None
            else [stop]
            if isinstance(stop, str) or not isinstance(stop, Iterable)
            else list(stop)
        )
        stop_texts = [item for item in stops if isinstance(item, str)]
        if "" in stop_texts:
            raise _errors.ValueError("stop: a text is empty")
        stop_tokens = [item for item in stops if not isinstance(item, str)]
        stop_tokens += self._text.stop_tokens(stop_texts)
        # The last session may have a prefix of this prompt. It is out of reach while a stream uses it.
        try:
            session = self._last_session.pop()
        except IndexError:
            session = self.session()
        generation = session._generate(prompt, max_tokens, *sampling, stop_tokens)

        made: list[int] = []
        seconds: list[float] = []

        def tokens() -> Iterator[int]:
            while True:
                start = time.perf_counter()
                if (token := generation.next()) is None:
                    return
                seconds.append(time.perf_counter() - start)
                made.append(token)
                yield token

        def pieces() -> Iterator[str]:
            try:
                yield from _until(self._text.pieces(tokens(), prompt if continues else []), stop_texts)
            finally:
                self._last_session.append(session)

        return Stream(pieces(), prompt, made, seconds)


def load(
    source: str | os.PathLike[str],
    precision: str | None = None,
    threads: int | None = None,
    *,
    cache: bool = True,
    progress: Callable[[str, int, int], object] | None = None,
) -> Model:
    """Loads a .gguf file, a folder that transformers saved, or either of those by its Hugging Face name.

    `precision` is "int8" or "int4", for a checkpoint of floats. `progress(phase, done, total)` is called now
    and then. Only text needs the tokenizer, so one that is missing is an error of `chat` or `generate`.
    """
    if not isinstance(source, str | os.PathLike):
        raise _errors.TypeError(f"source: expected a path or a name, got {type(source).__name__}")
    if precision not in (None, "int8", "int4"):
        raise _errors.ValueError(f"load: precision is {precision!r}, expected 'int8', 'int4' or none")
    path = Path(source).expanduser()
    if isinstance(source, str) and not path.exists() and _hub.is_name(source):
        path = _hub.fetch(source)
    # Compiling holds no GIL, and is mostly one thread's work.
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(read_text, path)
        decoder = _core._load_decoder(path, precision, threads, cache, progress)
        with contextlib.suppress(_errors.FileNotFoundError, _errors.ImportError):
            text.result()
    return Model(decoder, text.result)
