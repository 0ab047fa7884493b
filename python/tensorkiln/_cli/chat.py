"""`tensorkiln chat`: one answer, or a conversation."""

import argparse
import io
import sys
from collections.abc import Iterator

from tensorkiln import llm
from tensorkiln._cli.terminal import Report, progress_bar


def _prompts(given: str | None) -> Iterator[str]:
    """Without one on the command line, each line of standard input is a turn."""
    if given is not None:
        yield given
        return
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape")
    while sys.stdin is not None:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _speed(reply: llm.Stream) -> dict[str, float | None]:
    rest = reply.seconds[1:]
    return {
        "prompt_tokens": len(reply.prompt),
        "tokens": len(reply.tokens),
        "seconds_to_first_token": reply.seconds[0] if reply.seconds else None,
        "tokens_per_second": len(rest) / sum(rest) if rest else None,
    }


def _speed_text(speed: dict[str, float | None]) -> str:
    text = f"{speed['prompt_tokens']} tokens of prompt"
    if speed["seconds_to_first_token"] is not None:
        text += f" in {speed['seconds_to_first_token']:.2f} s"
    text += f"; {speed['tokens']} of reply"
    return text + (f" at {speed['tokens_per_second']:.1f} tokens/s" if speed["tokens_per_second"] else "")


def execute(options: argparse.Namespace, report: Report) -> None:
    with progress_bar() as progress:
        model = llm.load(options.source, options.precision, options.threads, progress=progress)
    messages = [{"role": "system", "content": options.system}] if options.system is not None else []
    sampling = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "seed", "stop")}
    turns: list[dict[str, object]] = []
    report.fields["turns"] = turns
    for prompt in _prompts(options.prompt):
        messages.append({"role": "user", "content": prompt})
        reply, text = model.chat(messages, options.max_tokens, **sampling), ""
        try:
            for piece in reply:
                report.write(piece)
                text += piece
        finally:
            report.write("\n")
        messages.append({"role": "assistant", "content": text})
        turns.append({"text": text, **_speed(reply)})
        if not options.json:
            print(_speed_text(_speed(reply)), file=sys.stderr)
