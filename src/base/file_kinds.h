// Telling the user what a file is, when it is not what was expected.
#pragma once

#include <string_view>

namespace tensorkiln {

/// As in PNG: a transfer that drops the top bit or converts line ends spoils it.
inline constexpr std::string_view kiln_signature = "\x89KILN\r\n\x1A";

/// What a file that starts with these bytes seems to be, as in "a GGUF file", and perhaps what to do about
/// it. Empty if it looks like nothing known, as an ONNX model does, which has no signature.
std::string_view recognise_file(std::string_view bytes);

/// Whether it only stands for a large file that Git LFS has not fetched.
bool is_lfs_pointer(std::string_view bytes);

}  // namespace tensorkiln
