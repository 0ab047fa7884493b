// Mutates one field of a protobuf message, at any depth, and keeps the lengths around it right. It needs no
// schema: bytes that parse as a message are taken for one.
#include <protozero/pbf_reader.hpp>
#include <protozero/varint.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <random>
#include <string>
#include <vector>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

namespace {

using Wire = protozero::pbf_wire_type;

struct Field {
  std::uint32_t tag;
  Wire wire;
  std::string content;  ///< Without its length.
};
using Message = std::vector<Field>;
/// The tags from the outermost message inward.
using Path = std::vector<std::uint32_t>;

/// Empty if the bytes are not a message.
Message parse(std::string_view bytes) {
  Message message;
  try {
    for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
      Field& field = message.emplace_back(Field{reader.tag(), reader.wire_type()});
      const char* start = reader.data().data();
      if (field.wire == Wire::length_delimited) {
        field.content = reader.get_bytes();
      } else {
        reader.skip();
        field.content.assign(start, reader.data().data());
      }
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return message;
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  protozero::write_varint(std::back_inserter(bytes), value);
  return bytes;
}

std::string print(const Message& message) {
  std::string bytes;
  for (const Field& field : message) {
    bytes += varint(field.tag << 3 | static_cast<std::uint32_t>(field.wire));
    if (field.wire == Wire::length_delimited) bytes += varint(field.content.size());
    bytes += field.content;
  }
  return bytes;
}

class Mutator {
 public:
  /// Fields are copied from `donor`, to the same path.
  Mutator(unsigned seed, std::string_view donor, bool only_copies)
      : random_(seed), donor_(donor), only_copies_(only_copies) {}

  void mutate(Message& message, Path path) {
    const auto position = message.begin() + static_cast<std::ptrdiff_t>(pick_field(message));
    path.push_back(position->tag);
    Message inner = position->wire == Wire::length_delimited ? parse(position->content) : Message();
    if (!inner.empty() && below(path.size() < 2 ? 40 : 8) > 0) {
      mutate(inner, path);
      position->content = print(inner);
      return;
    }
    switch (only_copies_ ? below(2) : below(inner.empty() ? 10 : 4)) {
      case 0: *position = donated(path, *position); break;
      case 1: message.insert(position, donated(path, *position)); break;
      case 2: message.erase(position); break;
      case 3:
        message.push_back({static_cast<std::uint32_t>(1 + below(21)), position->wire, position->content});
        break;
      default: mutate_value(*position);
    }
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }

  /// The longer of two, since a long field has more in it.
  std::size_t pick_field(const Message& message) {
    const std::size_t a = below(message.size()), b = below(message.size());
    return below(4) == 0 || message[a].content.size() > message[b].content.size() ? a : b;
  }

  Field donated(const Path& path, const Field& otherwise) {
    Field field{.content = std::string(donor_)};
    for (const std::uint32_t tag : path) {
      Message candidates = parse(field.content);
      std::erase_if(candidates, [&](const Field& candidate) { return candidate.tag != tag; });
      if (candidates.empty()) return otherwise;
      field = std::move(candidates[below(candidates.size())]);
    }
    return field;
  }

  std::int64_t awkward_number() {
    if (below(2) == 0) return static_cast<std::int64_t>(below(12)) - 3;
    constexpr std::array<int, 10> powers = {4, 5, 8, 16, 20, 31, 32, 40, 62, 63};
    const std::uint64_t near = (std::uint64_t{1} << powers[below(powers.size())]) - below(2);
    return static_cast<std::int64_t>(below(4) == 0 ? 0 - near : near);
  }

  void mutate_value(Field& field) {
    std::string& bytes = field.content;
    const std::int64_t number = awkward_number();
    if (field.wire == Wire::varint) {
      bytes = varint(number);
    } else if (bytes.size() >= sizeof number && bytes.size() % sizeof number == 0 && below(4) > 0) {
      std::memcpy(&bytes[below(bytes.size() / sizeof number) * sizeof number], &number, sizeof number);
    } else {
      const std::size_t size = bytes.size();
      bytes.resize(size + 16);
      const std::size_t mutated =
          LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size());
      bytes.resize(field.wire == Wire::length_delimited ? mutated : size);
    }
  }

  std::minstd_rand random_;
  std::string_view donor_;
  bool only_copies_;
};

std::string_view text_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

std::size_t store(const Message& message, std::uint8_t* out, std::size_t capacity) {
  const std::string bytes = print(message);
  const std::size_t size = std::min(bytes.size(), capacity);
  std::memcpy(out, bytes.data(), size);
  return size;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  Message message = parse(text_of(data, size));
  // Now and then, break the framing too.
  if (message.empty() || seed % 16 == 0) return LLVMFuzzerMutate(data, size, capacity);
  Mutator(seed, text_of(data, size), false).mutate(message, {});
  return store(message, data, capacity);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* data, std::size_t size,
                                                 const std::uint8_t* other, std::size_t other_size,
                                                 std::uint8_t* out, std::size_t capacity, unsigned seed) {
  Message message = parse(text_of(data, size));
  if (message.empty()) return 0;
  Mutator(seed, text_of(other, other_size), true).mutate(message, {});
  return store(message, out, capacity);
}
