// Loop nests: what the templates make and the code generator takes.
//
// Statements hold scalar expressions with no reductions, whose reads are of one-dimensional buffers, or
// of views of them. A statement that declares a variable or a buffer does so for the rest of its block.
#pragma once

#include <map>
#include <memory>

#include <string>
#include <variant>
#include <vector>

#include "base/kernel_summary.h"
#include "ir/kernel.h"

namespace tensorkiln::schedule {

using namespace ir;

struct Stmt;
using Block = std::vector<Stmt>;

/// Runs the body for each value of the variable, from 0 up to its extent.
struct Loop {
  enum class Binding {
    serial,
    threads,  ///< The values are the kernel's chunks, which threads share out. Only the outermost loop.
    // On a device, a kernel is one loop of each of the next two kinds, and all else is inside them.
    workgroups,
    workgroup_threads,
    unrolled,  ///< Serial, and written out by a device's compiler, so that the variable can index registers.
  };
  Dim variable;
  Binding binding;
  Block body;
};

/// Runs each statement of the body for all lanes below `active` at once, as vectors as wide as the variable's
/// extent. At least one lane is active, control flow is the same for all, and these do not nest.
struct Lanes {
  Dim variable;
  Dim active;
  Block body;
};

/// Inside `Lanes`, the condition counts as true if it holds in any active lane.
struct Branch {
  PrimExpr condition;
  Block if_true;
  Block if_false;
};

/// Declares a variable with one value. On the CPU, that may be read from memory.
struct Let {
  Dim variable;
  PrimExpr value;
};

/// Declares a buffer in the thread's own scratch memory or, on a device, in what its workgroup shares.
struct Scratch {
  expr::Tensor buffer;
  Dim byte_offset;
  /// Whether every access must go to memory, because a copy in registers would crowd out better uses of them.
  bool is_volatile = false;
};

/// Declares a buffer that lives in vector registers of `lanes` elements. Its offsets can depend on the lane
/// alone; a store fills one register, and a read in any other order is a shuffle.
struct Registers {
  expr::Tensor buffer;
  int lanes;
};

/// Declares a read-only buffer that starts at the element `first` if the condition holds. Otherwise it starts
/// at `other`, or is all zeros if that is undefined.
struct Window {
  expr::Tensor buffer;
  PrimExpr first;
  PrimExpr condition;
  PrimExpr other{};
};

struct Store {
  PrimExpr element;  ///< A read of the element that is written.
  PrimExpr value;
};

/// Computes all the values, sharing what they have in common and interleaving like steps, and then stores
/// them.
struct Stores {
  Exprs elements, values;
};

/// Asks for an element, which need not exist, to be brought into cache.
struct Prefetch {
  PrimExpr element;
};

/// Runs one of the kernel's routines, whose buffers start at these elements.
struct Call {
  std::string routine;
  Exprs elements;
  std::vector<Dim> integers;
};

/// Waits for all the threads of a workgroup, each of which then sees what the others stored in scratch.
struct Barrier {};

struct Stmt : std::variant<Loop, Lanes, Branch, Let, Scratch, Registers, Window, Store, Stores, Prefetch,
                           Call, Barrier> {
  using variant::variant;
};

/// How far a kernel's speed gives way to the time that it takes to compile.
enum class Economy {
  none,
  shared_loops,  ///< It is one of many products, and loses up to a few percent to routines that they share.
  short_code,    ///< It will run for less time than it takes to compile.
};

/// A kernel, as loops.
struct LoopNest {
  std::vector<expr::Tensor> buffers;  ///< The arguments,
  std::size_t output_count = 1;       ///< of which only the last so many are written.
  std::vector<Dim> symbols;           ///< The integer arguments.
  std::vector<std::string>
      checks;  ///< The labels of its index checks; a failure's status is 1 + the position.
  Block body;

  Dim chunks = 1;  ///< On a device, workgroups.
  int workgroup_size = 1;
  Dim scratch_bytes = 0;
  Dim cost = 0;  ///< Rough cycles on one core.
  KernelSummary summary;
  /// Loops that other kernels may have too, so that they are compiled once. A name stands for all of its
  /// routine. They have no chunks, scratch, checks or routines of their own.
  std::map<std::string, std::shared_ptr<const LoopNest>> routines;
};

std::string to_string(const LoopNest& kernel);

}  // namespace tensorkiln::schedule
