"""Between text and tokens: a tokenizer, and a chat template."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorkiln import _core, _errors
from tensorkiln.llm import _gguf_tokenizer, _template
from tensorkiln.llm._extra import require

_BREAK = "\ufdd0"
"""A noncharacter, put inside the name of a special token that a user typed. The normaliser removes it."""
_DEFAULT_VARIABLES = {"add_generation_prompt": True, "tools": None, "documents": None}
_TOKENS_OF_CONTEXT = 8
_INCOMPLETE = "\ufffd"


class Text:
    def __init__(self, tokenizer: Any, template: str | None, names: Mapping[str, str]) -> None:
        """`names` has the text of `bos_token`, `eos_token` and the like."""
        tokenizers = require("tokenizers")
        self._tokenizer, self._template, self._names = tokenizer, template, names
        tokenizer.no_truncation()
        tokenizer.no_padding()
        special = [token for token in tokenizer.get_added_tokens_decoder().values() if token.special]
        for token in special:
            if token.normalized:  # It would be found again after the normaliser.
                spaces = {"lstrip": token.lstrip, "rstrip": token.rstrip, "single_word": token.single_word}
                tokenizer.add_special_tokens(
                    [tokenizers.AddedToken(token.content, special=True, normalized=False, **spaces)]
                )
        self._special = {token.content for token in special}
        mend = tokenizers.normalizers.Replace(_BREAK, "")
        others = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = tokenizers.normalizers.Sequence([mend, *others])

    def encode(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise _errors.TypeError(f"text: expected a str, got {type(text).__name__}")
        return self._encode(self._as_plain_text(text), with_start=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> list[int]:
        if not isinstance(messages, list | tuple) or not all(
            isinstance(m, Mapping) and "role" in m for m in messages
        ):
            raise _errors.TypeError("messages: expected a list of dicts, each with a 'role' and a 'content'")
        if not messages:
            raise _errors.ValueError("messages: the list is empty")
        if self._template is None:
            raise _errors.ValueError(
                "this model has no chat template; use generate, or an instruction-tuned model"
            )
        given = self._as_plain_text({**_DEFAULT_VARIABLES, **variables, "messages": messages})
        return self._encode(_template.render(self._template, {**self._names, **given}), with_start=False)

    def decode(self, tokens: Sequence[int]) -> str:
        try:
            return str(self._tokenizer.decode(list(tokens)))
        except (OverflowError, TypeError) as error:
            raise _errors.ValueError(f"decode: expected token numbers: {error}") from error

    def stop_tokens(self, stop_texts: Sequence[str]) -> list[int]:
        """The end of a text, and the special tokens among these, which decode to nothing."""
        names = [self._names.get("eos_token"), *stop_texts]
        return [self._tokenizer.token_to_id(name) for name in names if name in self._special]

    def pieces(self, tokens: Iterable[int], prompt: Sequence[int]) -> Iterator[str]:
        """Each token is decoded after a few others, since a tokenizer may drop a space at the start."""
        window = list(prompt[-_TOKENS_OF_CONTEXT:])
        while window and self.decode(window).startswith(_INCOMPLETE):
            del window[0]
        # If the prompt ends within a character, that is still to be shown.
        starts = (self.decode(window[:end]).rstrip(_INCOMPLETE) for end in range(len(window) + 1))
        done, shown = len(window), max(starts, key=len)
        for token in tokens:
            window.append(token)
            text = self.decode(window)
            if len(text) > len(shown) and not text.endswith(_INCOMPLETE):
                yield text[len(shown) :]
                window = window if self.decode(window[done:]).startswith(_INCOMPLETE) else window[done:]
                done, shown = len(window), self.decode(window)
        if rest := self.decode(window)[len(shown) :].rstrip(_INCOMPLETE):
            yield rest

    def _encode(self, text: str, with_start: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise _errors.ValueError(f"the text is not valid Unicode: {error}") from error
        return list(self._tokenizer.encode(text, add_special_tokens=with_start).ids)

    def _as_plain_text(self, value: Any) -> Any:
        """Breaks each special token in a text, and any start of one at its end, which another may finish."""
        if isinstance(value, Mapping):
            return {self._as_plain_text(key): self._as_plain_text(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_plain_text(item) for item in value]
        if not isinstance(value, str):
            return value
        names = [name for name in self._special if len(name) > 1]
        starts = {
            m.start() for name in names if name in value for m in re.finditer(f"(?={re.escape(name)})", value)
        }
        end = len(value.rstrip())
        tail = range(max(end - max(map(len, names), default=0), 0), end)
        firsts = {name[0] for name in names}
        starts |= {
            i for i in tail if value[i] in firsts and any(name.startswith(value[i:end]) for name in names)
        }
        return "".join(c + _BREAK if i in starts else c for i, c in enumerate(value)) if starts else value


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise _errors.ValueError(f"'{path}': its JSON is damaged: {error}") from error
    if not isinstance(content, dict):
        raise _errors.ValueError(f"'{path}': expected a JSON object")
    return content


def _read_string(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _errors.ValueError(f"'{path}' is not UTF-8: {error}") from error


def _from_folder(folder: Path) -> Text:
    path = folder / "tokenizer.json"
    if not path.exists():
        raise _errors.FileNotFoundError(
            f"'{folder}' has no tokenizer.json; no other kind of tokenizer is supported"
        )
    tokenizers, content = require("tokenizers"), _read_string(path)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(content)
    except Exception as error:  # The library raises nothing narrower.
        raise _errors.ValueError(f"'{path}' is damaged: {error}") from error

    config = _read_json(folder / "special_tokens_map.json") | _read_json(folder / "tokenizer_config.json")
    names = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in config.items()
        if key.endswith("_token")
    }
    template = config.get("chat_template") or _read_json(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        template = next(
            (
                one.get("template")
                for one in template
                if isinstance(one, dict) and one.get("name") == "default"
            ),
            None,
        )
    if (folder / "chat_template.jinja").exists():
        template = _read_string(folder / "chat_template.jinja")
    return Text(
        tokenizer,
        template if isinstance(template, str) else None,
        {key: name for key, name in names.items() if isinstance(name, str)},
    )


def from_gguf(metadata: Mapping[str, Any]) -> Text:
    tokenizer, names = _gguf_tokenizer.build(metadata)
    template = metadata.get("tokenizer.chat_template")
    return Text(tokenizer, template if isinstance(template, str) else None, names)


def read_text(source: Path) -> Text:
    """A model with no tokenizer at all gives a FileNotFoundError."""
    return _from_folder(source) if source.is_dir() else from_gguf(_core._gguf_metadata(source))
