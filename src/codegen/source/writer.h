// The text of one kernel as it is written: lines, blocks, names and types.
#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "codegen/source/dialect.h"
#include "target/device_info.h"
#include "tensorkiln/dtype.h"

namespace tensorkiln::codegen::source {

/// Every name is a letter and a number of its own making, so no text from a model can reach the source.
class Writer {
 public:
  explicit Writer(const DeviceInfo& device) : device_(device), dialect_(dialect_of(device.type)) {}

  const DeviceInfo& device() const { return device_; }
  const Dialect& dialect() const { return dialect_; }

  void line(std::string_view text);
  /// `head { body } tail`.
  void block(std::string_view head, FunctionRef<void()> body, std::string_view tail = "");
  std::string fresh_name(char letter);
  /// Names a value, for the rest of the current block.
  std::string define(DType dtype, std::string_view value, char letter = 'v');

  /// The type of a value. A narrow float or integer is its bits.
  std::string_view type(DType dtype) const;
  std::string_view stored_type(DType dtype) const { return dtype == DType::bool_ ? "u8" : type(dtype); }
  /// A struct of `count` elements, `e`, which is moved as one.
  std::string vector_type(DType dtype, int count);

  /// Blocks are numbered as they open.
  std::size_t current_block() const { return open_.back(); }
  bool is_open(std::size_t block) const;

  /// The types that it has made, and then the lines.
  std::string text() const;

 private:
  const DeviceInfo& device_;
  const Dialect& dialect_;
  std::set<std::string> typedefs_;
  std::string text_;
  std::vector<std::size_t> open_ = {0};
  std::size_t blocks_ = 1, names_ = 0;
};

/// What has been computed, for as long as its names are in scope.
template <typename Key, typename Value, typename Hash = std::hash<Key>>
class Memo {
 public:
  explicit Memo(const Writer& writer) : writer_(writer) {}

  const Value* find(const Key& key) const {
    const auto found = entries_.find(key);
    return found != entries_.end() && writer_.is_open(found->second.first) ? &found->second.second : nullptr;
  }
  const Value& add(const Key& key, Value value) {
    return (entries_[key] = {writer_.current_block(), std::move(value)}).second;
  }

 private:
  const Writer& writer_;
  std::unordered_map<Key, std::pair<std::size_t, Value>, Hash> entries_;
};

}  // namespace tensorkiln::codegen::source
