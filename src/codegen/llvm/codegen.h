// Loop nests to machine code. These may be called on many threads at once.
#pragma once

#include <string>

#include "schedule/loop_ir.h"
#include "target/target.h"

namespace tensorkiln::codegen {

enum class Form {
  llvm_ir,   ///< Text, as it goes to instruction selection.
  assembly,  ///< Text.
  object,    ///< A relocatable ELF object with one function, for `link`.
};

enum class Effort {
  full,
  quick,  ///< For code that runs for less time than it takes to optimise. The results are the same.
};

std::string generate(const schedule::LoopNest& kernel, const Target& target, Form form,
                     Effort effort = Effort::full);

/// Gives back the resident pages of LLVM's code, some 50 MB. The next kernel takes a few milliseconds longer.
void release_memory();

/// That of the library in use, as in "19.1.7".
std::string llvm_version();

}  // namespace tensorkiln::codegen
