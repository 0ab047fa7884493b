"""A tokenizer from the `tokenizer.ggml` keys of a GGUF file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorkiln import _errors
from tensorkiln.llm._extra import require

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_SPACE = "\u2581"

# A file only names the rule that cuts text into words. These are the rules of those models' own tokenizers.
_ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEADER, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _by_words(digits: int) -> str:
    return rf"{_ENDING}|{_LEADER}\p{{L}}+|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(digits: int, ending: str = "") -> str:
    words = f"{_LEADER}{_UPPER}*{_LOWER}+{ending}|{_LEADER}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class _Rule:
    patterns: Sequence[str]
    takes_whole_words: bool = False
    """Whether a word that is in the vocabulary is one token, whatever the merges say."""
    adds_start: bool = False
    composes: bool = False
    """Whether text is put in Unicode's form NFC."""


_RULES = {
    "gpt-2": _Rule([_GPT2]),
    "smollm": _Rule([r"\p{N}", _GPT2]),
    **dict.fromkeys(["llama3", "llama-v3", "llama-bpe", "falcon3"], _Rule([_by_words(3)], True, True)),
    "dbrx": _Rule([_by_words(3)]),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _Rule([_by_words(1)], composes=True)),
    "tekken": _Rule([_by_case(1)], True, True),
    "gpt-4o": _Rule([_by_case(3, _ENDING + "?")]),
}


def _byte_level(keys: Mapping[str, Any], vocabulary: dict[str, int]) -> tuple[Any, bool]:
    t = require("tokenizers")
    if (name := keys.get("pre")) not in _RULES:
        raise _errors.NotImplementedError(
            f"the pre-tokenizer {name!r} is not supported; {', '.join(_RULES)} are"
        )
    rule = _RULES[name]
    merges = [tuple(merge.split(" ", 1)) for merge in keys["merges"]]
    tokenizer = t.Tokenizer(t.models.BPE(vocabulary, merges, ignore_merges=rule.takes_whole_words))
    if rule.composes:
        tokenizer.normalizer = t.normalizers.NFC()
    splits = [t.pre_tokenizers.Split(t.Regex(pattern), "isolated") for pattern in rule.patterns]
    tokenizer.pre_tokenizer = t.pre_tokenizers.Sequence(
        [*splits, t.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.decoder = t.decoders.ByteLevel()
    return tokenizer, rule.adds_start


def _sentence_piece(keys: Mapping[str, Any], vocabulary: dict[str, int]) -> tuple[Any, bool]:
    """It joins the neighbours whose union has the best score. That is BPE with all such pairs as merges."""
    t, scores = require("tokenizers"), keys["scores"]
    special = {i for i, kind in enumerate(keys.get("token_type", ())) if kind in (_UNKNOWN, _CONTROL)}
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocabulary, key=lambda token: -scores[vocabulary[token]])
        if vocabulary[token] not in special
        for cut in range(1, min(len(token), 256))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = keys["tokens"][keys.get("unknown_token_id", 0)]
    tokenizer = t.Tokenizer(t.models.BPE(vocabulary, merges, unk_token=unknown, byte_fallback=True))
    normalisers = [t.normalizers.Replace(" ", _SPACE)]
    decoders = [t.decoders.Replace(_SPACE, " "), t.decoders.ByteFallback(), t.decoders.Fuse()]
    if keys.get("add_space_prefix", True):
        normalisers.insert(0, t.normalizers.Prepend(_SPACE))
        decoders.append(t.decoders.Strip(" ", left=1))
    tokenizer.normalizer, tokenizer.decoder = (
        t.normalizers.Sequence(normalisers),
        t.decoders.Sequence(decoders),
    )
    return tokenizer, True


def _build(keys: Mapping[str, Any], strips_after_special: bool) -> tuple[Any, dict[str, str]]:
    t, tokens = require("tokenizers"), keys["tokens"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer, adds_start = (_byte_level if keys["model"] == "gpt2" else _sentence_piece)(keys, vocabulary)
    ids = {
        name: keys.get(f"{key}_token_id")
        for name, key in [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding")]
    }
    names = {f"{name}_token": tokens[number] for name, number in ids.items() if number in range(len(tokens))}

    def added(token: str, kind: int) -> Any:
        # Phi-3's files call the markers of its turns user-defined, and do not say that they swallow spaces.
        strips = strips_after_special and token not in ("<unk>", "<s>", "<|endoftext|>")
        special = kind != _USER_DEFINED or (strips and token.startswith("<|"))
        return t.AddedToken(token, special=special, normalized=False, rstrip=strips)

    kinds = zip(tokens, keys.get("token_type", [_NORMAL] * len(tokens)), strict=True)
    tokenizer.add_tokens(
        [added(token, kind) for token, kind in kinds if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)]
    )
    if keys.get("add_bos_token", adds_start) and "bos_token" in names:
        start = {"id": "start", "ids": [ids["bos"]], "tokens": [names["bos_token"]]}
        tokenizer.post_processor = t.processors.TemplateProcessing(single="start $A", special_tokens=[start])
    return tokenizer, names


def build(metadata: Mapping[str, Any]) -> tuple[Any, dict[str, str]]:
    """Also gives the text of `bos_token` and the like."""
    prefix = "tokenizer.ggml."
    keys = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    if keys.get("model", "none") in ("none", "no_vocab"):
        raise _errors.FileNotFoundError("this GGUF file has no tokenizer")
    if keys["model"] not in ("gpt2", "llama"):
        raise _errors.NotImplementedError(
            f"the tokenizer {keys['model']!r} is not supported; gpt2 and llama are"
        )
    try:
        return _build(keys, metadata.get("general.architecture") == "phi3" and keys["model"] == "llama")
    except _errors.Error:
        raise
    except Exception as error:  # The library raises nothing narrower.
        raise _errors.ValueError(f"the tokenizer of this GGUF file is damaged: {error!r}") from error
