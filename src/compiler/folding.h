// Constant folding: computing, once, the stages that depend on no input.
#pragma once

#include "compiler/assemble.h"
#include "compiler/weights.h"

namespace tensorkiln::compiler {

/// Gives a plan its constants. Those that `Settings::weights` has already are shared, and not computed again.
class Folder {
 public:
  /// Takes the constant block out of `code`, unless folding is switched off. Both outlive this.
  Folder(ir::Module& code, const Settings& settings);

  /// That block as a program of its own for a CPU, which is run once it has been compiled.
  Preparation prepare(const Target& target);
  /// After that: every constant that the code reads, in memory that is not the graph's.
  const ConstantValues& values() const { return values_; }

  /// Given the plan of those constants, does the same for its default values, and says how it was packed.
  runtime::WeightPacking finish(runtime::Plan& plan);

 private:
  using WeightId = runtime::WeightId;

  WeightId id_of(const Tensor& data) const;
  WeightId id_of(const expr::Tensor& tensor);
  /// Undefined unless an earlier compile made it.
  Tensor known_form(WeightId id) const;
  Tensor own(const Tensor& data, WeightId id) const;

  void identify_folded();
  /// Drops the kernels whose results are known.
  void drop_known(ir::TensorSet wanted);
  /// Makes the folded module give those that are not known yet, and returns what it reads.
  ConstantValues choose_outputs(const ir::TensorSet& needed);
  void fold(const expr::Tensors& copied);

  const ir::Module& code_;
  const Settings& settings_;
  ir::Module folded_;
  std::vector<Rearrangement> rearrangements_;
  expr::TensorMap<WeightId> ids_;
  ConstantValues values_;
  runtime::WeightPacking packing_;
  bool has_llvm_pages_ = false;  ///< Whether they are still to be released.
  expr::Tensors made_;           ///< The outputs of the packing plan.
};

}  // namespace tensorkiln::compiler
