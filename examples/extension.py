"""Compiles a C++ function, and calls it on a NumPy array without a copy. It needs a C++20 compiler."""

import numpy as np

from tensorkiln.cpp_extension import load_inline

SOURCE = """
tk::Tensor histogram(tk::Tensor image) {
  tk::Tensor counts = tk::zeros({256}, tk::int64);
  const auto pixels = image.accessor<const uint8_t, 2>();  // Checks the dtype and the rank, once.
  int64_t* count = counts.data<int64_t>();
  for (int64_t i = 0; i < pixels.size(0); ++i)
    for (int64_t j = 0; j < pixels.size(1); ++j) ++count[pixels[i][j]];
  return counts;
}
"""
module = load_inline("images", SOURCE, functions=["histogram"])

image = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
counts = module.histogram(image[::2]).numpy()  # Any strides will do.
print("the commonest value is", counts.argmax())
np.testing.assert_array_equal(counts, np.bincount(image[::2].ravel(), minlength=256))
