#include "runtime/container.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <new>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/rounding.h"
#include "base/unaligned.h"
#include "os/atomic_file.h"
#include "os/cancellation.h"
#include "tensor/packed_elements.h"

namespace tensorkiln::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "the file's integers are little-endian");

constexpr std::uint64_t alignment = 64;
constexpr std::uint32_t most_sections = 1024;
constexpr std::array<char, alignment> padding_bytes{};

// The file starts with a Header, an Entry for each section, and the checksum of those.
struct Header {
  std::array<char, 8> magic;
  std::uint32_t version, sections;
};
struct Entry {
  std::array<char, 8> name;
  std::uint64_t offset, size, checksum;
};
static_assert(sizeof(Header) == 16 && sizeof(Entry) == 32);

std::uint64_t aligned(std::uint64_t offset) { return round_up(offset, alignment); }
std::uint64_t end_of_table(std::uint64_t sections) { return sizeof(Header) + sections * sizeof(Entry); }

template <typename T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Goes through bytes that may be mapped from a large file, without making them all resident.
template <typename Visit>
void stream(std::string_view bytes, Visit visit) {
  constexpr std::size_t step = 8 << 20;
  for (std::size_t done = 0; done < bytes.size(); done += step) {
    poll_cancellation();
    const std::string_view piece = bytes.substr(done, step);
    visit(piece);
    if (bytes.size() > step) release_mapped_pages(piece.data(), std::ssize(piece));
  }
}

class Checksum {
 public:
  Checksum() {
    if (!state_) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
  }
  void add(std::string_view bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }
  std::uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(), XXH3_freeState};
};

std::uint64_t checksum_of(std::string_view bytes) {
  Checksum checksum;
  stream(bytes, [&](std::string_view piece) { checksum.add(piece); });
  return checksum.value();
}

using WriteAt = FunctionRef<void(std::uint64_t offset, std::string_view bytes)>;

Entry write_section(WriteAt write_at, std::uint64_t start, const Section& section) {
  Checksum checksum;
  std::uint64_t written = 0;
  const auto write = [&](std::string_view bytes) {
    checksum.add(bytes);
    write_at(start + written, bytes);
    written += bytes.size();
  };
  write(section.bytes());
  for (const Section::Part& part : section.parts()) {
    write({padding_bytes.data(), part.offset - written});
    stream(stored_elements(part.tensor).view, write);
  }
  Entry entry{.offset = start, .size = written, .checksum = checksum.value()};
  TK_ASSERT(section.name().size() <= entry.name.size());
  std::ranges::copy(section.name(), entry.name.begin());
  return entry;
}

/// Gives the file's size.
std::uint64_t write_all(WriteAt write_at, std::span<const Section> sections) {
  Header header{.version = kiln_format_version, .sections = static_cast<std::uint32_t>(sections.size())};
  std::ranges::copy(kiln_signature, header.magic.begin());
  std::string front(bytes_of(header));
  std::uint64_t end = end_of_table(sections.size()) + sizeof(std::uint64_t);
  for (const Section& section : sections) {
    write_at(end, {padding_bytes.data(), aligned(end) - end});
    const Entry entry = write_section(write_at, aligned(end), section);
    front += bytes_of(entry);
    end = entry.offset + entry.size;
  }
  front += bytes_of(checksum_of(front));
  write_at(0, front);
  return end;
}

[[noreturn]] void refuse_as_short(std::string_view subject, std::size_t size, std::uint64_t needed) {
  fail(ErrorKind::value, "{} is cut off: it has {} bytes, and needs at least {}", subject, size, needed);
}

[[noreturn]] void refuse_as_damaged(std::string_view subject, std::string_view fault) {
  fail(ErrorKind::value, "{} is damaged or was altered: {}", subject, fault);
}

