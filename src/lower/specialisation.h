// Specialising a graph on values that decide its structure, such as axes, but are known only at run time.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lower/shape_env.h"

namespace tensorkiln::graph {

/// The specialisation key is the list of those values, in the order that lowering needs them. Which value
/// comes next depends only on the earlier ones, so a key is built up in steps: lowering stops at the first
/// value that the key lacks, and returns a function that computes it.
struct Specialisation {
  std::map<std::string, std::size_t> ranks{};  ///< Of the inputs whose rank the graph does not give.
  std::vector<std::int64_t> key{};
  /// Whether to specialise on an input's default value, as if it were a constant.
  bool takes_defaults = false;
  /// Whether rare cases may be ruled out: see `ShapeEnv::assume`.
  bool assumes = true;

  // Results of lowering.
  std::size_t key_used = 0;
  bool has_assumed = false;
  std::vector<std::string> defaults_taken{};  ///< The inputs whose defaults it specialised on.
  /// The values that must be added to the key, if lowering stopped for them.
  std::vector<Dim> missing{};
  /// Empty unless lowering stopped. Then it describes what is missing, as in "axes of node 'sum'".
  std::string needs{};
};

/// As `ShapeEnv::specialise`, but where the function cannot be compiled again, it requires the `usual` value.
std::int64_t specialise_or_require(ShapeEnv& shape_env, const Dim& size, std::int64_t usual,
                                   std::string_view what);

/// Truncates a partly lowered function, so that its only output is the `missing` values.
void compute_missing_key(expr::Function& function, std::span<const Dim> missing);

}  // namespace tensorkiln::graph
