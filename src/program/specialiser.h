// Running a graph whose structure depends on what a run is given, by compiling it for each case that occurs.
#pragma once

#include <unistd.h>

#include <list>
#include <mutex>

#include "os/fork.h"
#include "program/kept_graph.h"
#include "runtime/executor.h"

namespace tensorkiln::api {

/// Many threads may run it at once.
class Specialiser {
 public:
  /// `ports` has the program's inputs, and like `source` outlives this. Only a run that feeds one of the
  /// `defaults_taken` is special, or every run if there are none. For `assumes`, see
  /// `graph::ShapeEnv::assume`.
  Specialiser(const KeptGraph& source, const runtime::Plan& ports, compiler::Settings settings,
              std::span<const std::string> unranked, std::span<const std::string> defaults_taken,
              bool assumes = true);

  bool applies_to(std::span<const Tensor> inputs) const;
  /// As `Executor::run`.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, runtime::Profile* profile) const;

  /// Adds what has been compiled so far.
  void add_to(runtime::VariantsReport& report) const;
  bool is_unused() const;
  void release_memory() const;

 private:
  /// The ranks of the unranked inputs, and then the answers to lowering's questions.
  using Key = std::vector<std::int64_t>;

  struct Case {
    Key key;
    runtime::Executor executor;
    /// If so, it computes the next answers and not the outputs.
    bool is_question;
    runtime::Report report;
    std::int64_t weight_bytes;
  };
  using CasePtr = std::shared_ptr<const Case>;

  CasePtr find(const Key& key) const;
  CasePtr compile(const Key& key) const;
  void keep(const CasePtr& added) const;

  const KeptGraph& source_;
  const runtime::Plan& ports_;
  compiler::Settings settings_;
  std::vector<std::size_t> unranked_, defaults_taken_;  ///< Ports.
  bool assumes_;

  /// One case is compiled at a time, so that none is compiled twice. Runs of the others go on meanwhile.
  /// A forked child does without, since it may have been locked at the fork. A signal handler may re-enter
  /// it.
  mutable std::recursive_mutex compiling_;
  pid_t process_ = getpid();
  mutable ForkSafeMutex mutex_;
  mutable std::list<CasePtr> cases_;  ///< The last used first.
  mutable std::int64_t compiled_ = 0;
};

}  // namespace tensorkiln::api
