// The variants of a program: its graph compiled again, for runs that fail a guard of its own plan.
#pragma once

#include <list>
#include <mutex>

#include "lower/lower.h"
#include "program/weight_store.h"
#include "runtime/program_state.h"

namespace tensorkiln::program {

graph::LowerOptions lower_options(const CompileOptions& options);
compiler::Settings settings_for(const CompileOptions& options);

/// Compiles a program's own plan. If the structure depends on the run, that plan has ports and no steps, and
/// `needs` says why.
runtime::SavedCode compile_code(const graph::Graph& graph, const graph::LowerOptions& options,
                                const compiler::Settings& settings, std::string& needs);

class Variants final : public detail::Recompiler {
 public:
  /// `program` owns this, and has taken its plan from `code`. The graph has that plan's ports.
  Variants(const detail::ProgramState& program, graph::Graph graph, runtime::SavedCode code,
           compiler::Settings settings);

  static const Variants& of(const Program& program);

  const WeightStore& store() const { return store_; }
  const compiler::Settings& settings() const { return settings_; }

  void run(const detail::FailedGuards& failed, std::span<const Tensor> inputs, std::span<Tensor> outputs,
           runtime::Profile* profile) const override;
  bool try_quicker(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   runtime::Profile* profile) const override;
  std::vector<runtime::Section> save(const SaveOptions& options) const override;
  std::optional<runtime::VariantsReport> report() const override;
  void release_memory() const override;

 private:
  struct Key {
    /// Whether every input axis has a dimension name of its own.
    bool separates_dims = false;
    /// Whether it is lowered with no assumptions about rare sizes.
    bool is_general = false;
    /// The ranks of the unranked inputs, and then the specialisation key as far as it is known.
    std::vector<std::int64_t> values;
    /// The named sizes that it takes as constants.
    std::map<std::string, std::int64_t> fixed{};

    bool operator==(const Key&) const = default;
  };

  struct Variant {
    Key key;
    /// It has one of these. A compile that failed is remembered, so that a bad request costs it once.
    std::optional<runtime::Executor> executor;
    std::optional<Error> error;
    /// If not, the executor computes the next values of the specialisation key.
    bool computes_outputs = false;
    runtime::Report report;
    /// Of the constants that it added to the store.
    std::int64_t own_bytes = 0;
  };
  using VariantPtr = std::shared_ptr<const Variant>;

  void run(Key key, std::span<const Tensor> inputs, std::span<Tensor> outputs,
           runtime::Profile* profile) const;
  VariantPtr find(const Key& key) const;
  VariantPtr find_or_compile(const Key& key, std::span<const Tensor> inputs) const;
  /// The shapes of `inputs` give only size hints.
  Variant compile(const Key& key, std::span<const Tensor> inputs) const;
  void insert(const VariantPtr& added) const;

  const detail::ProgramState& program_;
  compiler::Settings settings_;
  std::vector<std::size_t> unranked_;  ///< Ports.
  bool is_quick_to_compile_;
  mutable WeightStore store_;

  /// One variant is compiled at a time, so that none is compiled twice. Runs of the others go on meanwhile.
  /// A forked child does without, since it may have been locked at the fork. A signal handler may re-enter
  /// it.
  mutable std::recursive_mutex compiling_;
  int fork_count_ = fork_count();
  mutable ForkSafeMutex mutex_;
  mutable std::list<VariantPtr> table_;  ///< The last used first.
  mutable std::int64_t compiled_ = 0;
};

}  // namespace tensorkiln::program
