// A plan with every name, index and Dim resolved, so that a run only does array look-ups.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "kernels/registry.h"
#include "runtime/loader.h"
#include "runtime/plan.h"
#include "runtime/shape_bytecode.h"

namespace tensorkiln::runtime::prepared {

/// Where a buffer starts: an index into a run's table of base pointers, and the slot with its offset.
struct Address {
  std::uint32_t base;
  Slot offset;
};

/// An axis of an input or an output.
struct Axis {
  enum class Role {
    binds,     ///< The first use of a named size.
    exact,     ///< It must equal the slot's value.
    capacity,  ///< An output's size that depends on data; a destination may be larger.
  };

  Slot slot;
  Role role;
};

struct AllocateOutput {
  std::size_t index;
  std::vector<Axis> axes;
  bool is_updated = false;  ///< Whether an `Update` fills it. In another branch, none may.
};

struct AllocateSegment {
  std::size_t index;
  std::uint32_t base;
  Slot bytes;
  bool keeps;
};

struct Check {
  const Guard* guard;
  Slot condition;
  std::vector<Slot> holes;  ///< The values in the guard's message, which `message` evaluates on failure.
  ShapeBytecode::Range message;
};

/// Refuses a negative size. Those that are provably not negative have no such step.
struct CheckSize {
  Dim size;
  Slot slot;
  std::string owner;
};

struct Launch {
  const runtime::Launch* source;
  Kernel kernel;  ///< Null on a device.
  std::vector<Address> buffers;
  std::vector<Slot> dims;
  Slot chunks, scratch_bytes, cost;
  Slot flops, integer_ops, bytes;  ///< Evaluated by `work`, only for a profile.
  ShapeBytecode::Range work;

  // Only on a device.
  std::vector<Slot> buffer_bytes;  ///< Evaluated by `work`.
  std::int32_t first_check;        ///< Into `Prepared::checks`.
  bool takes_scratch;
};

struct HostCall {
  struct Operand {
    Address address;
    DType dtype;
    std::vector<Slot> shape;
  };

  const runtime::HostCall* source;
  kernels::HostKernel kernel;
  std::vector<Operand> operands;  ///< The inputs, then the outputs.
};

struct Bind {
  const runtime::Bind* source;
  Address element;
  DType dtype;
  Slot symbol;
};

struct Copy {
  Address from, to;
  Slot bytes;
};

struct Assign {
  std::vector<Slot> values, symbols;
};

struct Swap {
  std::size_t first, second;
  std::uint32_t first_base, second_base;
};

struct Update {
  const runtime::Update* source;
  std::optional<Address> rows;  ///< None if a later step writes them.
  Address starts;
  Slot row_count, start_count;
};

/// The input or the output of an Update, which may have spare capacity along the axis.
struct UpdatePort {
  int axis;
  Slot spare_capacity;
  std::size_t input;    ///< The input that is updated.
  bool always_appends;  ///< Whether every run leaves the input's part of the output as it was.
};

struct Step;
using Block = std::vector<Step>;

struct If {
  Slot condition;
  Block if_true, if_false;
};

struct Loop {
  Slot counter, limit, condition;
  ShapeBytecode::Range test;  ///< Evaluated before each iteration.
  Block body;
};

struct Step {
  ShapeBytecode::Range values;  ///< Evaluated first.
  std::variant<AllocateOutput, AllocateSegment, Check, CheckSize, Launch, HostCall, Bind, Copy, If, Loop,
               Assign, Swap, Update>
      action;
};

struct Prepared {
  ShapeBytecode bytecode;
  std::vector<std::vector<Axis>> inputs;
  /// By port, inputs first.
  std::vector<std::optional<UpdatePort>> update_ports;
  Block steps;
  /// The base pointers that a run starts with: inputs, outputs, constants and then segments.
  std::vector<std::byte*> bases;
  /// For each base pointer, whether any step refers to it.
  std::vector<bool> is_used;
  /// On a device, the index checks of all the launches.
  std::vector<const std::string*> checks;
  /// The most buffers, and the most integers, that any one step takes as arguments.
  std::size_t max_buffers = 0, max_integers = 0;
};

/// The result points into both arguments. An index out of range or an unbound symbol is an Error.
Prepared prepare(const Plan& plan, const LoadedCode& code);

}  // namespace tensorkiln::runtime::prepared