std::vector<Entry> read_table(std::string_view bytes, std::string_view subject) {
  if (bytes.empty()) fail(ErrorKind::value, "{} is empty; expected a .kiln file", subject);
  if (!kiln_signature.starts_with(bytes.substr(0, kiln_signature.size()))) {
    if (const std::string_view kind = recognise_file(bytes); !kind.empty())
      fail(ErrorKind::value, "{} is not a .kiln file: it is {}", subject, kind);
    const bool like_onnx = bytes[0] == '\x08';
    fail(ErrorKind::value, "{} is not a .kiln file: it does not start with the signature of one{}", subject,
         like_onnx ? " (for an ONNX model, use compile or Graph.from_onnx, and a name that ends in .onnx)"
                   : "");
  }
  if (bytes.size() < sizeof(Header)) refuse_as_short(subject, bytes.size(), sizeof(Header));
  const auto header = load_element<Header>(bytes.data());
  if (header.version > kiln_format_version) {
    fail(ErrorKind::value,
         "{} has .kiln format version {}, and the newest that this release reads is {}; upgrade Tensorkiln",
         subject, header.version, kiln_format_version);
  }
  if (header.version == 0 || header.sections > most_sections) {
    refuse_as_damaged(subject, fmt::format("its header gives format version {} and {} sections",
                                           header.version, header.sections));
  }
  const std::uint64_t end = end_of_table(header.sections), needed = end + sizeof(std::uint64_t);
  if (bytes.size() < needed) refuse_as_short(subject, bytes.size(), needed);
  if (load_element<std::uint64_t>(bytes.data() + end) != checksum_of(bytes.substr(0, end))) {
    refuse_as_damaged(subject, "the checksum of its header does not match");
  }
  std::vector<Entry> table;
  table.reserve(header.sections);
  for (std::uint32_t i = 0; i < header.sections; ++i) {
    table.push_back(load_element<Entry>(bytes.data() + sizeof(Header), i));
  }
  return table;
}

}  // namespace

std::uint64_t Section::append(const Tensor& tensor) {
  if (!tensor.is_contiguous() || !tensor.device().is_cpu()) return append_elements(tensor);
  Part& known = by_memory_[identity_of(tensor)];
  if (!known.tensor.defined()) known = {append_elements(tensor), tensor};
  return known.offset;
}

std::uint64_t Section::append_elements(const Tensor& tensor) {
  const Bytes elements = stored_elements(tensor);
  const Part part{aligned(size_), tensor};
  const auto [known, is_new] = by_checksum_.emplace(checksum_of(elements.view), part);
  if (!is_new && stored_elements(known->second.tensor).view == elements.view) return known->second.offset;
  size_ = part.offset + elements.view.size();
  parts_.push_back(part);
  return part.offset;
}

void write_container(const std::filesystem::path& path, std::span<const Section> sections) {
  AtomicFile file(path);
  file.commit(write_all([&](std::uint64_t offset, std::string_view bytes) { file.write_at(offset, bytes); },
                        sections));
}

void write_container(FunctionRef<char*(std::size_t)> allocate, std::span<const Section> sections) {
  std::uint64_t size = end_of_table(sections.size()) + sizeof(std::uint64_t);
  for (const Section& section : sections) size = aligned(size) + section.size();
  char* const file = allocate(size);
  write_all([&](std::uint64_t offset, std::string_view bytes) { bytes.copy(file + offset, bytes.size()); },
            sections);
}

Sections read_container(const Bytes& file, std::string_view subject) {
  const std::string_view bytes = file.view;
  const std::vector<Entry> table = read_table(bytes, subject);
  Sections sections;
  std::uint64_t end = end_of_table(table.size()) + sizeof(std::uint64_t);
  for (const Entry& entry : table) {
    const std::string name(entry.name.data(), strnlen(entry.name.data(), entry.name.size()));
    if (entry.offset != aligned(end) || entry.size >> 62 != 0 || sections.contains(name)) {
      refuse_as_damaged(subject, "its table of sections makes no sense");
    }
    if (entry.offset + entry.size > bytes.size()) {
      refuse_as_short(subject, bytes.size(), entry.offset + entry.size);
    }
    const std::string_view padding = bytes.substr(end, entry.offset - end);
    Bytes content{bytes.substr(entry.offset, entry.size), file.owner};
    // The file may change after it is checked, and code above all must be what was checked.
    if (name != weights_section) {
      const auto copy = std::make_shared<const std::string>(content.view);
      content = {*copy, copy};
    }
    if (padding.find_first_not_of('\0') != std::string_view::npos ||
        checksum_of(content.view) != entry.checksum) {
      refuse_as_damaged(subject, fmt::format("the checksum of its section '{}' does not match", name));
    }
    sections[name] = std::move(content);
    end = entry.offset + entry.size;
  }
  if (end != bytes.size()) {
    refuse_as_damaged(subject, fmt::format("{} bytes follow its last section", bytes.size() - end));
  }
  return sections;
}

}  // namespace tensorkiln::runtime
