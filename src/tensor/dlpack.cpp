#include "tensor/dlpack.h"

#include <algorithm>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::dlpack {
namespace {

enum : std::int32_t { cpu = 1, cuda = 2, cuda_host = 3, opencl = 4, rocm_host = 11, cuda_managed = 13 };

DType dtype_for(DataType type) {
  for (int i = 0; i < dtype_count; ++i) {
    if (data_type(static_cast<DType>(i)) == type) return static_cast<DType>(i);
  }
  fail(ErrorKind::buffer, "from_dlpack: no dtype matches DLPack type code {} with {} bits and {} lanes",
       type.code, type.bits, type.lanes);
}

template <typename Managed>
Managed* export_as(const Tensor& tensor, Stream stream) {
  if (tensor.device().type() == DeviceType::opencl) {
    fail(ErrorKind::buffer,
         "this {} tensor is on {}, whose memory cannot be shared: copy it with .to(\"cpu\") first",
         type_text(tensor), tensor.device().str());
  }
  struct Context {
    Loan loan;
    std::vector<std::int64_t> strides;
    bool is_on_other_stream;
    Managed managed{};
  };
  Loan loan(tensor);
  const bool is_on_other_stream = !tensor.device().is_cpu() && stream != default_stream;
  if (is_on_other_stream && stream != unknown_stream) backend_of(tensor.device()).hand_over(stream);
  auto* context =
      new Context{std::move(loan), {tensor.strides().begin(), tensor.strides().end()}, is_on_other_stream};
  // Some consumers refuse a negative stride even where it is never used.
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    if (tensor.numel() == 0 || tensor.size(axis) == 1) context->strides[axis] = std::abs(tensor.stride(axis));
  }
  Managed& managed = context->managed;
  managed.array = {.data = impl_of(tensor).data,
                   .device = device_id(tensor.device()),
                   .ndim = tensor.ndim(),
                   .dtype = data_type(tensor.dtype()),
                   .shape = tensor.shape().data(),
                   .strides = context->strides.data(),
                   .byte_offset = 0};
  managed.context = context;
  managed.deleter = [](Managed* self) {
    const std::unique_ptr<Context> ended(static_cast<Context*>(self->context));
    // The consumer's kernels may still be running, and the memory is about to be reused. Its stream may be
    // gone by now, so that cannot be asked.
    if (ended->is_on_other_stream) backend_of(ended->loan.tensor().device()).wait_for_other_streams();
  };
  return &managed;
}

}  // namespace

DataType data_type(DType dtype) {
  const auto with_code = [&](std::uint8_t code) {
    return DataType{code, static_cast<std::uint8_t>(bit_width(dtype)), 1};
  };
  if (is_integer(dtype)) return with_code(is_signed_integer(dtype) ? 0 : 1);
  if (is_complex(dtype)) return with_code(5);
  switch (dtype) {
    case DType::bfloat16: return with_code(4);
    case DType::bool_: return with_code(6);
    case DType::float8_e4m3fn: return with_code(10);
    case DType::float8_e4m3fnuz: return with_code(11);
    case DType::float8_e5m2: return with_code(12);
    case DType::float8_e5m2fnuz: return with_code(13);
    case DType::float8_e8m0fnu: return with_code(14);
    case DType::float6_e2m3fn: return with_code(15);
    case DType::float6_e3m2fn: return with_code(16);
    case DType::float4_e2m1fn: return with_code(17);
    default: return with_code(2);
  }
}

DeviceId device_id(Device device) {
  return {device.is_cpu() ? cpu : device.type() == DeviceType::cuda ? cuda : opencl, device.index()};
}

Device device_for(DeviceId id) {
  std::string reason;
  try {
    if (id == device_id(Device())) return {};
    if (id.type == cuda || id.type == opencl)
      return {id.type == cuda ? DeviceType::cuda : DeviceType::opencl, id.index};
  } catch (const Error& error) {
    reason = fmt::format(": {}", error.what());
  }
  fail(ErrorKind::buffer, "there is no DLPack device here with device type {} and index {}{}", id.type,
       id.index, reason);
}

Tensor import_array(const Array& array, std::uint64_t flags, void (*release)(void*), void* context) {
  const auto [type, index] = array.device;
  const bool is_cuda = type == cuda || type == cuda_managed;
  if (!is_cuda && type != cpu && type != cuda_host && type != rocm_host) {
    fail(ErrorKind::buffer,
         "from_dlpack: cannot share memory on DLPack device type {}: move it to the CPU first", type);
  }
  const Device device = is_cuda ? device_for({cuda, index}) : Device();
  if (array.ndim < 0 || array.ndim > max_tensor_rank || (array.ndim > 0 && array.shape == nullptr)) {
    fail(ErrorKind::buffer, "from_dlpack: expected a shape of 0 to {} axes, got {}{}", max_tensor_rank,
         array.ndim, array.shape == nullptr ? " and a null pointer" : "");
  }
  const DType dtype = dtype_for(array.dtype);
  if (bit_width(dtype) < 8 && (flags & padded_flag) == 0) {
    fail(ErrorKind::buffer,
         "from_dlpack: these {} elements are packed, but a tensor has a byte for each: share them as uint8",
         dtype_name(dtype));
  }
  detail::Blob data(array.data == nullptr ? nullptr
                                          : static_cast<std::byte*>(array.data) + array.byte_offset);
  data.read_only = (flags & read_only_flag) != 0;
  const IntList strides = std::span(array.strides, array.strides != nullptr ? array.ndim : 0);
  return wrap_on(device, data, std::span(array.shape, array.ndim),
                 array.strides != nullptr ? &strides : nullptr, dtype,
                 std::unique_ptr<detail::Deleter>(detail::new_deleter([=](void*) { release(context); })));
}

Versioned* export_versioned(const Tensor& tensor, bool copied, Stream stream) {
  auto* managed = export_as<Versioned>(tensor, stream);
  managed->version = version;
  managed->flags = (tensor.is_read_only() ? read_only_flag : 0) | (copied ? copied_flag : 0) |
                   (bit_width(tensor.dtype()) < 8 ? padded_flag : 0);
  return managed;
}

Legacy* export_legacy(const Tensor& tensor, Stream stream) {
  if (tensor.is_read_only()) {
    fail(
        ErrorKind::buffer,
        "this {} tensor is read-only, which DLPack before 1.0 cannot express: ask for max_version=(1, 0), or "
        "export a clone()",
        type_text(tensor));
  }
  if (bit_width(tensor.dtype()) < 8) {
    fail(ErrorKind::buffer,
         "this {} tensor has a byte for each element, which DLPack before 1.1 cannot express: ask for "
         "max_version=(1, 1)",
         type_text(tensor));
  }
  return export_as<Legacy>(tensor, stream);
}

}  // namespace tensorkiln::dlpack
