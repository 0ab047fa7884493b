// A program as bytes, for another process.
#pragma once

#include "tensorkiln/program.h"

namespace tensorkiln::api {

/// What `load` makes an equal program from.
struct Pickle {
  std::string file;
  LoadOptions options;
};

TENSORKILN_API Pickle pickle(const Program& program);

}  // namespace tensorkiln::api
