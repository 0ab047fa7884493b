// Exchange through DLPack. The structs mirror its published ABI, version 1.1.
#pragma once

#include <cstdint>

#include "tensorkiln/tensor.h"

namespace tensorkiln::dlpack {

struct Version {
  std::uint32_t major, minor;
};
/// 1.1 added the floats of 8 bits and fewer, and `padded_flag`.
inline constexpr Version version = {1, 1};

struct DeviceId {
  std::int32_t type, index;
  bool operator==(const DeviceId&) const = default;
};

struct DataType {
  std::uint8_t code, bits;
  std::uint16_t lanes;
  bool operator==(const DataType&) const = default;
};

/// DLTensor
struct Array {
  void* data;
  DeviceId device;
  std::int32_t ndim;
  DataType dtype;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< In elements. Null means contiguous.
  std::uint64_t byte_offset;
};

/// DLManagedTensor
struct Legacy {
  Array array;
  void* context;
  void (*deleter)(Legacy*);
};

/// DLManagedTensorVersioned
struct Versioned {
  Version version;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Array array;
};
inline constexpr std::uint64_t read_only_flag = 1, copied_flag = 2;
/// Elements of less than a byte have one each. Without it they are packed.
inline constexpr std::uint64_t padded_flag = 4;

DataType data_type(DType dtype);
TENSORKILN_API DeviceId device_id(Device device);
/// Throws a BufferError unless the device is here.
TENSORKILN_API Device device_for(DeviceId id);

/// The result shares the memory and calls `release(context)` when its last view dies. If this throws, the
/// array is still the caller's. CUDA memory must be ready for work on the default stream.
TENSORKILN_API Tensor import_array(const Array& array, std::uint64_t flags, void (*release)(void*),
                                   void* context);

/// The CUDA stream on which a consumer will work: its address, 2 for the thread's own, or one of these.
using Stream = std::int64_t;
inline constexpr Stream unknown_stream = -1, default_stream = 1;

/// The caller owns the result, and calls its deleter, on any thread. A CUDA tensor is ready for work on
/// `stream`. OpenCL memory belongs to a context that no other library has, so it is refused.
TENSORKILN_API Versioned* export_versioned(const Tensor& tensor, bool copied, Stream stream = default_stream);
/// Throws for a tensor that needs a flag, since this form has none.
TENSORKILN_API Legacy* export_legacy(const Tensor& tensor, Stream stream = default_stream);

}  // namespace tensorkiln::dlpack
