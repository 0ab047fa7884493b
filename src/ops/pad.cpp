// Padding and cropping.
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

/// The source index for position `at` under a padding mode. `at` may lie outside [0, size) by up to `reach`.
Dim fold_inside(const Call& call, std::string_view mode, const Dim& at, const Dim& size, const Dim& reach) {
  const Dim last = size - 1;
  if (mode == "edge") return clamp(at, 0, last);
  if (mode == "wrap") return mod(at, max(size, 1));
  const Dim distance = call.shape_env.known_le(reach, last) ? max(at, -at) : mod(at, max(last * 2, 1));
  return min(distance, last * 2 - distance);
}

expr::Tensor pad(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Axes axes = call.has_input(3) ? to_axes(call.constants(3), x.rank()) : axis_range(0, x.rank());
  const std::vector<Dim> pads = call.values(1, "pads");
  if (pads.size() != 2 * axes.size()) {
    fail(ErrorKind::value, "pads has {} values, expected {}", pads.size(), 2 * axes.size());
  }
  Shape shape = x.shape();
  std::vector<Dim> before(shape.size()), after(shape.size());
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const int axis = axes[k];
    before[axis] = pads[k];
    after[axis] = pads[k + axes.size()];
    shape[axis] =
        as_size(call, shape[axis] + before[axis] + after[axis], "pads removes more than the whole axis");
  }

  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    return embed(x, shape, before, has_elements(call, 2) ? call.scalar(2) : PrimExpr(call.real("value", 0)));
  }
  // Negative pads crop first, and what is left is repeated.
  const auto source = [&](Indices i) {
    for (const int axis : axes) {
      if (before[axis] == 0 && after[axis] == 0) continue;
      const auto positive = [&](const Dim& value) { return call.shape_env.simplify(max(value, 0)); };
      const Dim first = positive(-before[axis]), size = x.shape()[axis] - first - positive(-after[axis]);
      call.shape_env.require_le(min(shape[axis], 1), size, "there is no element to repeat");
      i[axis] = first + fold_inside(call, mode, i[axis] - positive(before[axis]), size,
                                    max(before[axis], after[axis]));
    }
    return i;
  };
  return view(x, shape, source, "padded");
}

expr::Tensor center_crop_pad(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Axes axes = call.has("axes") ? to_axes(call.integers("axes"), x.rank()) : axis_range(0, x.rank());
  const std::vector<Dim> sizes = call.values(1);
  if (sizes.size() != axes.size())
    fail(ErrorKind::value, "shape has {} sizes for {} axes", sizes.size(), axes.size());
  Shape shape = x.shape();
  std::vector<Dim> offsets(shape.size());
  for (std::size_t k = 0; k < axes.size(); ++k) {
    const Dim growth = sizes[k] - shape[axes[k]];
    offsets[axes[k]] = floordiv(max(growth, 0), 2) - floordiv(max(-growth, 0), 2);
    shape[axes[k]] = as_size(call, sizes[k], "shape has a negative size");
  }
  return embed(x, shape, offsets, 0);
}

}  // namespace

void define_pads(Table& table) {
  table.add({"Pad", 2, "data -> output", "mode pads value"}, pad);
  table.add({"Pad", 11, "data pads constant_value? axes? -> output", "mode"}, pad);
  table.add({"CenterCropPad", 18, "input_data shape -> output_data", "axes"}, center_crop_pad);
}

}  // namespace tensorkiln::ops
