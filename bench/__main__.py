"""The one benchmark command: `python -m bench [SUITE] [its options]`."""

import importlib
import sys

SUITES = {
    "models": "whole models, beside ONNX Runtime and OpenVINO (the default)",
    "quantised": "quantised files, beside ONNX Runtime and OpenVINO",
    "precision": 'precision="int8" on float models, beside float32',
    "accuracy": 'precision="int8" on trained models and real inputs, beside the peers\' own quantisers',
    "shapes": "symbolic shapes beside fixed ones",
    "decode": "a token of distilgpt2 with a key-value cache, beside ONNX Runtime",
    "llm": "SmolLM2 from GGUF files: prompts, decoding, accuracy, start-up and memory, beside llama.cpp",
    "exports": "a token of a decoder from ONNX Runtime GenAI's builder or Optimum, beside ONNX Runtime",
    "attention": "attention over thousands of tokens, with and without a causal mask, beside PyTorch",
    "trees": "forests and boosted trees on one row and 10,000, beside ONNX Runtime",
    "clients": "packages that were written for ONNX Runtime, on it and on Tensorkiln",
    "cancelling": "how soon a cancelled run ends, and memory while many are",
    "startup": "time to first result and peak memory, in new processes, beside ONNX Runtime",
    "imports": "the time of `import tensorkiln`, beside NumPy's",
    "call": "the call of a one-node model from Python, beside ONNX Runtime",
    "pool": "the thread pool beside competing processes, and when idle",
    "operators": "each ONNX operator alone, beside ONNX Runtime",
    "functions": "each array function, eager and jitted, beside NumPy and PyTorch",
    "formulas": "plain te formulas, beside PyTorch, NumPy, torch.compile and ONNX Runtime",
    "irregular": "sparse products and stencils in time, as formulas, beside SciPy and Numba",
    "gradients": "forward and backward passes of five layers, beside torch.compile",
    "pytorch": "the models as PyTorch modules, beside torch.compile's default backend",
    "gpu": "models and single kernels on a CUDA GPU, beside PyTorch and torch.compile",
    "scaling": "compile time at 5,000 and 50,000 nodes",
    "transfers": "copies, casts and small calls on a CUDA GPU, beside PyTorch",
    "tensors": "casts, element access and extension builds, beside PyTorch",
}


def main(argv: list[str]) -> None:
    if argv[:1] in (["-h"], ["--help"]):
        print("usage: ./dev bench [SUITE] [options]; `SUITE --help` lists its options\n")
        print("\n".join(f"  {name:10}{summary}" for name, summary in SUITES.items()))
        return
    suite = argv.pop(0) if argv and argv[0] in SUITES else "models"
    sys.exit(importlib.import_module(f"bench.{suite}").main(argv))


if __name__ == "__main__":
    main(sys.argv[1:])
