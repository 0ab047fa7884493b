// Joining many parts that each have a size of their own, for which a formula would be slow to compile.
#include <cstring>

#include "base/error.h"
#include "kernels/built_in.h"

namespace tensorkiln::kernels {
namespace {

void concat(Arguments in, Arguments out, const Attributes& attributes) {
  const std::int64_t axis = integer(attributes, "axis");
  const auto row_bytes = [&](const Argument& x) {
    return count_of(x.shape.subspan(axis)) * itemsize(x.dtype);
  };
  const std::int64_t rows = count_of(out[0].shape.first(axis)), width = row_bytes(out[0]);
  parallel_for(0, rows, grain_for(width / 8), [&](auto first, auto last) {
    std::int64_t start = 0;
    for (const Argument& part : in) {
      const std::int64_t bytes = row_bytes(part);
      TK_ASSERT(part.dtype == out[0].dtype && start + bytes <= width);
      for (std::int64_t row = first; row < last && bytes > 0; ++row)
        std::memcpy(static_cast<char*>(out[0].data) + row * width + start,
                    static_cast<const char*>(part.data) + row * bytes, bytes);
      start += bytes;
    }
  });
}

}  // namespace

void define_concat(Define define) { define("concat", concat); }

}  // namespace tensorkiln::kernels
