// The inside of a Program: the plan of its first compile, and the guards that send a run to another variant.
#pragma once

#include <atomic>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/edge.h"
#include "runtime/executor.h"
#include "runtime/saved_program.h"

namespace tensorkiln::detail {

/// Two input axes with one dimension name: its first use, and a later one.
struct SharedDim {
  struct Axis {
    std::size_t port, index;
  };
  Axis first, later;
};

/// Why a run cannot use the program's own plan. If none is set, the program's structure depends on the run,
/// and that plan has no steps.
struct FailedGuards {
  /// The run gives its two axes different sizes.
  const SharedDim* shared_dim = nullptr;
  /// The run feeds this input, whose default value is compiled into the plan.
  const TensorDesc* fed_default = nullptr;
  /// The run met a rare size that lowering assumed away.
  std::optional<Error> assumption;
};

/// All of a program that needs the compiler. The full library compiles variants of the graph, and the small
/// runtime says why it cannot. Many threads may use it at once.
class Recompiler {
 public:
  virtual ~Recompiler() = default;

  /// As `Executor::run`.
  virtual void run(const FailedGuards& failed, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   runtime::Profile* profile) const = 0;
  /// Runs a variant, if one would be far quicker on these inputs than the program's own plan.
  virtual bool try_quicker(std::span<const Tensor> /*inputs*/, std::span<Tensor> /*outputs*/,
                           runtime::Profile* /*profile*/) const {
    return false;
  }
  /// The sections of a .kiln file.
  virtual std::vector<runtime::Section> save(const SaveOptions& options) const = 0;
  /// What has been compiled since the program was.
  virtual std::optional<runtime::VariantsReport> report() const { return {}; }
  virtual void release_memory() const {}
};

struct ProgramState {
  /// Moves the plan and the report out of `code`.
  ProgramState(runtime::SavedCode& code, runtime::ProgramNotes notes, int threads);

  /// The error message for inputs, in port order, that break a shared dimension.
  std::string describe_conflict(const SharedDim& dim, std::span<const Tensor> inputs) const;

  runtime::Executor executor;
  /// Here `needs` is set only if the structure depends on the run.
  runtime::ProgramNotes notes;
  /// Never null in a Program.
  std::unique_ptr<const Recompiler> recompiler;

  // The guards: see `FailedGuards`.
  std::vector<SharedDim> shared_dims;
  std::vector<std::size_t> defaults_taken;  ///< Ports.
  bool has_assumed;

  std::vector<TensorDesc> required_inputs;
  /// The model's inputs that the chosen outputs do not need. A run may name them, to no effect.
  std::set<std::string> unused_inputs;
  /// Shared with results, which would otherwise keep the weights alive.
  std::shared_ptr<const std::vector<TensorDesc>> outputs;
  std::map<std::string, std::string> metadata;
  Edge edge;
  /// By string.
  std::unordered_map<std::string_view, std::int64_t> codes;
  runtime::Report report;
  /// How many runs have started, which decides the numbers that seeded operators draw.
  mutable std::atomic<std::uint64_t> runs = 0;
};

struct ProgramAccess {
  static const ProgramState& state(const Program& program) { return program.state(); }
};

TENSORKILN_API runtime::ProgramReport report_of(const Program& program);
/// For each output that may be the memory of an input, the name of that input.
TENSORKILN_API std::map<std::string, std::string> updates_of(const Program& program);

/// `Executor::record`, if a run on these inputs, one for each port, uses the program's own plan.
TENSORKILN_API std::optional<runtime::Replay> record(const Program& program, std::span<const Tensor> inputs);

/// Refuses a negative count. `caller` starts the message.
void check_threads(int threads, std::string_view caller);

}  // namespace tensorkiln::detail
