// Showing what the compiler does. `TENSORKILN_DUMP` is a list of topics, each printed to stderr:
// `stages` (after every pass that changes them), `loops`, `llvm`, `asm`, a device's `source`, and `time`.
#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"

namespace tensorkiln::compiler {

bool is_dumping(std::string_view topic);

/// Prints the text under a heading, if the topic is wanted.
void dump(std::string_view topic, std::string_view heading, FunctionRef<std::string()> text);

/// Runs a phase of the compiler, and reports its time under the topic `time`.
void timed(std::string_view phase, FunctionRef<void()> run);

}  // namespace tensorkiln::compiler
