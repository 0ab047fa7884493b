// Reading a protobuf message in place. Malformed input, such as a field that is cut off, throws a
// protozero::exception.
#pragma once

#include <cstdint>
#include <protozero/exception.hpp>
#include <protozero/varint.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/unaligned.h"

namespace tensorkiln {

/// The occurrences of a field that holds one message. Protobuf merges them, as if their bytes were joined.
using MessageParts = std::vector<std::string_view>;

/// A field's key is its tag and its wire type. Protobuf takes a known tag with another wire type for an
/// unknown field, so a reader of other writers' files switches on the key.
namespace wire {

enum Type : std::uint32_t { of_varint, of_fixed64, of_bytes, group_start, group_end, of_fixed32 };

constexpr std::uint32_t varint(std::uint32_t tag) { return tag << 3 | of_varint; }
constexpr std::uint32_t fixed64(std::uint32_t tag) { return tag << 3 | of_fixed64; }
/// A string, a message or a packed list.
constexpr std::uint32_t bytes(std::uint32_t tag) { return tag << 3 | of_bytes; }
constexpr std::uint32_t fixed32(std::uint32_t tag) { return tag << 3 | of_fixed32; }

}  // namespace wire

/// Reading a field as what its wire type cannot hold throws too.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}
  explicit Fields(const MessageParts& message) : later_parts_(message) {}
  explicit Fields(MessageParts&&) = delete;

  /// Moves to the next field.
  bool next() {
    for (; rest_.empty(); later_parts_ = later_parts_.subspan(1)) {
      if (later_parts_.empty()) return false;
      rest_ = later_parts_.front();
    }
    take_field();
    if (type() == wire::group_end) throw protozero::invalid_tag_exception();
    if (type() == wire::group_start) skip_group();
    return true;
  }
  std::uint32_t key() const { return key_; }
  std::uint32_t tag() const { return key_ >> 3; }
  /// Whether it has the value that a field which is left out has: 0, or no bytes.
  bool is_zero() const {
    if (type() == wire::of_varint) return number_ == 0;
    return type() == wire::of_bytes ? payload_.empty() : payload_.find_first_not_of('\0') == payload_.npos;
  }

  std::int64_t integer() const {
    expect(wire::of_varint);
    return static_cast<std::int64_t>(number_);
  }
  /// An int32 or an enum, whose higher bits are dropped.
  std::int32_t integer32() const { return static_cast<std::int32_t>(integer()); }
  double real64() const { return load_element<double>(expect(wire::of_fixed64).data()); }
  float real() const { return load_element<float>(expect(wire::of_fixed32).data()); }
  /// A string, bytes or a message.
  std::string_view bytes() const { return expect(wire::of_bytes); }

  // A repeated field, which any writer may pack or not.

  void append_integers(std::vector<std::int64_t>& values) const {
    if (type() != wire::of_bytes) return values.push_back(integer());
    for (std::string_view packed = payload_; !packed.empty();)
      values.push_back(static_cast<std::int64_t>(take_varint(packed)));
  }
  /// The bytes of floats or doubles.
  std::string_view fixed_values(std::size_t size) const {
    if (type() != wire::of_bytes) return expect(size == sizeof(float) ? wire::of_fixed32 : wire::of_fixed64);
    if (payload_.size() % size != 0) throw protozero::invalid_length_exception();
    return payload_;
  }

 private:
  std::uint32_t type() const { return key_ & 7; }

  std::string_view expect(wire::Type wanted) const {
    if (type() != wanted) throw protozero::unknown_pbf_wire_type_exception();
    return payload_;
  }

  static std::uint64_t take_varint(std::string_view& bytes) {
    const char *next = bytes.data(), *end = next + bytes.size();
    const std::uint64_t value = protozero::decode_varint(&next, end);
    bytes = {next, end};
    return value;
  }

  void take_payload(std::uint64_t size) {
    if (size > rest_.size()) throw protozero::end_of_buffer_exception();
    payload_ = rest_.substr(0, size);
    rest_.remove_prefix(size);
  }

  void take_field() {
    key_ = static_cast<std::uint32_t>(take_varint(rest_));
    if (tag() == 0) throw protozero::invalid_tag_exception();
    switch (type()) {
      case wire::of_varint: number_ = take_varint(rest_); break;
      case wire::of_fixed64: take_payload(8); break;
      case wire::of_bytes: take_payload(take_varint(rest_)); break;
      case wire::of_fixed32: take_payload(4); break;
      case wire::group_start:
      case wire::group_end: break;
      default: throw protozero::unknown_pbf_wire_type_exception();
    }
  }

  /// No message that we read has a group, but an unknown field may be one.
  void skip_group() {
    for (std::vector<std::uint32_t> open = {tag()}; !open.empty();) {
      take_field();
      if (type() == wire::group_start) open.push_back(tag());
      if (type() != wire::group_end) continue;
      if (tag() != open.back()) throw protozero::invalid_tag_exception();
      open.pop_back();
    }
  }

  std::string_view rest_;
  std::span<const std::string_view> later_parts_;
  std::uint32_t key_ = 0;
  std::uint64_t number_ = 0;
  std::string_view payload_;
};

/// Each string or message with that tag, in order.
inline MessageParts fields_with_tag(const MessageParts& message, std::uint32_t tag) {
  MessageParts found;
  for (Fields fields(message); fields.next();) {
    if (fields.key() == wire::bytes(tag)) found.push_back(fields.bytes());
  }
  return found;
}

/// The value of a field that holds one string: the last with that tag, or else an empty one.
inline std::string_view string_field(const MessageParts& message, std::uint32_t tag) {
  const MessageParts all = fields_with_tag(message, tag);
  return all.empty() ? std::string_view() : all.back();
}

/// Adds an entry of a map of strings, or ONNX's StringStringEntryProto. It replaces any with the same key.
template <typename Map>
void read_entry(std::string_view message, Map& map) {
  map[std::string(string_field({message}, 1))] = string_field({message}, 2);
}

}  // namespace tensorkiln
