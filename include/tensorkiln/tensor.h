#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "tensorkiln/accessor.h"
#include "tensorkiln/device.h"
#include "tensorkiln/element.h"
#include "tensorkiln/error.h"
#include "tensorkiln/tensor_desc.h"

namespace tensorkiln {

/// A parameter that takes a braced list, a vector, an array or a span of int64_t. It owns nothing.
class IntList : public std::span<const std::int64_t> {
 public:
  IntList() = default;
  IntList(std::initializer_list<std::int64_t> values) : span(values.begin(), values.size()) {}
  template <typename Range>
    requires std::is_convertible_v<const Range&, std::span<const std::int64_t>>
  IntList(const Range& values) : span(values) {}
};

struct ToOptions {
  /// Queues the work and returns at once. Whatever reads the result or writes the source waits for it.
  bool non_blocking = false;
  /// Gives new memory even when there is nothing to change.
  bool copy = false;
};

class Tensor;
template <typename Handle>
class Subtensor;

namespace detail {

/// The part of a tensor that inline code reads. Changing it changes the extension interface's version.
struct TensorLayout {
  std::byte* data;
  const std::int64_t* shape;
  const std::int64_t* strides;
  const std::uint32_t* indirect;  ///< Atomic. Not zero while work is pending, or if the memory is a device's.
  std::int64_t numel;
  int ndim;
  DType dtype;
  bool read_only;
  bool contiguous;

  bool is_direct() const noexcept { return __atomic_load_n(indirect, __ATOMIC_ACQUIRE) == 0; }
};

/// A partly indexed tensor: its first `depth` axes are fixed, at `offset` elements from its start.
struct Position {
  const TensorLayout* layout;
  std::int64_t offset;
  int depth;
};

struct TensorAccess;
TENSORKILN_API void retain(const TensorLayout* layout) noexcept;
TENSORKILN_API void release(const TensorLayout* layout) noexcept;
TENSORKILN_API Tensor view_at(Position position);
TENSORKILN_API void read_at(Position position, DType dtype, void* value);
TENSORKILN_API void write_at(Position position, DType dtype, const void* value);
TENSORKILN_API double read_operand(Position position);
[[noreturn]] TENSORKILN_API void throw_undefined();
[[noreturn]] TENSORKILN_API void throw_bad_index(const TensorLayout* layout, int axis, std::int64_t index);

}  // namespace detail

/// A handle to a strided array. Copies of the handle, and views, share the elements, so `const` applies to
/// the handle alone. An axis or an index may be negative, to count from the end.
class TENSORKILN_API Tensor {
 public:
  /// An undefined tensor, on which every other call throws.
  Tensor() = default;
  Tensor(const Tensor& other) noexcept : layout_(other.layout_) {
    if (layout_ != nullptr) detail::retain(layout_);
  }
  Tensor(Tensor&& other) noexcept : layout_(std::exchange(other.layout_, nullptr)) {}
  /// Rebinds the handle. `copy_from` writes elements.
  Tensor& operator=(Tensor other) & noexcept {
    std::swap(layout_, other.layout_);
    return *this;
  }
  ~Tensor() {
    if (layout_ != nullptr) detail::release(layout_);
  }

  bool defined() const noexcept { return layout_ != nullptr; }
  /// Whether both handles are to the very same tensor, like Python's `is`.
  bool is_same(const Tensor& other) const noexcept { return layout_ == other.layout_; }

  DType dtype() const { return layout().dtype; }
  Device device() const;
  int ndim() const { return layout().ndim; }
  std::span<const std::int64_t> shape() const { return {layout().shape, static_cast<std::size_t>(ndim())}; }
  /// In elements.
  std::span<const std::int64_t> strides() const { return {layout().strides, shape().size()}; }
  std::int64_t size(int axis) const;
  std::int64_t stride(int axis) const;
  std::int64_t numel() const { return layout().numel; }
  std::int64_t nbytes() const { return numel() * itemsize(dtype()); }
  bool is_contiguous() const { return layout().contiguous; }
  bool is_read_only() const { return layout().read_only; }
  TensorDesc desc() const;
  /// The values, abridged if there are many, and the dtype.
  std::string str() const;

