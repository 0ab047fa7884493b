// The caller's tensors at a plan's inputs and outputs: their types, aliasing, formats and spare capacity.
#pragma once

#include <optional>
#include <span>

#include "base/function_ref.h"
#include "runtime/plan.h"
#include "runtime/prepared.h"
#include "tensor/strided_copy.h"

namespace tensorkiln::runtime {

/// The positions of the inputs that have these names, in ascending order.
std::vector<std::size_t> ports_named(const Plan& plan, std::span<const std::string> names);

/// The tensor fed to a port, or else its default value. It is an Error to have neither.
const Tensor& chosen_input(const Plan& plan, std::span<const Tensor> inputs, std::size_t port);

/// The message for an input whose size on an axis is not the `expected` one.
std::string describe_wrong_size(const Plan& plan, const TensorDesc& port, IntList shape, std::size_t axis,
                                std::int64_t expected);

/// Checks every input's device, dtype, rank and sizes, and stores the named sizes in `values`.
void bind_inputs(const Plan& plan, const prepared::Prepared& prepared, std::span<const Tensor> inputs,
                 std::int64_t* values);

/// Checks all that can be known of the defined `destinations` before the run: device, dtype, rank, that they
/// are writable, and that they share no memory with each other, or with an input that they do not update in
/// place. `ranges` is working space: two integers for each port.
void check_destinations(const Plan& plan, const prepared::Prepared& prepared, std::span<const Tensor> inputs,
                        std::span<const Tensor> destinations, std::span<std::int64_t> ranges);

/// The part of `destination` that an output of that shape fills.
Tensor fit_destination(const TensorDesc& output, std::span<const prepared::Axis> axes, IntList shape,
                       const Tensor& destination);

/// Throws if an input is in one format and its port in another. ND suits any.
void check_formats(const Plan& plan, std::span<const Tensor> inputs);

/// Tags each result with its port's format and original shape, so that `to_format` can convert it back.
void apply_formats(const Plan& plan, std::span<const Tensor> inputs, std::span<Tensor> results);

/// If the tensor is a prefix along `axis` of a contiguous one, as the filled part of a key-value cache is:
/// how much longer that one is.
std::optional<std::int64_t> spare_capacity_of(const Tensor& tensor, int axis);

/// Whether `prefix` is a view of the start of `whole` along `axis`.
bool extends_in_place(const Tensor& whole, const Tensor& prefix, int axis);

/// A row-major array whose strides allow for `spare_capacity` more elements along one axis.
struct ArrayWithCapacity {
  std::byte* data;
  IntList shape;
  std::int64_t spare_capacity;
};

/// See `Update`.
struct NewRows {
  /// Contiguous, and but for its length along the axis, of the output's shape. If null, their place is only
  /// left free.
  std::byte* data;
  std::int64_t length;
  int axis;
  std::int64_t starts;  ///< 1, or the size of the first axis.
  FunctionRef<std::int64_t(std::int64_t)> start;
  bool pads;
};

/// Writes the rows into `output`, and unless that is the memory of `input`, all that surrounds them.
void update(const ArrayWithCapacity& output, const ArrayWithCapacity& input, const NewRows& rows, DType dtype,
            FunctionRef<void(IntList shape, const StridedArray& target, const StridedArray& source)> copy);

}  // namespace tensorkiln::runtime
