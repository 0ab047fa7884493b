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
#include "tensor/deferred.h"

namespace tensorkiln::runtime {

/// Goes up only for a change that older releases would misread. A new section or protobuf field is not one.
inline constexpr std::uint32_t kiln_format_version = 1;

inline constexpr const char *manifest_section = "manifest", *weights_section = "weights",
                            *program_section = "program", *code_section = "code";

/// A section to be written: some bytes, and then the elements of some tensors. A tensor is read when it is
/// added and again when it is written, so deferred ones are in memory one at a time.
class Section {
 public:
  struct Part {
    std::uint64_t offset;
    Tensor tensor;
  };

  /// The name has at most 8 characters.
  explicit Section(std::string name, std::string bytes = {})
      : name_(std::move(name)), bytes_(std::move(bytes)), size_(bytes_.size()) {}

  /// Gives the offset of the tensor's `stored_elements`. In the section and in the file, it is a multiple of
  /// 64. Equal ones are stored once.
  std::uint64_t append(const Tensor& tensor);

  const std::string& name() const { return name_; }
  const std::string& bytes() const { return bytes_; }
  const std::vector<Part>& parts() const { return parts_; }
  std::uint64_t size() const { return size_; }

 private:
  std::uint64_t append_elements(const Tensor& tensor);

  std::string name_, bytes_;
  std::uint64_t size_;
  std::vector<Part> parts_;
  std::unordered_map<std::uint64_t, Part> by_checksum_;
  /// So that memory which many tensors share is read once.
  std::map<MemoryIdentity, Part> by_memory_;
};

/// Replaces the file in one step: after any failure, what was at `path` is still whole.
void write_container(const std::filesystem::path& path, std::span<const Section> sections);
/// Writes the same bytes to the memory that `allocate` gives for their size.
void write_container(FunctionRef<char*(std::size_t)> allocate, std::span<const Section> sections);

using Sections = std::map<std::string, Bytes, std::less<>>;

/// The sections by name, once every byte has been checked. The weights stay in place, and the others are
/// copies. `subject` names the file in errors.
Sections read_container(const Bytes& file, std::string_view subject);

}  // namespace tensorkiln::runtime
