#include "tensor/table_cast.h"

#include <atomic>
#include <bit>
#include <vector>

#include "base/dtype.h"
#include "base/unaligned.h"
#include "tensor/scalar_cast.h"
#include "tensorkiln/element.h"

namespace tensorkiln {
namespace {

std::uint32_t key_of(std::uint8_t byte) { return byte; }

/// The number rounded to odd as a bfloat16, whose 8 bits are enough to decide how it rounds to these dtypes.
std::uint32_t key_of(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return bits >> 16 | ((bits & 0xFFFF) != 0 ? 1 : 0);
}

std::uint32_t key_of(double value) {
  const float single = detail::round_to_odd(value);
  return key_of(single) | (single == 0 && value != 0 ? 1 : 0);
}

template <typename To, typename From>
void look_up(std::byte* target, const std::byte* source, std::int64_t count, const std::byte* table) {
  for (std::int64_t i = 0; i < count; ++i)
    store_element(target, load_element<To>(table, key_of(load_element<From>(source, i))), i);
}

/// The cast of every value of `keys`. It is made at its first use, with no lock that a fork could leave held.
const std::byte* table_of(DType keys, DType to) {
  using Table = std::vector<std::byte>;
  static std::atomic<const Table*> tables[dtype_count][dtype_count];
  std::atomic<const Table*>& slot = tables[static_cast<int>(keys)][static_cast<int>(to)];
  if (slot.load() == nullptr) {
    const std::uint32_t count = 1U << (8 * itemsize(keys));
    auto* table = new Table(count * itemsize(to));
    for (std::uint32_t key = 0; key < count; ++key)
      cast_element(keys, &key, to, &(*table)[key * itemsize(to)]);
    if (const Table* none = nullptr; !slot.compare_exchange_strong(none, table)) delete table;
  }
  return slot.load()->data();
}

}  // namespace

TableCast::TableCast(DType from, DType to)
    : loop_(from == float64   ? look_up<std::uint8_t, double>
            : from == float32 ? look_up<std::uint8_t, float>
            : to == float32   ? look_up<float, std::uint8_t>
                              : look_up<std::uint8_t, std::uint8_t>),
      table_(table_of(itemsize(from) == 1 ? from : bfloat16, to)) {}

}  // namespace tensorkiln
