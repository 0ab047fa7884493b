// The sections that a program adds to the graph in its .kiln file. docs/kiln-format.md describes them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/container.h"
#include "runtime/plan.h"
#include "runtime/report.h"

namespace tensorkiln::runtime {

/// The `Program` message of proto/kiln.proto, which every later release reads.
struct ProgramNotes {
  std::string release, target;  ///< Of the code, if there is any.
  std::string needs;            ///< Why there is none.
  std::string device = "cpu";
  std::vector<std::string> disable, unused_inputs;
  bool names_are_hints = false;
};

std::string write_notes(const ProgramNotes& notes);
ProgramNotes read_notes(std::string_view message);

/// A compiled program before its weights are packed, so that its constants are the graph's own.
struct SavedCode {
  /// Of its constants, those that `packing` computes are undefined.
  Plan plan;
  /// It has no inputs. If it has no outputs either, it is not run.
  Plan packing;
  /// For each of the plan's constants, which output of `packing` it is, or -1.
  std::vector<int> packed;
  std::vector<std::pair<std::string, std::string>> metadata;
  Report report;
  /// As in `graph::Specialisation`.
  std::vector<std::string> defaults_taken;
  bool has_assumed = false;
  /// How the compiler reads the graph's weights back out of the plan's constants.
  std::string unpacking;
};

/// The plan, with its weights packed in memory of their own.
Plan take_plan(SavedCode& code, int threads);

}  // namespace tensorkiln::runtime
