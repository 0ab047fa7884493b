// What the full library adds to `load`.
#pragma once

#include "runtime/saved_program.h"
#include "tensorkiln/program.h"

namespace tensorkiln::runtime {

/// A .kiln file whose checksums are right.
struct ProgramFile {
  Sections sections;
  ProgramNotes notes;

  /// Why its code cannot run here, on that device. Empty if it can.
  std::string obstacle(Device device) const;
  /// Its constants point into the file.
  SavedCode code() const;
};

using Loader = Program (*)(const ProgramFile& file, const LoadOptions& options);

/// Replaces the loader that has no compiler. It is called while the library is being loaded.
void set_loader(Loader loader);

}  // namespace tensorkiln::runtime
