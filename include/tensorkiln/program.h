#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <future>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkiln/profile.h"
#include "tensorkiln/tensor.h"

namespace tensorkiln {

/// Typical inputs of a model, one run's at a time.
class Calibration {
 public:
  using Inputs = std::map<std::string, Tensor>;
  /// Gives nothing at the end.
  using Next = std::function<std::optional<Inputs>()>;

  Calibration() = default;
  /// For more than fit in memory together.
  explicit Calibration(Next next) : next_(std::move(next)) {}
  Calibration(std::vector<Inputs> all)
      : next_([all = std::move(all), done = std::size_t{0}]() mutable {
          return done < all.size() ? std::optional(all[done++]) : std::nullopt;
        }) {}
  Calibration(std::initializer_list<Inputs> all) : Calibration(std::vector(all)) {}

  explicit operator bool() const { return static_cast<bool>(next_); }
  std::optional<Inputs> next() { return next_(); }

 private:
  Next next_;
};

struct CompileOptions {
  Device device{};
  /// The program's share of the pool, the caller included. 0 is all of it, and 1 runs on the caller alone.
  int threads = 0;
  /// Whether compiled kernels may be kept on disk, and taken from there.
  bool cache = true;
  /// Fixed shapes for inputs, by name. Runs with other sizes are refused.
  std::map<std::string, std::vector<std::int64_t>> shapes{};
  /// Limits on named dimensions. Runs outside them are refused.
  std::map<std::string, DimRange> dims{};
  /// Any values of the graph, by name, to compute instead of its own outputs.
  std::vector<std::string> outputs{};
  /// Optimisation passes to switch off, or "all". The error for an unknown name lists them.
  std::vector<std::string> disable{};
  /// "int8" holds float weights in 8 bits, and multiplies by them in integers. If it is empty, the model
  /// computes in its own types.
  std::string precision{};
  /// With `precision`: lets the compiler fix activations' ranges, and find the layers to keep in float.
  Calibration calibration{};
};

struct RunOptions {
  /// The caller's memory for some of the outputs. It may be strided. Where a size depends on data it is a
  /// capacity, and the result is a view of the filled part. It may not overlap an input, except that an
  /// output which appends to an input may extend it in place.
  std::map<std::string, Tensor> out{};
  /// A request to stop, from any thread, ends the run with an Error of the kind `cancelled`. The memory of
  /// `out` then holds anything, and the program stays usable.
  std::stop_token stop{};
  /// If not null, it receives a record of each kernel of the run, in order.
  std::vector<KernelProfile>* profile = nullptr;
};

struct SaveOptions {
  /// The CPU that the code is for, such as "avx2" or "neon"; the error for an unknown name lists them all.
  /// Empty means this one.
  std::string target{};
  /// Called with the reason, if the file will need the compiler to load. The default writes a line to
  /// standard error.
  std::function<void(const std::string& message)> warn{};
};

struct LoadOptions {
  /// The default is the device that the saved program had.
  std::optional<Device> device{};
  /// As in `CompileOptions`.
  int threads = 0;
  bool cache = true;
};

namespace detail {

struct ProgramState;
struct ProgramAccess;

/// A small vector of tensors, which allocates only when they are many.
class TensorList {
 public:
  explicit TensorList(std::size_t size = 0) : size_(size), many_(size > inline_capacity ? size : 0) {}

  std::span<Tensor> span() { return many_.empty() ? few() : many_; }
  std::span<const Tensor> span() const { return const_cast<TensorList&>(*this).span(); }

 private:
  static constexpr std::size_t inline_capacity = 8;

  std::span<Tensor> few() { return {few_.data(), size_ > inline_capacity ? 0 : size_}; }

  std::size_t size_;
  std::array<Tensor, inline_capacity> few_;
  std::vector<Tensor> many_;
};

}  // namespace detail

/// The results of a run, in the graph's output order. They belong to the caller.
class TENSORKILN_API Outputs {
 public:
  /// Yields pairs of a name and a tensor.
  class Iterator {
   public:
    std::pair<const std::string&, const Tensor&> operator*() const { return {port_->name, *tensor_}; }
    Iterator& operator++() {
      ++port_;
      ++tensor_;
      return *this;
    }
    bool operator==(const Iterator& other) const { return tensor_ == other.tensor_; }

   private:
    friend class Outputs;
    Iterator(const TensorDesc* port, const Tensor* tensor) : port_(port), tensor_(tensor) {}

