// Status codes, element types, formats and strings. The numbers are Graph Engine's.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tensorkiln/export.h"

namespace tensorkiln::ge {

using char_t = char;
using float32_t = float;
using float64_t = double;
using std::int32_t, std::int64_t, std::size_t, std::uint32_t, std::uint8_t;

using graphStatus = uint32_t;
inline constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF, GRAPH_PARAM_INVALID = 50331649;
using Status = uint32_t;
inline constexpr Status SUCCESS = 0, FAILED = 0xFFFFFFFF;

/// The reason for the last failure on this thread, or in an asynchronous run that it started.
TENSORKILN_API std::string GEGetErrorMsg();

inline constexpr int64_t UNKNOWN_DIM = -1;
/// As a shape's only size, an unknown rank.
inline constexpr int64_t UNKNOWN_DIM_NUM = -2;
inline const std::vector<int64_t> UNKNOWN_SHAPE = {UNKNOWN_DIM}, UNKNOWN_RANK = {UNKNOWN_DIM_NUM};

enum DataType : int {
  DT_FLOAT = 0,
  DT_FLOAT16 = 1,
  DT_INT8 = 2,
  DT_INT32 = 3,
  DT_UINT8 = 4,
  DT_INT16 = 6,
  DT_UINT16 = 7,
  DT_UINT32 = 8,
  DT_INT64 = 9,
  DT_UINT64 = 10,
  DT_DOUBLE = 11,
  DT_BOOL = 12,
  DT_STRING = 13,  ///< It can be named, but no graph runs on it.
  DT_COMPLEX64 = 16,
  DT_COMPLEX128 = 17,
  DT_BF16 = 27,
  DT_UNDEFINED = 28,
  DT_FLOAT8_E5M2 = 35,
  DT_FLOAT8_E4M3FN = 36,
};

/// The bytes in one element, or -1 for a type that has no fixed size.
TENSORKILN_API int GetSizeByDataType(DataType type);

enum Format : int {
  FORMAT_NCHW = 0,
  FORMAT_NHWC = 1,
  FORMAT_ND = 2,
  FORMAT_NC1HWC0 = 3,
  FORMAT_FRACTAL_Z = 4,
  FORMAT_HWCN = 16,  ///< For a convolution's filter.
  FORMAT_FRACTAL_NZ = 29,
  FORMAT_RESERVED = 40,
};

enum Placement : int { kPlacementHost = 0, kPlacementDevice = 1 };

/// A string. As a parameter it takes a `const char*`, where null is empty, or a `std::string`.
class AscendString {
 public:
  AscendString() = default;
  AscendString(const char* text) : text_(text != nullptr ? text : "") {}
  AscendString(std::string text) : text_(std::move(text)) {}

  const char* GetString() const { return text_.c_str(); }
  size_t GetLength() const { return text_.size(); }

  friend auto operator<=>(const AscendString&, const AscendString&) = default;

 private:
  std::string text_;
};

namespace detail {
struct Access;
}  // namespace detail

}  // namespace tensorkiln::ge
