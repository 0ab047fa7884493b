// Checking the caller's tensors against a plan's inputs and outputs.
#pragma once

#include <span>

#include "runtime/prepared.h"

namespace tensorkiln::runtime {

/// The positions of the inputs that have these names, in ascending order.
std::vector<std::size_t> ports_named(const Plan& plan, std::span<const std::string> names);

/// The tensor fed to a port, or else its fallback. It is an Error to have neither.
const Tensor& chosen_input(const Plan& plan, std::span<const Tensor> inputs, std::size_t port);

/// The message for an input whose size on an axis is not the `expected` one.
std::string describe_wrong_size(const Plan& plan, const TensorDesc& port, IntList shape, std::size_t axis,
                                std::int64_t expected);

/// Checks every input's device, dtype, rank and sizes, and stores the named sizes in `values`.
void bind_inputs(const Plan& plan, const prepared::Prepared& prepared, std::span<const Tensor> inputs,
                 std::int64_t* values);

/// Checks all that can be known of the defined `destinations` before the run: device, dtype, rank, that they
/// are writable, and that they share no memory with each other, or with an input that they do not extend in
/// place.
void check_destinations(const Plan& plan, const prepared::Prepared& prepared, std::span<const Tensor> inputs,
                        std::span<const Tensor> destinations);

/// The part of `destination` that an output of that shape fills.
Tensor fit_destination(const TensorDesc& output, std::span<const prepared::Axis> axes, IntList shape,
                       const Tensor& destination);

}  // namespace tensorkiln::runtime
