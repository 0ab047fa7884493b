// No mutation of a .kiln file would survive its checksums, so an input is a protobuf message from which this
// builds one: field 1 is the manifest, field 2 the weights, and field 3 is XORed into the header and its
// table.
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/protobuf.h"
#include "formats/kiln/kiln.h"
#include "harness.h"

namespace {

void append_number(std::string& bytes, auto number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string make_file(const std::array<std::string_view, 3>& parts) {
  constexpr std::array<std::string_view, 2> names = {"manifest", {"weights\0", 8}};
  constexpr std::size_t first_section = 128;
  std::string front = "\x89KILN\r\n\x1A", sections;
  append_number(front, std::uint32_t{1});
  append_number(front, std::uint32_t{names.size()});
  for (std::size_t i = 0; i < names.size(); ++i) {
    sections.resize((sections.size() + 63) / 64 * 64);
    front += names[i];
    append_number(front, std::uint64_t{first_section + sections.size()});
    append_number(front, std::uint64_t{parts[i].size()});
    append_number(front, XXH3_64bits(parts[i].data(), parts[i].size()));
    sections += parts[i];
  }
  for (std::size_t i = 0; i < std::min(front.size(), parts[2].size()); ++i) {
    front[i] = static_cast<char>(front[i] ^ parts[2][i]);
  }
  append_number(front, XXH3_64bits(front.data(), front.size()));
  front.resize(first_section);
  return front + sections;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorkiln;
  std::string file(reinterpret_cast<const char*>(data), size);
  try {
    std::array<std::string_view, 3> parts;
    for (Fields fields(file); fields.next();) {
      if (fields.tag() <= parts.size()) parts[fields.tag() - 1] = fields.bytes();
    }
    file = make_file(parts);
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch): the input is then the file itself.
  }
  // With no spare capacity, so that ASan sees a read past the end.
  const std::vector<char> exact(file.begin(), file.end());
  fuzz::read_and_lower([&] { return kiln::load_graph({{exact.data(), exact.size()}}, "the input"); });
  return 0;
}
