// Lowering a graph whose structure depends on values that only a run can give.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lower/shape_env.h"

namespace tensorkiln::graph {

/// Lowering asks for such values in a fixed order, in which each question depends only on earlier answers. It
/// stops at the first that it has no answer to.
struct Specialisation {
  std::map<std::string, std::size_t> ranks{};  ///< Of the inputs whose rank the graph does not give.
  std::vector<std::int64_t> key{};
  /// Whether an input's default serves as its value.
  bool takes_defaults = false;
  /// Whether rare cases may be ruled out: see `ShapeEnv::assume`.
  bool assumes = true;

  // What lowering found.
  std::size_t key_used = 0;
  bool has_assumed = false;
  std::vector<std::string> defaults_taken{};  ///< The inputs.
  std::vector<Dim> missing{};
  /// Empty unless it stopped: what it needs, as in "axes of node 'sum'".
  std::string needs{};
};

/// `sizes.specialise`, except that where there can be only one lowering, it requires the `usual` value.
std::int64_t specialise_or_require(ShapeEnv& shape_env, const Dim& size, std::int64_t usual,
                                   std::string_view what);

/// Makes an unfinished function compute the answers to `question`, as its only output.
void compute_missing_key(expr::Function& function, std::span<const Dim> missing);

}  // namespace tensorkiln::graph
