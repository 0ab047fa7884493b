// Kernels have code and constants but no writable data, so a handful of relocation types cover them. Their
// formulas are from the System V x86-64 psABI and from "ELF for the Arm 64-bit Architecture".
#include "codegen/linker.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "base/error.h"
#include "base/rounding.h"

namespace tensorkiln::codegen {
namespace {

class Object {
 public:
  explicit Object(std::string_view bytes) : bytes_(bytes), header_(read<Elf64_Ehdr>(0)) {}

  std::uint16_t machine() const { return header_.e_machine; }
  std::size_t section_count() const { return header_.e_shnum; }
  Elf64_Shdr section(std::size_t index) const {
    return read<Elf64_Shdr>(header_.e_shoff + index * sizeof(Elf64_Shdr));
  }
  std::string_view contents(const Elf64_Shdr& section) const {
    return bytes_.substr(section.sh_offset, section.sh_size);
  }

  template <typename Entry>
  std::vector<Entry> table(const Elf64_Shdr& section) const {
    std::vector<Entry> entries;
    for (std::uint64_t at = 0; at < section.sh_size; at += sizeof(Entry))
      entries.push_back(read<Entry>(section.sh_offset + at));
    return entries;
  }

 private:
  template <typename T>
  T read(std::uint64_t offset) const {
    TK_ASSERT(offset + sizeof(T) <= bytes_.size());
    T value;
    std::memcpy(&value, bytes_.data() + offset, sizeof(T));
    return value;
  }

  std::string_view bytes_;
  Elf64_Ehdr header_;
};

class Linker {
 public:
  void add(const Object& object) {
    std::vector<std::uint64_t> sections(object.section_count()), symbols;
    for (std::size_t i = 0; i < sections.size(); ++i) {
      const Elf64_Shdr section = object.section(i);
      if ((section.sh_flags & SHF_ALLOC) == 0) continue;
      TK_ASSERT(section.sh_type != SHT_NOBITS && (section.sh_flags & SHF_WRITE) == 0);
      sections[i] = append(object.contents(section), std::max<std::uint64_t>(section.sh_addralign, 64));
    }
    for (std::size_t i = 0; i < sections.size(); ++i) {
      const Elf64_Shdr section = object.section(i);
      if (section.sh_type != SHT_SYMTAB) continue;
      const std::string_view names = object.contents(object.section(section.sh_link));
      for (const Elf64_Sym& symbol : object.table<Elf64_Sym>(section)) {
        if (symbol.st_shndx == SHN_UNDEF) {
          symbols.push_back(symbol.st_name == 0 ? 0 : resolve(&names[symbol.st_name], object.machine()));
        } else {
          symbols.push_back(symbol.st_shndx < sections.size() ? sections[symbol.st_shndx] + symbol.st_value
                                                              : 0);
          if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) image_.entries.push_back(symbols.back());
        }
      }
    }
    for (std::size_t i = 0; i < sections.size(); ++i) {
      const Elf64_Shdr section = object.section(i);
      if (section.sh_type != SHT_RELA) continue;
      for (const Elf64_Rela& r : object.table<Elf64_Rela>(section)) {
        relocate(ELF64_R_TYPE(r.r_info), sections[section.sh_info] + r.r_offset,
                 symbols.at(ELF64_R_SYM(r.r_info)) + r.r_addend);
      }
    }
  }

  void add_routine(const std::string& name, const Object& object) {
    add(object);
    routines_[name] = image_.entries.back();
    image_.entries.pop_back();
  }

  Image take() { return std::move(image_); }

 private:
  static constexpr std::uint64_t stub_code_bytes = 8;

  std::uint64_t append(std::string_view bytes, std::uint64_t alignment) {
    const std::uint64_t start = round_up(image_.bytes.size(), alignment);
    image_.bytes.resize(start + bytes.size());
    std::ranges::copy(std::as_bytes(std::span(bytes)),
                      image_.bytes.begin() + static_cast<std::ptrdiff_t>(start));
    return start;
  }

  /// A routine, or for a function of the C library a jump through the address that follows it.
  std::uint64_t resolve(const std::string& name, std::uint16_t machine) {
    if (const auto routine = routines_.find(name); routine != routines_.end()) return routine->second;
    if (!image_.imports.contains(name)) {
      static constexpr char x86[16] = "\xff\x25\x02\0\0\0\xcc\xcc";  // jmp *2(%rip)
      static constexpr char arm[16] = "\x50\0\0\x58\0\x02\x1f\xd6";  // ldr x16, .+8; br x16
      image_.imports[name] = append({machine == EM_AARCH64 ? arm : x86, 16}, 16) + stub_code_bytes;
    }
    return image_.imports[name] - stub_code_bytes;
  }

  /// Sets `width` bits of the word at `place`, from bit `position` up.
  void patch(std::uint64_t place, int position, int width, std::uint64_t value) {
    std::uint32_t word = 0;
    std::memcpy(&word, &image_.bytes.at(place), sizeof word);
    const auto field = static_cast<std::uint32_t>(((1ULL << width) - 1) << position);
    word = (word & ~field) | (static_cast<std::uint32_t>(value << position) & field);
    std::memcpy(&image_.bytes[place], &word, sizeof word);
  }

  void relocate(std::uint64_t type, std::uint64_t place, std::uint64_t target) {
    const std::uint64_t pages = (target >> 12) - (place >> 12), in_page = target & 0xfff;
    switch (type) {
      case R_X86_64_PC32:
      case R_X86_64_PLT32:
      case R_AARCH64_PREL32: return patch(place, 0, 32, target - place);
      case R_AARCH64_CALL26:
      case R_AARCH64_JUMP26: return patch(place, 0, 26, (target - place) >> 2);
      case R_AARCH64_ADR_PREL_PG_HI21: patch(place, 29, 2, pages); return patch(place, 5, 19, pages >> 2);
      case R_AARCH64_ADD_ABS_LO12_NC:
      case R_AARCH64_LDST8_ABS_LO12_NC: return patch(place, 10, 12, in_page);
      case R_AARCH64_LDST16_ABS_LO12_NC: return patch(place, 10, 12, in_page >> 1);
      case R_AARCH64_LDST32_ABS_LO12_NC: return patch(place, 10, 12, in_page >> 2);
      case R_AARCH64_LDST64_ABS_LO12_NC: return patch(place, 10, 12, in_page >> 3);
      case R_AARCH64_LDST128_ABS_LO12_NC: return patch(place, 10, 12, in_page >> 4);
      default:
        fail(ErrorKind::internal, "this is a bug in Tensorkiln, please report it: relocation type {}", type);
    }
  }

  Image image_;
  std::map<std::string, std::uint64_t> routines_;
};

}  // namespace

Image link(std::span<const std::string> objects, const std::map<std::string, std::string>& routines) {
  Linker linker;
  for (const auto& [name, object] : routines) linker.add_routine(name, Object(object));
  for (const std::string& object : objects) linker.add(Object(object));
  Image image = linker.take();
  TK_ASSERT(image.entries.size() == objects.size());
  // The reach of an AArch64 call.
  constexpr std::size_t most_bytes = 128 << 20;
  if (image.bytes.size() > most_bytes) {
    fail(ErrorKind::unsupported, "the generated code takes {} bytes; the limit is {}", image.bytes.size(),
         most_bytes);
  }
  return image;
}

}  // namespace tensorkiln::codegen
