// How a model's strings, sequences and maps stand as tensors at a program's edge.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tensorkiln/export.h"

namespace tensorkiln {

/// A string is an int64 code: its position in `strings`, or for one that the model does not know, any number
/// past them that no other string of the run has.
struct TENSORKILN_API Edge {
  /// It travels with a graph and its programs as this entry of their metadata, which users are not shown.
  static constexpr const char* metadata_key = "tensorkiln.edge";

  enum class Kind {
    tensor,
    sequence,  ///< Two tensors: the items' elements, end to end, and their int64[length, rank] shapes.
    map,       ///< Two tensors of one axis: the keys, ascending if they are integers, and the values.
    rows,      ///< A sequence of maps that all have the `keys`, as one matrix of their values.
  };

  struct Type {
    Kind kind = Kind::tensor;
    bool has_strings = false, has_string_keys = false;
    std::vector<std::int64_t> keys{};

    bool is_plain() const { return kind == Kind::tensor && !has_strings; }
    /// The names of the tensors that stand for a value of this type.
    std::vector<std::string> parts(const std::string& name) const;
  };

  /// Removes its entry from the metadata, and reads it.
  static Edge take_from(std::map<std::string, std::string>& metadata);
  std::string encode() const;

  std::vector<std::string> strings;
  /// Of the values that are not plain tensors of numbers.
  std::map<std::string, Type, std::less<>> types;
};

}  // namespace tensorkiln
