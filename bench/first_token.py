"""In a new process: `python -m bench.first_token RUNTIME FILE THREADS`. Prints a token, then peak bytes."""

import re
import sys
from pathlib import Path

MESSAGES = [{"role": "user", "content": "Name a city."}]


def main(runtime: str, path: str, threads: int) -> None:
    if runtime == "tensorkiln":
        from tensorkiln import llm

        text = "".join(llm.load(path, threads=threads).chat(MESSAGES, max_tokens=1))
    else:
        from llama_cpp import Llama

        model = Llama(path, n_threads=threads, n_threads_batch=threads, verbose=False)
        text = model.create_chat_completion(MESSAGES, max_tokens=1, temperature=0)["choices"][0]["message"][
            "content"
        ]
    print(repr(text), flush=True)
    print(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
