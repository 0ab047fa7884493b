// A tensor's values as text.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "tensor/format.h"
#include "tensor/scalar_cast.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace {

constexpr std::int64_t most_elements = 1000;  // Beyond this, only the ends of each axis are shown.
constexpr std::int64_t edge = 3;
constexpr std::size_t line_width = 80;
constexpr std::string_view opening = "tensor(";

/// The fewest digits that read back as the same value of `dtype`, in Python's notation.
std::string float_text(double value, DType dtype) {
  if (std::isnan(value)) return "nan";
  // A whole number of a narrow type reads better in full: 65504, not 65500.
  const bool whole = value == std::trunc(value) && std::fabs(value) < 1e7;
  for (int digits = 1; !whole && std::isfinite(value) && digits < 10; ++digits) {
    const std::string text = fmt::format("{:.{}g}", value, digits);
    double shorter = 0, stored = 0, back = 0;
    std::from_chars(text.data(), text.data() + text.size(), shorter);
    cast_element(DType::float64, &shorter, dtype, &stored);
    cast_element(dtype, &stored, DType::float64, &back);
    if (back == value) {
      value = shorter;
      break;
    }
  }
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

template <typename T>
T read_as(DType dtype, const std::byte* element) {
  T value;
  cast_element(dtype, element, dtype_of<T>, &value);
  return value;
}

std::string element_text(DType dtype, const std::byte* element) {
  if (dtype == DType::bool_) return *element != std::byte{0} ? "True" : "False";
  if (is_signed_integer(dtype)) return std::to_string(read_as<std::int64_t>(dtype, element));
  if (is_unsigned_integer(dtype)) return std::to_string(read_as<std::uint64_t>(dtype, element));
  if (is_float(dtype)) return float_text(read_as<double>(dtype, element), dtype);
  const DType part = dtype == DType::complex64 ? DType::float32 : DType::float64;
  const std::string imaginary = element_text(part, element + itemsize(part));
  return element_text(part, element) + (imaginary[0] == '-' ? "" : "+") + imaginary + "j";
}

class Printer {
 public:
  explicit Printer(const Tensor& tensor)
      : tensor_(tensor), shown_(tensor.shape().begin(), tensor.shape().end()) {
    if (tensor.numel() <= most_elements) return;
    std::int64_t count = 1;
    for (std::size_t axis = shown_.size(); axis-- > 0;) {
      shown_[axis] = std::min(shown_[axis], count * 2 > most_elements ? 1 : 2 * edge);
      count *= shown_[axis];
    }
  }

  std::string values() {
    // The first pass finds the width of a column.
    for (int pass = 0; pass < 2; ++pass) {
      text_ = opening;
      print(0, static_cast<const std::byte*>(tensor_.raw_data()));
    }
    return text_;
  }

 private:
  void print(int axis, const std::byte* data) {
    if (axis == tensor_.ndim()) {
      const std::string element = element_text(tensor_.dtype(), data);
      width_ = std::max(width_, element.size());
      text_.append(width_ - element.size(), ' ').append(element);
      return;
    }
    const std::int64_t size = tensor_.size(axis);
    const std::int64_t head = (shown_[axis] + 1) / 2;
    text_ += '[';
    for (std::int64_t i = 0; i < size; ++i) {
      if (i > 0) separate(axis);
      if (i == head && shown_[axis] < size) {
        text_ += "...";
        i = size - (shown_[axis] - head) - 1;
      } else {
        print(axis + 1, data + i * tensor_.stride(axis) * itemsize(tensor_.dtype()));
      }
    }
    text_ += ']';
  }

  void separate(int axis) {
    const int inner_axes = tensor_.ndim() - 1 - axis;
    const std::size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (inner_axes == 0 && column + width_ + 3 <= line_width) {
      text_ += ", ";
    } else {
      text_.append(inner_axes > 1 ? ",\n\n" : ",\n").append(opening.size() + axis + 1, ' ');
    }
  }

  const Tensor& tensor_;
  std::vector<std::int64_t> shown_;  ///< How many entries of each axis appear.
  std::size_t width_ = 0;
  std::string text_;
};

}  // namespace

std::string Tensor::str() const {
  std::string text = numel() == 0 ? std::string(opening) + "[]" : Printer(to(Device())).values();
  if (numel() == 0 || numel() > most_elements) text += ", shape=" + list_text(shape());
  text += fmt::format(", dtype={}", dtype_name(dtype()));
  if (!device().is_cpu()) text += ", device=" + device().str();
  if (impl_of(*this).formatted) text += fmt::format(", format={}", format_name(desc().format));
  return text + ")";
}

}  // namespace tensorkiln
