#pragma once

/// Marks a name that the shared library exports.
#define TENSORKILN_API __attribute__((visibility("default")))

namespace tensorkiln {}
namespace tk = tensorkiln;
