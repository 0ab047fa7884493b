// The outside of a .kiln file: named, checksummed sections of bytes. docs/kiln-format.md gives the layout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "os/mapped_files.h"

namespace tensorkiln::runtime {

/// Goes up only for a change that older releases would misread. A new section or protobuf field is not one.
inline constexpr std::uint32_t kiln_format_version = 1;

inline constexpr const char *manifest_section = "manifest", *weights_section = "weights",
                            *program_section = "program", *code_section = "code";

/// A section to be written, as parts that stay where they are until then.
class Section {
 public:
  struct Part {
    std::uint64_t offset;
    Bytes bytes;
  };

  /// The name has at most 8 characters.
  explicit Section(std::string name) : name_(std::move(name)) {}
  /// With these contents.
  Section(std::string name, std::string bytes);

  /// Gives the part's offset in the section. There and in the file, it is a multiple of 64. Equal parts are
  /// stored once.
  std::uint64_t append(Bytes bytes);

  const std::string& name() const { return name_; }
  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t size() const { return size_; }

 private:
  std::string name_;
  std::vector<Part> parts_;
  std::unordered_map<std::uint64_t, std::size_t> parts_by_checksum_;
  std::uint64_t size_ = 0;
};

/// Replaces the file in one step: after any failure, what was at `path` is still whole.
void write_container(const std::filesystem::path& path, std::span<const Section> sections);
/// The same bytes, in memory.
std::string container_bytes(std::span<const Section> sections);

using Sections = std::map<std::string, Bytes, std::less<>>;

/// The sections by name, once every byte has been checked. The weights stay in place, and the others are
/// copies. `subject` names the file in errors.
Sections read_container(const Bytes& file, std::string_view subject);

}  // namespace tensorkiln::runtime
