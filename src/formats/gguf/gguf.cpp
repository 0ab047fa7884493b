#include "formats/gguf/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

#include "base/error.h"
#include "base/rounding.h"
#include "base/text.h"
#include "base/unaligned.h"

namespace tensorkiln::gguf {
namespace {

/// The largest vocabularies have a quarter of a million tokens, each with a score, a type and two merges.
constexpr std::uint64_t most_values = 1 << 22, most_tensors = 1 << 16, most_axes = 4;
constexpr int deepest = 4;

/// By `ggml_type`.
constexpr auto type_names = std::to_array<std::string_view>(
    {"F32",      "F16",      "Q4_0",    "Q4_1",   "Q4_2",       "Q4_3",       "Q5_0",       "Q5_1",
     "Q8_0",     "Q8_1",     "Q2_K",    "Q3_K",   "Q4_K",       "Q5_K",       "Q6_K",       "Q8_K",
     "IQ2_XXS",  "IQ2_XS",   "IQ3_XXS", "IQ1_S",  "IQ4_NL",     "IQ3_S",      "IQ2_S",      "IQ4_XS",
     "I8",       "I16",      "I32",     "I64",    "F64",        "IQ1_M",      "BF16",       "Q4_0_4_4",
     "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",  "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",
     "NVFP4",    "Q1_0",     "Q2_0",    "F8_E4M3"});
constexpr auto block_types = std::to_array<std::string_view>(
    {"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"});

struct CutOff : std::exception {};

struct Placement {
  std::string name;
  DType dtype;
  std::uint64_t offset;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  /// Throws `CutOff` if the bytes end first.
  File header() {
    require_file_kind(bytes_.starts_with("GGUF"), bytes_, "a GGUF file");
    take(4);
    if (const auto version = number<std::uint32_t>(); version != 2 && version != 3) {
      if (version != 0 && version % (1 << 24) == 0)
        fail(ErrorKind::unsupported, "it is a big-endian GGUF file, which is not supported");
      fail(ErrorKind::unsupported, "it is of GGUF version {}, and only 2 and 3 are supported", version);
    }
    const std::uint64_t tensors = count("tensors", most_tensors), pairs = count_values();
    Metadata::Fields fields;
    for (std::uint64_t i = 0; i < pairs; ++i) {
      const std::string key = text();
      if (!fields.emplace(key, value(number<std::uint32_t>(), 0)).second)
        fail(ErrorKind::value, "it has the key '{}' twice", key);
    }
    File file{Metadata(std::move(fields)), {}};
    for (std::uint64_t i = 0; i < tensors; ++i) tensor(file.tensors);
    return file;
  }

  std::size_t position() const { return position_; }
  std::vector<Placement> placements;

 private:
  std::string_view take(std::uint64_t size) {
    if (size > bytes_.size() - position_) throw CutOff();
    return bytes_.substr(std::exchange(position_, position_ + size), size);
  }

  template <typename T>
  T number() {
    return load_element<T>(take(sizeof(T)).data());
  }

  std::string text() { return std::string(take(number<std::uint64_t>())); }

  std::uint64_t count(std::string_view what, std::uint64_t most) {
    const auto found = number<std::uint64_t>();
    if (found > most)
      fail(ErrorKind::value, "it is damaged or too large: it has {} {} where the limit is {}", found, what,
           most);
    return found;
  }

  std::uint64_t count_values() {
    const std::uint64_t found = count("more values", values_left_);
    values_left_ -= found;
    return found;
  }

  template <typename T>
  Metadata integer() {
    return Metadata(static_cast<std::int64_t>(number<T>()));
  }

  /// By `gguf_type`.
  Metadata value(std::uint32_t type, int depth) {
    switch (type) {
      case 0: return integer<std::uint8_t>();
      case 1: return integer<std::int8_t>();
      case 2: return integer<std::uint16_t>();
      case 3: return integer<std::int16_t>();
      case 4: return integer<std::uint32_t>();
      case 5: return integer<std::int32_t>();
      case 6: return Metadata(double{number<float>()});
      case 7: return Metadata(number<std::uint8_t>() != 0);
      case 8: return Metadata(text());
      case 9: return list(depth + 1);
      case 10:
      case 11: return integer<std::int64_t>();
      case 12: return Metadata(number<double>());
      default: fail(ErrorKind::value, "it is damaged: a value has the unknown type {}", type);
    }
  }

  Metadata list(int depth) {
    if (depth > deepest) fail(ErrorKind::value, "its arrays are nested more than {} deep", deepest);
    const auto type = number<std::uint32_t>();
    Metadata::List items;
    for (std::uint64_t left = count_values(); left > 0; --left) items.push_back(value(type, depth));
    return Metadata(std::move(items));
  }

  void tensor(StoredTensors& tensors) {
    const std::string name = text();
    const auto [entry, is_new] = tensors.emplace(name, StoredTensor());
    if (!is_new) fail(ErrorKind::value, "it has the tensor '{}' twice", name);
    StoredTensor& stored = entry->second;
    const auto axes = number<std::uint32_t>();
    if (axes > most_axes) fail(ErrorKind::value, "it is damaged: the tensor '{}' has {} axes", name, axes);
    for (std::uint32_t i = 0; i < axes; ++i)
      stored.shape.insert(stored.shape.begin(), number<std::int64_t>());

    const auto code = number<std::uint32_t>();
    const std::string type = code < type_names.size() ? std::string(type_names[code]) : std::to_string(code);
    const DType dtype = type == "F32"    ? DType::float32
                        : type == "F16"  ? DType::float16
                        : type == "BF16" ? DType::bfloat16
                                         : DType::uint8;
    if (dtype == DType::uint8) {
      if (std::ranges::count(block_types, type) == 0)
        fail(ErrorKind::unsupported,
             "the tensor '{}' has the type {}, which is not supported; F32, F16, BF16, {} are", name, type,
             join(block_types));
      stored.format = "gguf:";
      for (const char c : type) stored.format += static_cast<char>(std::tolower(c));
    }
    placements.push_back({name, dtype, number<std::uint64_t>()});
  }

  std::string_view bytes_;
  std::size_t position_ = 0;
  std::uint64_t values_left_ = most_values;
};

}  // namespace

std::optional<File> read_header(std::string_view start) {
  try {
    return Reader(start).header();
  } catch (const CutOff&) {
    return std::nullopt;
  }
}

File read(const Bytes& file) {
  Reader reader(file.view);
  File result;
  try {
    result = reader.header();
  } catch (const CutOff&) {
    fail(ErrorKind::value, "it is cut off or damaged: its header runs past its end");
  }
  const auto alignment =
      static_cast<std::uint64_t>(result.metadata.get<std::int64_t>("general.alignment").value_or(32));
  if (!std::has_single_bit(alignment) || alignment > 1 << 30)
    fail(ErrorKind::value, "it is damaged: its alignment is {}", alignment);
  const std::size_t start = round_up(reader.position(), alignment);
  const Bytes elements{file.view.substr(std::min(start, file.view.size())), file.owner};

  std::ranges::stable_sort(reader.placements, {}, &Placement::offset);
  std::uint64_t reached = 0;
  for (const auto& [name, dtype, offset] : reader.placements) {
    if (offset < reached || offset % alignment != 0)
      fail(ErrorKind::value, "it is damaged: the tensor '{}' has the offset {}", name, offset);
    reached = offset + result.tensors.at(name).place(elements, offset, dtype, name);
  }
  return result;
}

}  // namespace tensorkiln::gguf
