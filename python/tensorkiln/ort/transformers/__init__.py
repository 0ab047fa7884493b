"""The one part of `onnxruntime.transformers` that packages need to run a model."""
