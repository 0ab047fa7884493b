// Casts on a device are kernels like any other, so they share their rules with every program's.
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "base/dtype.h"
#include "base/error.h"
#include "base/narrow_float.h"
#include "compiler/compiler.h"
#include "devices/accelerator.h"
#include "expr/complex.h"
#include "expr/compute.h"
#include "ops/common.h"
#include "os/fork.h"
#include "runtime/executor.h"

namespace tensorkiln::program {
namespace {

using expr::PrimExpr;

/// The bits of a float whose NaNs have a sign.
struct NanFormat {
  DType bits;
  int mantissa_bits;
  std::uint64_t quiet_nan;
};

std::optional<NanFormat> nan_format(DType dtype) {
  if (dtype == DType::float32) return NanFormat{DType::uint32, 23, 0x7FC0'0000};
  if (dtype == DType::float64) return NanFormat{DType::uint64, 52, 0x7FF8'0000'0000'0000};
  if (!is_narrow_float(dtype)) return std::nullopt;
  const NarrowEncoding encoding = narrow_encoding(dtype);
  if (encoding.nan == 0 || encoding.nan >= encoding.sign) return std::nullopt;
  // Without an infinity, the whole mantissa marks the NaN.
  return NanFormat{itemsize(dtype) == 1 ? DType::uint8 : DType::uint16,
                   encoding.has_infinity() ? encoding.mantissa_bits : 0, encoding.nan};
}

/// A cast in a program may give any NaN, and a GPU gives the same one for all. This keeps the sign and the
/// start of the payload, as `Tensor::to` does on the CPU.
PrimExpr cast_keeping_nan(DType to, const PrimExpr& x) {
  const DType from = x.dtype();
  if (is_complex(to)) {
    const DType part = expr::part_dtype(to);
    return expr::make_complex(cast_keeping_nan(part, expr::real_part(x)),
                              cast_keeping_nan(part, expr::imag_part(x)));
  }
  if (is_complex(from)) return cast_keeping_nan(to, expr::real_part(x));
  const std::optional<NanFormat> before = nan_format(from), after = nan_format(to);
  if (!before || !after || from == to) return expr::cast(to, x);

  const DType word = std::max(itemsize(from), itemsize(to)) == 8 ? DType::uint64 : DType::uint32;
  const PrimExpr bits = expr::cast(word, expr::bitcast(before->bits, x));
  // These two are widened by a shift, which leaves a signalling NaN as it is.
  const bool is_shift = to == DType::float32 && (from == DType::bfloat16 || from == DType::float8_e5m2);
  const std::uint64_t marks = after->quiet_nan & (after->quiet_nan - (is_shift ? 1 : 0));
  PrimExpr nan = (bits >> (bit_width(from) - 1) << (bit_width(to) - 1)) | expr::make_constant(word, marks);
  if (itemsize(to) > 1) {
    const PrimExpr payload =
        bits & expr::make_constant(word, (std::uint64_t{1} << before->mantissa_bits) - 1);
    const int shift = after->mantissa_bits - before->mantissa_bits;
    nan = nan | (shift >= 0 ? payload << shift : payload >> -shift);
  }
  return expr::bitcast(to, expr::select(expr::is_nan(x), expr::cast(after->bits, nan),
                                        expr::bitcast(after->bits, expr::cast(to, x))));
}

/// Null for a cast that the device cannot do with the CPU's bits.
using Cast = std::shared_ptr<const runtime::Executor>;

Cast compile_cast(Device device, DType to, DType from) {
  if (!device_info(device).has_float32_subnormals) return nullptr;
  const expr::Tensor source = expr::placeholder({Dim("count")}, from, "source");
  expr::Function function;
  function.inputs.push_back({source});
  function.outputs.push_back(
      {"target", ops::map(source, [&](const PrimExpr& x) { return cast_keeping_nan(to, x); }, "cast")});
  compiler::Settings settings;
  settings.device = device;
  try {
    return std::make_shared<const runtime::Executor>(compiler::compile(function, settings).plan);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return nullptr;
  }
}

Cast find_cast(Device device, DType to, DType from) {
  static constinit ForkSafeMutex mutex;
  auto& casts = lazy([] { return new std::map<std::tuple<DeviceType, int, DType, DType>, Cast>; });
  const std::tuple key(device.type(), device.index(), to, from);
  std::unique_lock lock(mutex);
  if (const auto found = casts.find(key); found != casts.end()) return found->second;
  lock.unlock();
  Cast cast = compile_cast(device, to, from);
  lock.lock();
  return casts.emplace(key, std::move(cast)).first->second;
}

bool cast_on_device(const Tensor& target, const Tensor& source) {
  const Cast cast = find_cast(target.device(), target.dtype(), source.dtype());
  if (Tensor result = target; cast && target.numel() > 0)
    cast->run(std::span(&source, 1), std::span(&result, 1));
  return cast != nullptr;
}

[[maybe_unused]] const bool is_offered = (drivers::set_device_cast(cast_on_device), true);

}  // namespace
}  // namespace tensorkiln::program
