"""Fetching a model by its Hugging Face name. All that can be refused is looked at before the weights come."""

import json
import re
from pathlib import Path

from tensorkiln import _core, _errors
from tensorkiln.llm import _text
from tensorkiln.llm._extra import require

_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+\.gguf)|:(?P<type>\w+))?")
_TEXT_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
_INDEX, _WHOLE = "model.safetensors.index.json", "model.safetensors"
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")


def is_name(source: str) -> bool:
    """`owner/model`, `owner/model:Q4_0` or `owner/model/file.gguf`, and not a path with a mistake in it."""
    match = _NAME.fullmatch(source)
    return (
        match is not None
        and not match["repository"].endswith(".gguf")
        and not Path(source.split("/")[0]).exists()
    )


def _list_files(repository: str) -> list[str]:
    """With no connection, those that are in the cache."""
    hub = require("huggingface_hub")
    try:
        return list(hub.list_repo_files(repository))
    except Exception as error:
        try:
            folder = Path(hub.snapshot_download(repository, local_files_only=True, allow_patterns=[]))
        except Exception:
            raise error from None
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]


def _download(repository: str, file: str) -> Path:
    return Path(require("huggingface_hub").hf_hub_download(repository, file))


def _check_remote_header(repository: str, file: str) -> None:
    hub, start = require("huggingface_hub"), b""
    if isinstance(hub.try_to_load_from_cache(repository, file), str):
        return
    headers = hub.utils.build_hf_headers()
    with hub.get_session().stream(
        "GET", hub.hf_hub_url(repository, file), headers=headers, follow_redirects=True
    ) as response:
        hub.utils.hf_raise_for_status(response)
        for part in response.iter_bytes(1 << 22):
            start += part
            if (metadata := _core._gguf_metadata_in(start)) is not None:
                _text.from_gguf(metadata)
                return


def _fetch_gguf(repository: str, file: str) -> Path:
    _check_remote_header(repository, file)
    if part := _PART.search(file):
        for number in range(2, int(part[2]) + 1):
            _download(repository, f"{file[: part.start()]}-{number:05}-of-{part[2]}.gguf")
    return _download(repository, file)


def _fetch_folder(repository: str, files: list[str]) -> Path:
    if "config.json" not in files:
        raise _errors.FileNotFoundError(f"'{repository}' has neither a config.json nor GGUF files")
    config = _download(repository, "config.json")
    _core._check_config(config)
    if _WHOLE not in files and _INDEX not in files:
        raise _errors.FileNotFoundError(f"'{repository}' has no {_WHOLE}, and no index of such files")
    for file in _TEXT_FILES[1:]:
        if file in files:
            _download(repository, file)
    _text.read_text(config.parent)
    weights = (
        [_WHOLE]
        if _WHOLE in files
        else json.loads(_download(repository, _INDEX).read_bytes())["weight_map"].values()
    )
    for file in sorted(set(weights) & set(files)):
        _download(repository, file)
    return config.parent


def _fetch(repository: str, file: str | None, kind: str | None) -> Path:
    if file:
        return _fetch_gguf(repository, file)
    files = _list_files(repository)
    all_ggufs = [
        name
        for name in files
        if name.endswith(".gguf") and not re.search(r"mmproj|-(?!00001)\d{5}-of-", name)
    ]
    if not kind and (_WHOLE in files or _INDEX in files or not all_ggufs):
        return _fetch_folder(repository, files)
    ggufs = [
        name
        for name in all_ggufs
        if not kind or re.search(rf"[-._]{kind}(-\d+-of-\d+)?\.gguf$", name, re.IGNORECASE)
    ]
    if len(ggufs) != 1:
        found = ", ".join(all_ggufs) or "none"
        raise _errors.ValueError(
            f"choose one GGUF file of '{repository}', as in '{repository}/FILE'; it has {found}"
        )
    return _fetch_gguf(repository, ggufs[0])


def fetch(name: str) -> Path:
    """The file or the folder, in the hub's cache."""
    match = _NAME.fullmatch(name)
    assert match is not None
    try:
        return _fetch(match["repository"], match["file"], match["type"])
    except _errors.Error:
        raise
    except Exception as error:  # The hub's client and its HTTP library have no base class in common.
        status = getattr(getattr(error, "response", None), "status_code", None)
        kind = _errors.FileNotFoundError if status in (401, 403, 404) else _errors.OSError
        raise kind(
            f"'{name}' is not a path here, and could not be fetched from Hugging Face: {error}"
        ) from error
