"""PyTorch's ways in: `module` for `tk.compile`, and `backend` for `torch.compile`.

Both have PyTorch trace a functional graph of ATen operators. `lowering` interprets that over traced tensors,
with the table in `aten`.
"""
