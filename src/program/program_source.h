// The graph behind a program in the full library, and the ways in which it may be compiled again.
#pragma once

#include "lower/lower.h"
#include "lower/specialisation.h"
#include "program/specialiser.h"
#include "program/untied.h"
#include "runtime/program_state.h"

namespace tensorkiln::api {

/// A graph's first compile.
struct FirstCompile {
  /// If `late.needs` is not empty, its plan has the ports and no steps.
  compiler::Compiled compiled;
  graph::Specialisation late;
};

/// How a program was asked for.
struct Request {
  CompileOptions options;
  /// As for a model from a file: see `Untied`.
  bool names_are_hints = false;
  /// Those that are no longer in the graph.
  std::vector<std::string> unused_inputs{};
};

graph::LowerOptions lower_options(const CompileOptions& options);
compiler::Settings settings_for(const CompileOptions& options);

/// `options` give the constraints and the outputs, and `settings` the rest.
FirstCompile compile_graph(const graph::Graph& graph, const CompileOptions& options,
                           const compiler::Settings& settings);

/// The result depends on none of the graph's memory.
Program make_program(graph::Graph graph, FirstCompile first, const Request& request);

class ProgramSource final : public detail::Recompiler {
 public:
  /// `plan` is the program's, and outlives this.
  ProgramSource(KeptGraph graph, const runtime::Plan& plan, const graph::Specialisation& late,
                std::span<const std::string> unranked, Request request);

  static const ProgramSource& of(const Program& program);

  /// With the program's own inputs and outputs. Each call unpacks the weights.
  std::shared_ptr<const graph::Graph> graph() const { return graph_.restore(); }
  /// Its constraints and its choice of outputs are left out, since the graph has them.
  const Request& request() const { return request_; }

  void run(const runtime::Executor& usual, std::span<const Tensor> inputs, std::span<Tensor> outputs,
           runtime::Profile* profile) const override;
  std::vector<runtime::Section> save(const SaveOptions& options) const override;
  std::optional<runtime::VariantsReport> report() const override;
  void release_memory() const override;

 private:
  KeptGraph graph_;
  Request request_;
  /// Set if a run can change the structure.
  std::optional<Specialiser> specialiser_;
  /// Set if a run may meet a case that was assumed away. It compiles the graph with no such assumption.
  std::optional<Specialiser> general_;
  std::optional<Untied> untied_;
};

}  // namespace tensorkiln::api
