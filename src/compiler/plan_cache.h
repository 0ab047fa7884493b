// Whole plans, kept from one process to the next, so that a model in the same files is not compiled again.
#pragma once

#include "base/function_ref.h"
#include "os/mapped_files.h"
#include "runtime/saved_program.h"
#include "target/target.h"

namespace tensorkiln::compiler {

/// Calls `use` with what `compile` gives, from an earlier call if possible. Nothing but the `files` and the
/// target may decide that, and its weights must be still to pack. An entry has only the places of the weights
/// that are in those files. The code's constants last until `use` returns.
void with_cached_plan(const FileWatch& files, const Target& target, FunctionRef<runtime::SavedCode()> compile,
                      FunctionRef<void(runtime::SavedCode)> use);

}  // namespace tensorkiln::compiler
