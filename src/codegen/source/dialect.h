// Everything in which OpenCL C and CUDA C++ differ.
#pragma once

#include <array>
#include <string_view>

#include "tensorkiln/device.h"

namespace tensorkiln::codegen::source {

/// A `{}` is where an operand goes.
struct Dialect {
  std::string_view header;    ///< It defines the integer types i8 to u64.
  std::string_view float64;   ///< Comes before any use of `double`.
  std::string_view kernel;    ///< Goes before a kernel's name. The operand is its workgroup's size.
  std::string_view function;  ///< Goes before any other function.
  std::string_view global;    ///< Qualifies what a pointer to a buffer points to,
  std::string_view shared;    ///< and likewise for a workgroup's memory.
  std::string_view shared_array;
  std::string_view no_alias;
  /// Whether each buffer comes as a memory object and an offset in bytes.
  bool has_offsets;

  std::string_view workgroup, thread, barrier, compare_and_swap;
  std::string_view float32_suffix;  ///< Of the math library's functions.
  /// Functions that reinterpret a float32 and a float64 as unsigned integers, and the reverse.
  std::array<std::string_view, 2> to_bits, from_bits;
  /// Definitions of `from_half` and `to_half`, where there are instructions for them.
  std::string_view half_conversions;
};

const Dialect& dialect_of(DeviceType type);

}  // namespace tensorkiln::codegen::source
