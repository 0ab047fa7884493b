// Matching errors by kind and text.
#pragma once

#include <gmock/gmock.h>

#include "tensorkiln/error.h"

namespace tensorkiln::support {

/// For a callable that throws an Error of this kind, whose message contains `text`.
inline auto Fails(ErrorKind kind, const std::string& text) {
  return ::testing::Throws<Error>(
      ::testing::AllOf(::testing::Property(&Error::kind, kind),
                       ::testing::Property(&Error::what, ::testing::HasSubstr(text))));
}

}  // namespace tensorkiln::support
