// The execution plan: a compiled program as data. It is a list of steps over buffers whose sizes and offsets
// are symbolic.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "devices/device_code.h"
#include "kernels/host_kernel.h"
#include "runtime/kernel.h"
#include "symbolic/guard.h"
#include "tensorkiln/tensor.h"
#include "tensorkiln/tensor_desc.h"

namespace tensorkiln::runtime {

/// Where a contiguous tensor lives during a run.
struct Buffer {
  enum class MemorySpace { input, output, constant, segment };

  MemorySpace space;
  int index;  ///< Into the plan's inputs, outputs, constants or arena segments.
  DType dtype;
  Shape shape;
  Dim offset = 0;  ///< In bytes, from the start of that input, output, constant or segment.
  Device device;
};

struct Step;
using Block = std::vector<Step>;

/// Allocates an output or an arena segment, once the symbols in its size are bound.
struct Allocate {
  Buffer::MemorySpace space;
  int index;
  bool keeps = false;  ///< Whether a segment that grows keeps its contents.
};

/// Stops the run with a ValueError unless the guard holds.
struct Check {
  Guard guard;
};

/// Runs a generated kernel, on the pool or on the plan's device.
struct Launch {
  int kernel;  ///< Into the entries of the plan's code.
  std::vector<int> buffers;
  std::vector<Dim> dims;
  Dim chunks;         ///< On a device, the number of workgroups.
  Dim scratch_bytes;  ///< For each thread; on a device, for the whole launch.
  /// A rough count of cycles on one core, which decides how many threads are worth waking.
  Dim cost;
  /// What each of the kernel's index checks is indexing, such as "axis 0 of 'table' (node 'embed')".
  std::vector<std::string> checks;
  std::vector<std::string> origins;           ///< The graph nodes that it computes.
  Dim flops = 0, integer_ops = 0, bytes = 0;  ///< As in `KernelProfile`.
  /// Whether to run with flush-to-zero. It applies only if no input has a very large or very small magnitude.
  bool flushes_subnormals = false;
};

/// Calls a precompiled operator by name, on buffers that already have their sizes.
struct HostCall {
  std::string name;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::string origin;
  Attributes attributes{};
  /// Not serialised. If empty, it is looked up by `name` when the plan is loaded.
  kernels::HostKernel kernel{};
};

/// Gives a symbol the value of one element of an integer or bool buffer.
struct Bind {
  Dim symbol;
  int buffer;
  std::int64_t element;
};

/// Copies a whole buffer to another of the same size.
struct Copy {
  int from;
  int to;
};

/// A parallel assignment: all the values are read before any symbol is written.
struct Assign {
  std::vector<Dim> symbols;
  std::vector<Dim> values;
};

/// Exchanges the memory of two segments.
struct Swap {
  int first;
  int second;
};

/// Makes an output from an input and new rows along one axis, as for a key-value cache. It comes straight
/// after the output's `Allocate`, and is in no loop.
///
/// Both ports may have spare capacity along the axis. A run first binds the two symbols to those amounts,
/// which kernels add to their strides. If the output is the input's own memory, only the new rows are
/// written.
struct Update {
  int input, output, axis;
  /// A contiguous buffer, or else the rows' own place in the output, which a later step then fills.
  int rows;
  /// A buffer of int64: where the rows go, for all or for each index of the first axis. Those that fall
  /// outside the output are dropped. With -1 they follow the input.
  int starts;
  bool pads;  ///< Whether zeros follow the rows, and not the rest of the input.
  Dim input_spare_capacity, output_spare_capacity;
};

struct If {
  Dim condition;
  Block if_true;
  Block if_false;
};

/// Runs `body` with `counter` bound to 0, 1, ... while the counter is below `limit` and `condition`, whose
/// symbols the body may bind again, is not 0.
struct Loop {
  Dim counter;
  Dim limit;
  Dim condition;
  Block body;
};

struct Step : std::variant<Allocate, Check, Launch, HostCall, Bind, Copy, If, Loop, Assign, Swap, Update> {
  using variant::variant;
};

/// Calls `visit(update, whether it is in a branch)`.
template <typename Visit>
void for_each_update(const Block& steps, const Visit& visit, bool is_in_branch = false) {
  for (const Step& step : steps) {
    if (const auto* update = std::get_if<Update>(&step)) visit(*update, is_in_branch);
    if (const auto* branch = std::get_if<If>(&step)) {
      for_each_update(branch->if_true, visit, true);
      for_each_update(branch->if_false, visit, true);
    }
  }
}

struct Plan {
  struct Input {
    /// Each dimension is an integer or one named size, which the first input to have it binds.
    TensorDesc desc;
    Tensor default_value;  ///< If defined, the value when a run feeds none.
  };

  std::vector<Input> inputs;
  std::vector<TensorDesc> outputs;
  std::vector<Tensor> constants;
  std::vector<Dim> segments;  ///< The bytes in each segment of the arena.
  std::vector<Buffer> buffers;
  Block steps;
  CodeImage code;  ///< For the CPU.
  /// Where every buffer is and every launch runs. Constants and default values may start out on the CPU.
  Device device;
  DeviceCode device_code;  ///< For any other device.
};

}  // namespace tensorkiln::runtime