    const TensorDesc* port_;
    const Tensor* tensor_;
  };

  Outputs() = default;

  std::size_t size() const { return tensors_.span().size(); }
  /// The error for an unknown name lists the real ones.
  Tensor at(std::string_view name) const;
  Tensor at(std::size_t index) const;
  Tensor operator[](std::string_view name) const { return at(name); }
  template <std::integral Index>
  Tensor operator[](Index index) const {
    return at(static_cast<std::size_t>(index));
  }
  /// The only output. Throws if there are several.
  operator Tensor() const;

  Iterator begin() const { return {ports_ ? ports_->data() : nullptr, tensors_.span().data()}; }
  Iterator end() const { return {nullptr, tensors_.span().data() + size()}; }

 private:
  friend class Program;

  std::shared_ptr<const std::vector<TensorDesc>> ports_;
  detail::TensorList tensors_;
};

/// A compiled model. Copies of the handle share it, and many threads may run it at once.
class TENSORKILN_API Program {
 public:
  explicit Program(std::shared_ptr<const detail::ProgramState> state) : state_(std::move(state)) {}

  /// The inputs that every run must feed. One that the model gives a default is not listed, but may be fed by
  /// name.
  const std::vector<TensorDesc>& inputs() const;
  const std::vector<TensorDesc>& outputs() const;
  /// The model file's own key-value pairs.
  const std::map<std::string, std::string>& metadata() const;

  /// A port that the model gives strings has int64 codes, which are positions in this list. Any other string
  /// may be given a higher code, which stands for it in that run.
  const std::vector<std::string>& strings() const;

  /// Inputs may have any strides.
  Outputs run(const std::map<std::string, Tensor>& inputs, const RunOptions& options = {}) const;

  /// Runs it on inputs in the order of `inputs()`.
  Outputs operator()(std::span<const Tensor> inputs) const;
  template <std::convertible_to<Tensor>... Inputs>
  Outputs operator()(const Inputs&... inputs) const {
    return (*this)(std::array<Tensor, sizeof...(Inputs)>{Tensor(inputs)...});
  }

  /// Starts a run on another thread, and returns at once. It holds the program and the tensors until it is
  /// done, and the caller must not write to those meanwhile. Any error is the future's.
  std::future<Outputs> submit(std::map<std::string, Tensor> inputs, RunOptions options = {}) const;
  /// Receives the outputs, or else empty outputs and the error. An exception that it throws is dropped.
  using Callback = std::function<void(Outputs outputs, std::exception_ptr error)>;
  /// The same, but calls `done` on that thread.
  template <std::convertible_to<Callback> F>
  void submit(std::map<std::string, Tensor> inputs, F done, RunOptions options = {}) const {
    start(std::move(inputs), std::move(options), std::move(done));
  }

  /// The kernels, what each fused, the arena's size, and what did not fuse and why. The wording may change.
  std::string explain() const;
  /// Runs it once to warm up and once more, and returns a record of each kernel of that run, in order.
  std::vector<KernelProfile> profile(const std::map<std::string, Tensor>& inputs,
                                     const RunOptions& options = {}) const;
  /// Gives back the memory that is kept between runs. The next run takes it again.
  void release_memory() const;

  /// Writes a .kiln file of the graph, the weights and the code. After any failure, what was at `path` is
  /// still whole.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

 private:
  friend struct detail::ProgramAccess;

  const detail::ProgramState& state() const;
  void start(std::map<std::string, Tensor> inputs, RunOptions options, Callback done) const;
  Outputs execute(std::span<const Tensor> inputs, const RunOptions& options) const;

  std::shared_ptr<const detail::ProgramState> state_;
};

/// Compiles an ONNX file. Once this returns, the file is no longer needed.
TENSORKILN_API Program compile(const std::filesystem::path& path, const CompileOptions& options = {});
/// Compiles the contents of an ONNX file. Once this returns, the bytes are no longer needed.
TENSORKILN_API Program compile(std::span<const std::byte> bytes, const CompileOptions& options = {});

/// Loads a .kiln file, whose code is to be trusted like a shared library. If it has none for this CPU and
/// release, the full library compiles its graph, and libtensorkiln_runtime refuses it. Once this returns, the
/// file is no longer needed.
TENSORKILN_API Program load(const std::filesystem::path& path, const LoadOptions& options = {});
/// The same, from the contents of a file.
TENSORKILN_API Program load(std::span<const std::byte> bytes, const LoadOptions& options = {});

}  // namespace tensorkiln
