"""PyTorch's ways in: `module` for `tk.compile`, and `backend` for `torch.compile`.

Both have PyTorch's ONNX exporter translate the operators. The weights go around it, so no file is written and
protobuf's limit of 2 GB does not apply.
"""