  /// The first element, whatever the strides and alignment. Like all access below, it waits for pending work.
  const void* raw_data() const;
  /// Throws if the tensor is read-only.
  void* mutable_raw_data() const;
  /// The elements of a contiguous, aligned tensor of that type. A read-only one needs a const `T`.
  template <Element T>
  T* data() const {
    return static_cast<T*>(typed_data(dtype_of<T>, alignof(T), !std::is_const_v<T>, -1));
  }
  /// The same with any strides, for a tensor of that rank.
  template <Element T, int Rank>
  Accessor<T, Rank> accessor() const {
    void* first = typed_data(dtype_of<T>, alignof(T), !std::is_const_v<T>, Rank);
    return {static_cast<T*>(first), layout_->shape, layout_->strides};
  }
  /// The only element, converted. Throws if the value does not fit.
  template <Element T>
  T item() const;

  /// Borrows from this tensor: no allocation and no reference counting.
  Subtensor<const detail::TensorLayout*> operator[](std::int64_t index) const&;
  /// Keeps a temporary alive.
  Subtensor<Tensor> operator[](std::int64_t index) const&&;

  /// A view without `axis`.
  Tensor select(int axis, std::int64_t index) const;
  /// A view of `start:stop:step` along `axis`. As in Python, bounds past either end are clamped.
  Tensor slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// A view whose axis `i` is this tensor's `axes[i]`.
  Tensor permute(IntList axes) const;
  /// A read-only view, repeated to `shape`.
  Tensor broadcast_to(IntList shape) const;
  /// A view if the strides allow it, otherwise a copy. One size may be -1.
  Tensor reshape(IntList shape) const;
  /// This tensor if it is contiguous, otherwise a copy.
  Tensor contiguous() const;
  /// An independent, contiguous, writable copy.
  Tensor clone() const;

  /// This tensor if there is nothing to change, otherwise a contiguous copy.
  Tensor to(DType dtype, const ToOptions& options = {}) const { return to(device(), dtype, options); }
  Tensor to(Device device, const ToOptions& options = {}) const { return to(device, dtype(), options); }
  Tensor to(Device device, DType dtype, const ToOptions& options = {}) const;
  Tensor to(const Tensor& other, const ToOptions& options = {}) const {
    return to(other.device(), other.dtype(), options);
  }

  /// A copy in another memory format. The result's `desc()` records the original shape and format, so it can
  /// be converted back.
  Tensor to_format(Format format) const;

  /// Overwrites the elements with `source`, broadcast, and cast as by `to`. The two may overlap.
  void copy_from(const Tensor& source) const;
  /// Sets every element. Throws if the value does not fit.
  template <Element T>
  void fill(T value) const {
    detail::write_at({&layout(), 0, 0}, dtype_of<T>, &value);
  }
  /// Waits for queued work on these elements, and throws if it failed.
  void synchronize() const;

 private:
  friend struct detail::TensorAccess;

  const detail::TensorLayout& layout() const {
    if (layout_ == nullptr) detail::throw_undefined();
    return *layout_;
  }
  /// A `rank` of -1 asks for any rank, but contiguous.
  void* typed_data(DType dtype, std::size_t alignment, bool writable, int rank) const;

  const detail::TensorLayout* layout_ = nullptr;
};

/// What `a[i]` gives; `auto` is the way to name it. It converts to a Tensor, which is a view, and when it has
/// one element to any number. Assigning to it writes elements.
template <typename Handle>
class Subtensor {
 public:
  Subtensor(const Subtensor&) = default;

  Subtensor operator[](std::int64_t index) const {
    const auto [layout, offset, depth] = at_;
    if (depth == layout->ndim) detail::throw_bad_index(layout, depth, index);
    const std::int64_t size = layout->shape[depth];
    const std::int64_t wrapped = index < 0 ? index + size : index;
    if (wrapped < 0 || wrapped >= size) detail::throw_bad_index(layout, depth, index);
    return {handle_, {layout, offset + wrapped * layout->strides[depth], depth + 1}};
  }

