#include "base/error.h"

namespace tensorkiln {

void throw_formatted(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void throw_broken_invariant(const char* condition, const char* file, int line) {
  fail(ErrorKind::internal, "this is a bug in Tensorkiln, please report it: `{}` does not hold at {}:{}",
       condition, file, line);
}

}  // namespace tensorkiln
