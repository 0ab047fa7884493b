// Writing the steps of one block of a plan.
#pragma once

#include <unordered_set>

#include "compiler/buffers.h"
#include "compiler/kernel_set.h"
#include "compiler/optimised.h"

namespace tensorkiln::compiler {

/// What all the blocks of a plan share.
struct Assembly {
  const Optimised& code;
  const KernelSet& kernels;
  const runtime::Plan& plan;
  Buffers& buffers;
};

/// Where a block is to write an output. A body writes straight into its operation's outputs, and so perhaps
/// into the program's.
struct Destination {
  int buffer;
  runtime::Block preparation;  ///< Makes room for it, once its size is known.
};

class BlockWriter {
 public:
  /// `destinations` has an entry for each of the function's outputs.
  BlockWriter(const Assembly& assembly, const expr::Function& function, int block,
              std::vector<Destination> destinations);

  runtime::Block write() &&;

 private:
  using Perform = passes::Outline::Perform;

  void add(const passes::Outline::Compute& step);
  void add(const passes::Outline::Launch& step);
  void add(const expr::SymbolSource& source);
  void add(const passes::Outline::Append& step);
  void add(const Perform& step);
  void add(const Perform& step, const expr::HostCall& call);
  void add(const Perform& step, const expr::Branch& branch);
  void add(const Perform& step, const expr::Loop& loop);

  Destination add_stacked_output(const Perform& step, const expr::Loop& loop, std::size_t k,
                                 runtime::Block& after);
  /// Makes `buffer` the output of a loop, adding to `steps` a copy if that has to be elsewhere.
  void give(const expr::Tensor& output, int buffer, runtime::Block& steps);

  /// The buffer of a tensor that the next step writes.
  int place(const expr::Tensor& tensor);
  /// A place that no other tensor of this block shares.
  Destination destination_for(const expr::Tensor& tensor);
  Destination own_segment(const expr::Tensor& tensor);
  void append(const runtime::Block& steps) { steps_.insert(steps_.end(), steps.begin(), steps.end()); }
  const Atom* unbound_in(const Dim& x) const;
  void check_or_defer(const Guard& guard);
  void now_bound(std::span<const Dim> symbols);
  bool is_invariant(const runtime::Launch& launch) const;

  const Assembly& assembly_;
  Buffers& buffers_;
  const passes::Outline::Block& block_;
  std::unordered_map<const expr::TensorNode*, Destination> destinations_;
  runtime::Block steps_;
  /// The intermediates that are written between one binding of a symbol and the next share a segment.
  std::optional<int> segment_;
  std::span<const Guard> guards_;
  /// The guards that cannot be checked yet, each under one of the symbols that it waits for.
  std::unordered_map<std::string, std::vector<const Guard*>> deferred_;
  std::unordered_set<std::string> unbound_;
  /// Symbols and their formulas, in order, and how many of them have been set.
  Substitution abbreviations_;
  std::size_t assigned_ = 0;

  // In a loop's body: its counter, and what may differ from one iteration to the next.
  std::optional<Dim> counter_;
  std::unordered_set<Dim, DimHash> varying_symbols_;
  std::unordered_set<int> varying_buffers_;
};

}  // namespace tensorkiln::compiler