  template <Element T>
  T item() const {
    T value;
    if (is_plain<T>() && !std::is_same_v<T, bool>) {
      __builtin_memcpy(static_cast<void*>(&value), address<T>(), sizeof value);
      return value;
    }
    T converted;
    detail::read_at(at_, dtype_of<T>, &converted);
    return converted;
  }
  template <Element T>
  operator T() const {
    return item<T>();
  }
  operator Tensor() const { return tensor(); }
  Tensor tensor() const { return detail::view_at(at_); }

  // NOLINTBEGIN(bugprone-unhandled-self-assignment): these write elements, and allow overlap.
  template <Element T>
  const Subtensor& operator=(T value) const {
    if (is_plain<T>() && !at_.layout->read_only) {
      __builtin_memcpy(address<T>(), &value, sizeof value);
    } else {
      const T converted = value;
      detail::write_at(at_, dtype_of<T>, &converted);
    }
    return *this;
  }
  const Subtensor& operator=(const Tensor& source) const {
    tensor().copy_from(source);
    return *this;
  }
  const Subtensor& operator=(const Subtensor& source) const { return *this = source.tensor(); }
  // NOLINTEND(bugprone-unhandled-self-assignment)

  DType dtype() const { return at_.layout->dtype; }
  int ndim() const { return at_.layout->ndim - at_.depth; }
  std::span<const std::int64_t> shape() const {
    return {at_.layout->shape + at_.depth, static_cast<std::size_t>(ndim())};
  }
  std::int64_t size(int axis) const {
    return axis >= 0 && axis < ndim() ? shape()[axis] : tensor().size(axis);
  }
  std::int64_t numel() const { return tensor().numel(); }
  template <Element T>
  T* data() const {
    return tensor().template data<T>();
  }
  template <Element T, int Rank>
  Accessor<T, Rank> accessor() const {
    return tensor().template accessor<T, Rank>();
  }

  /// The element as an operand of the operators below. Throws for an integer that a double cannot hold.
  friend double operator+(const Subtensor& a) { return detail::read_operand(a.at_); }
  friend double operator-(const Subtensor& a) { return -+a; }

 private:
  friend class Tensor;

  Subtensor(Handle handle, detail::Position at) : handle_(std::move(handle)), at_(at) {}

  template <typename T>
  bool is_plain() const {
    return at_.depth == at_.layout->ndim && at_.layout->dtype == dtype_of<T> && at_.layout->is_direct();
  }
  template <typename T>
  std::byte* address() const {
    return at_.layout->data + at_.offset * static_cast<std::int64_t>(sizeof(T));
  }

