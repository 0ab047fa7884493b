"""The modules under `onnxruntime.capi` that other packages import from."""
