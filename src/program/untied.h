// A file's dimension names are hints: exporters often give one name to sizes that may differ. A program is
// compiled as if they were true, and a second time, without them, if a run shows otherwise.
#pragma once

#include <mutex>
#include <optional>

#include "os/fork.h"
#include "program/kept_graph.h"
#include "runtime/shared_dims.h"
#include "tensorkiln/program.h"

namespace tensorkiln::api {

class Untied {
 public:
  /// `plan` and `source` are the program's, and outlive this.
  Untied(const runtime::Plan& plan, const KeptGraph& source, CompileOptions options);

  /// Whether the inputs, in port order, give two values for one name.
  bool applies_to(std::span<const Tensor> inputs) const { return find_conflict(inputs) != nullptr; }
  /// As `Executor::run`.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, runtime::Profile* profile) const;
  void release_memory() const;

 private:
  const runtime::SharedDim* find_conflict(std::span<const Tensor> inputs) const {
    return runtime::find_broken(ties_, plan_, inputs);
  }
  std::optional<Program> kept() const;
  Program compile() const;

  const runtime::Plan& plan_;
  const KeptGraph& source_;
  CompileOptions options_;
  std::vector<runtime::SharedDim> ties_;
  mutable ForkSafeMutex mutex_;
  /// It has weights of its own, so it is kept only once a run has succeeded.
  mutable std::optional<Program> program_;
};

}  // namespace tensorkiln::api
