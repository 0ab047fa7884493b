// Reading a protobuf message in place. A field of the wrong wire type is malformed input, as is a cut-off
// one: each throws a protozero::exception.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorkiln {

class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves to the next field, skipping this one if it was not read.
  bool next() {
    if (unread_) reader_.skip();
    unread_ = reader_.next();
    tag_ = unread_ ? reader_.tag() : 0;
    return unread_;
  }
  std::uint32_t tag() const { return tag_; }

  std::int64_t integer() { return expect(Wire::varint).get_int64(); }
  double real64() { return expect(Wire::fixed64).get_double(); }
  float real() { return expect(Wire::fixed32).get_float(); }
  /// A string, bytes or a message.
  std::string_view bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  // A repeated field, which any writer may pack or not.

  void append_integers(std::vector<std::int64_t>& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(integer());
    for (const std::int64_t value : expect(Wire::length_delimited).get_packed_int64())
      values.push_back(value);
  }
  /// The bytes of floats or doubles.
  std::string_view fixed_values(std::size_t size) {
    if (reader_.wire_type() == Wire::length_delimited) {
      const std::string_view packed = bytes();
      if (packed.size() % size != 0) throw protozero::invalid_length_exception();
      return packed;
    }
    const char* first = reader_.data().data();
    expect(size == sizeof(float) ? Wire::fixed32 : Wire::fixed64).skip();
    return {first, size};
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& expect(Wire type) {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  std::uint32_t tag_ = 0;
  bool unread_ = false;
};

/// A key and a value, both strings: an entry of a map, or ONNX's StringStringEntryProto.
inline std::pair<std::string, std::string> read_entry(std::string_view message) {
  std::pair<std::string, std::string> entry;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) entry.first = fields.bytes();
    if (fields.tag() == 2) entry.second = fields.bytes();
  }
  return entry;
}

}  // namespace tensorkiln
