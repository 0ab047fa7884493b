#include "codegen/source/writer.h"

#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

namespace tensorkiln::codegen::source {

void Writer::line(std::string_view text) { text_.append(2 * open_.size(), ' ').append(text).append("\n"); }

void Writer::block(std::string_view head, FunctionRef<void()> body, std::string_view tail) {
  // Clang, on which OpenCL's compilers are built, stops at 256 braces.
  constexpr std::size_t deepest_in_opencl = 250;
  if (device_.type == DeviceType::opencl && open_.size() > deepest_in_opencl) {
    fail(ErrorKind::unsupported,
         "a formula has choices and loops nested more than {} deep, which OpenCL cannot compile",
         deepest_in_opencl);
  }
  line(fmt::format("{} {{", head));
  open_.push_back(blocks_++);
  body();
  open_.pop_back();
  line(fmt::format("}}{}", tail));
}

bool Writer::is_open(std::size_t block) const { return std::ranges::binary_search(open_, block); }

// With no underscore, the eighth index would be the type i8.
std::string Writer::fresh_name(char letter) { return fmt::format("{}_{}", letter, names_++); }

std::string Writer::define(DType dtype, std::string_view value, char letter) {
  std::string name = fresh_name(letter);
  line(fmt::format("const {} {} = {};", type(dtype), name, value));
  return name;
}

std::string Writer::text() const { return join(typedefs_, "") + text_; }

std::string_view Writer::type(DType dtype) const {
  TK_ASSERT(!is_complex(dtype));
  if (dtype == DType::bool_) return "bool";
  if (dtype == DType::float32) return "float";
  if (dtype == DType::float64) {
    if (!device_.has_float64)
      fail(ErrorKind::unsupported, "the program computes in float64, which {} lacks", device_.name);
    return "double";
  }
  constexpr std::string_view integers[2][4] = {{"u8", "u16", "u32", "u64"}, {"i8", "i16", "i32", "i64"}};
  const bool is_signed = is_signed_integer(dtype) && !is_narrow(dtype);
  return integers[is_signed ? 1 : 0][std::countr_zero(static_cast<unsigned>(itemsize(dtype)))];
}

std::string Writer::vector_type(DType dtype, int count) {
  const std::string_view element = stored_type(dtype);
  std::string name = fmt::format("{}_x{}", element, count);
  typedefs_.insert(fmt::format("  typedef struct __attribute__((aligned({}))) {{ {} e[{}]; }} {};\n",
                               count * itemsize(dtype), element, count, name));
  return name;
}

}  // namespace tensorkiln::codegen::source
