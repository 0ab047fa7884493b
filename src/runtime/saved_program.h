// The sections that a program adds to the graph in its .kiln file, and loading them. docs/kiln-format.md
// describes the file.
#pragma once

#include <string>
#include <vector>

#include "runtime/container.h"
#include "runtime/plan.h"
#include "runtime/report.h"
#include "tensorkiln/program.h"

namespace tensorkiln::runtime {

/// The `Program` message of proto/kiln.proto, which every later release reads.
struct ProgramNotes {
  std::string release, target;  ///< Of the code, if there is any.
  std::string needs;            ///< Why there is none.
  std::string device = "cpu";
  std::vector<std::string> disable, unused_inputs;
  /// Whether input axes that share a dimension name may differ, as they may in a model from a file.
  bool names_are_hints = false;
  bool has_dots = false;  ///< Whether the code has integer dot products.
};

std::string write_notes(const ProgramNotes& notes);

/// Names a constant's value within one program and its variants. A weight of the graph has a serial number,
/// and a constant computed from others a hash of its definition. 0 is a constant that is never shared.
using WeightId = std::uint64_t;

/// Where a plan's constant holds all or a slice of a weight: enough to unpack it by strided copies.
struct PackedPart {
  /// Strides are in elements.
  struct Axis {
    std::int64_t extent, weight_stride, packed_stride;
  };

  WeightId weight;
  DType dtype;          ///< The weight's. The constant's may be wider.
  int constant;         ///< Into the plan's constants.
  std::int64_t offset;  ///< In the weight, of the element that the constant has first.
  std::vector<Axis> axes;
  /// The other axes, outermost first. Their row-major index n is packed at the offset
  /// `n / panel_width * panel_stride + n % panel_width * column_stride`.
  std::vector<Axis> columns;
  std::int64_t panel_width = 1, panel_stride = 0, column_stride = 1;
};

/// How a plan's constants come from the graph's weights, and the way back.
struct WeightPacking {
  /// Packs the weights, which are its constants. It has no inputs, and is not run if it has no outputs.
  Plan plan;
  std::vector<WeightId> source_ids;  ///< For each of those constants.
  /// For each constant of the plan that runs the model: which output of `plan` it is, or -1 for a plain copy.
  std::vector<int> outputs;
  std::vector<WeightId> ids;  ///< For the same constants.
  /// The parts of a weight cover all of it.
  std::vector<PackedPart> parts;

  /// The outputs of `plan`.
  std::vector<Tensor> run(int threads) const;
};

/// The section "code": what a graph's first compile made. It refers to weights in the graph's form only.
struct SavedCode {
  /// In a file, the constants that `packing` computes are undefined.
  Plan plan;
  WeightPacking packing;
  /// For each of the graph's tensors, in the order of a walk through it.
  std::vector<WeightId> graph_ids;
  std::vector<std::pair<std::string, std::string>> metadata;
  Report report;
  /// As in `graph::Specialisation`.
  std::vector<std::string> defaults_taken;
  bool has_assumed = false;

  /// Leaves undefined the constants that `packing` computes.
  void drop_packed();
  /// Computes those again, and copies the others into memory of their own.
  void pack(int threads);
};

/// A .kiln file whose checksums are right.
struct ProgramFile {
  Sections sections;
  ProgramNotes notes;

  /// Why its code cannot run here, on that device. Empty if it can.
  std::string obstacle(Device device) const;
  /// With the weights packed, so that its plan is ready to run. The constants of its packing plan point into
  /// the file.
  SavedCode load_code(int threads) const;
};

using Loader = Program (*)(const ProgramFile& file, const LoadOptions& options);

/// Replaces the loader that has no compiler. The full library calls it as it is loaded.
void set_loader(Loader loader);

}  // namespace tensorkiln::runtime