  Handle handle_;
  detail::Position at_;
};

inline Subtensor<const detail::TensorLayout*> Tensor::operator[](std::int64_t index) const& {
  return Subtensor<const detail::TensorLayout*>(layout_, {&layout(), 0, 0})[index];
}

inline Subtensor<Tensor> Tensor::operator[](std::int64_t index) const&& {
  return Subtensor<Tensor>(*this, {&layout(), 0, 0})[index];
}

template <Element T>
T Tensor::item() const {
  return Subtensor<const detail::TensorLayout*>(layout_, {&layout(), 0, 0}).item<T>();
}

namespace detail {

template <typename T>
inline constexpr bool is_subtensor = false;
template <typename Handle>
inline constexpr bool is_subtensor<Subtensor<Handle>> = true;

template <typename Left, typename Right>
concept ElementOperands = (is_subtensor<Left> && (is_subtensor<Right> || std::is_arithmetic_v<Right>)) ||
                          (std::is_arithmetic_v<Left> && is_subtensor<Right>);

/// A type-erased, movable deleter.
class Deleter {
 public:
  virtual ~Deleter() = default;
  virtual void operator()(void* data) noexcept = 0;
};

/// A pointer that remembers whether it was to const.
struct Blob {
  Blob(void* pointer) : data(pointer), read_only(false) {}
  Blob(const void* pointer) : data(const_cast<void*>(pointer)), read_only(true) {}
  Blob(std::nullptr_t) : data(nullptr), read_only(false) {}
  void* data;
  bool read_only;
};

template <typename F>
Deleter* new_deleter(F function) {
  struct Holder final : Deleter {
    explicit Holder(F&& f) : function(std::move(f)) {}
    void operator()(void* data) noexcept override { function(data); }
    F function;
  };
  return new Holder(std::move(function));
}

/// Null `strides` mean contiguous. Takes ownership of `deleter`, which may be null.
TENSORKILN_API Tensor wrap(Blob data, IntList shape, const IntList* strides, DType dtype, Deleter* deleter);

}  // namespace detail

// An element converts to every number, so the built-in operators would be ambiguous. These work in double,
// except that an integer variable is updated exactly by an integer element.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENSORKILN_ELEMENT_OPERATOR(op)             \
  template <typename Left, typename Right>          \
    requires detail::ElementOperands<Left, Right>   \
  auto operator op(const Left& a, const Right& b) { \
    return +a op + b;                               \
  }
#define TENSORKILN_ELEMENT_ARITHMETIC(op)                                                    \
  TENSORKILN_ELEMENT_OPERATOR(op)                                                            \
  template <typename Left, typename Right>                                                   \
    requires detail::ElementOperands<std::remove_cvref_t<Left>, Right>                       \
  void operator op##=(Left&& a, const Right& b) {                                            \
    if constexpr (std::is_integral_v<std::remove_cvref_t<Left>>) {                           \
      if (b.dtype() <= DType::uint64) return void(a op## = b.template item<std::int64_t>()); \
    }                                                                                        \
    a = a op b;                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)
TENSORKILN_ELEMENT_OPERATOR(==)
TENSORKILN_ELEMENT_OPERATOR(<=>)
TENSORKILN_ELEMENT_ARITHMETIC(+)
TENSORKILN_ELEMENT_ARITHMETIC(-)
TENSORKILN_ELEMENT_ARITHMETIC(*)
TENSORKILN_ELEMENT_ARITHMETIC(/)
#undef TENSORKILN_ELEMENT_ARITHMETIC
#undef TENSORKILN_ELEMENT_OPERATOR

/// A contiguous tensor whose elements are not set. CPU memory is aligned to 64 bytes.
TENSORKILN_API Tensor empty(IntList shape, DType dtype = DType::float32, Device device = {});
TENSORKILN_API Tensor zeros(IntList shape, DType dtype = DType::float32, Device device = {});

template <Element T>
Tensor full(IntList shape, T value, DType dtype = dtype_of<T>, Device device = {}) {
  Tensor result = empty(shape, dtype, device);
  result.fill(value);
  return result;
}
inline Tensor ones(IntList shape, DType dtype = DType::float32, Device device = {}) {
  return full(shape, 1, dtype, device);
}
inline Tensor empty_like(const Tensor& other) { return empty(other.shape(), other.dtype(), other.device()); }
inline Tensor zeros_like(const Tensor& other) { return zeros(other.shape(), other.dtype(), other.device()); }

/// A tensor over the caller's memory, which need not be aligned. A pointer to const gives a read-only tensor.
/// `deleter(data)` runs when the last view dies, on that thread, and not at all if this call throws.
inline Tensor from_blob(detail::Blob data, IntList shape, DType dtype) {
  return detail::wrap(data, shape, nullptr, dtype, nullptr);
}
inline Tensor from_blob(detail::Blob data, IntList shape, IntList strides, DType dtype) {
  return detail::wrap(data, shape, &strides, dtype, nullptr);
}
template <std::invocable<void*> F>
Tensor from_blob(detail::Blob data, IntList shape, DType dtype, F deleter) {
  return detail::wrap(data, shape, nullptr, dtype, detail::new_deleter(std::move(deleter)));
}
template <std::invocable<void*> F>
Tensor from_blob(detail::Blob data, IntList shape, IntList strides, DType dtype, F deleter) {
  return detail::wrap(data, shape, &strides, dtype, detail::new_deleter(std::move(deleter)));
}

}  // namespace tensorkiln
