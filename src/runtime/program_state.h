// The inside of a Program.
#pragma once

#include <atomic>
#include <set>

#include "runtime/container.h"
#include "runtime/executor.h"
#include "runtime/report.h"
#include "tensorkiln/program.h"

namespace tensorkiln::detail {

/// What a program does beyond its one plan, all of which needs the compiler. The full library compiles the
/// graph again for these, and the small runtime says why it cannot. Many threads may use it at once.
class Recompiler {
 public:
  virtual ~Recompiler() = default;

  /// As `Executor::run`, with `usual` if that suits the inputs.
  virtual void run(const runtime::Executor& usual, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   runtime::Profile* profile) const = 0;
  /// The sections of a .kiln file.
  virtual std::vector<runtime::Section> save(const SaveOptions& options) const = 0;
  /// What has been compiled since the program was.
  virtual std::optional<runtime::VariantsReport> report() const { return {}; }
  virtual void release_memory() const {}
};

struct ProgramState {
  ProgramState(runtime::Plan plan, int threads);

  runtime::Executor executor;
  /// Never null in a Program.
  std::unique_ptr<const Recompiler> recompiler;
  std::vector<TensorDesc> required_inputs;
  /// The model's inputs that the chosen outputs do not need. A run may name them, to no effect.
  std::set<std::string> unused_inputs;
  /// Shared with results, which would otherwise keep the weights alive.
  std::shared_ptr<const std::vector<TensorDesc>> outputs;
  std::map<std::string, std::string> metadata;
  runtime::Report report;
  /// How many runs have started, which decides the numbers that seeded operators draw.
  mutable std::atomic<std::uint64_t> runs = 0;
};

struct ProgramAccess {
  static const ProgramState& state(const Program& program) { return program.state(); }
};

TENSORKILN_API runtime::ProgramReport report_of(const Program& program);

/// Refuses a negative count. `caller` starts the message.
void check_threads(int threads, std::string_view caller);

}  // namespace tensorkiln::detail
