// Tensor expressions as the `Function` message of proto/kiln.proto.
#pragma once

#include <array>

#include "expr/function.h"
#include "formats/kiln/values.h"

namespace tensorkiln::kiln {

/// A position is the number in the file.
inline constexpr std::array guard_errors = {ErrorKind::value, ErrorKind::index, ErrorKind::overflow};

std::string write_function(const expr::Function& function, runtime::Section& weights);

/// Builds the function again as a user's code would, so it is type-checked, and each read that is not
/// provably in range is checked at run time.
expr::Function read_function(std::string_view message, ConstantReader& constants);

/// One `Compute` of it, which may use the function's `variables` and its earlier `tensors`. Its reads are
/// safe while the `guards` that this appends hold.
expr::Tensor read_compute(std::string_view message, const std::string& name, const Shape& variables,
                          const std::vector<expr::Tensor>& tensors, std::vector<Guard>& guards);

inline void require(bool condition, const char* fault) {
  if (!condition) fail(ErrorKind::value, "an expression is malformed: {}", fault);
}

/// Appends the entries of `table` whose positions a repeated field gives.
template <typename T>
void append_entries(Fields& fields, const std::vector<T>& table, const char* what, std::vector<T>& entries) {
  std::vector<std::int64_t> positions;
  fields.append_integers(positions);
  for (const std::int64_t position : positions) entries.push_back(entry_of(table, position, what));
}

}  // namespace tensorkiln::kiln
