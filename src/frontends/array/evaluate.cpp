#include "frontends/array/evaluate.h"

#include <algorithm>
#include <array>
#include <list>
#include <mutex>
#include <unordered_map>

#include "base/error.h"
#include "compiler/compiler.h"
#include "expr/compute.h"
#include "frontends/array/shortcuts.h"
#include "frontends/te/handles.h"
#include "lower/lower.h"
#include "ops/custom.h"
#include "os/cancellation.h"
#include "os/fork.h"
#include "runtime/executor.h"
#include "tensor/attribute.h"

namespace tensorkiln::array {
namespace {

/// Null for a call that the definition refuses.
using Kernel = std::shared_ptr<const runtime::Executor>;

Fixed fixed_in(const KernelCall& call, std::size_t input) {
  return input < call.fixed.size() ? call.fixed[input] : Fixed::nothing;
}

/// Numbers and lists of parameters stay on the CPU, whatever they are used with.
Device device_for(const KernelCall& call) {
  for (const Tensor& input : call.inputs) {
    if (input.defined() && !input.device().is_cpu()) return input.device();
  }
  return {};
}

/// Whether the call takes long enough for a kernel of its own size classes to be worth compiling.
bool is_large(const KernelCall& call) {
  constexpr std::int64_t least_elements = 1 << 16;
  return std::ranges::any_of(call.inputs, [](const Tensor& input) {
    return input.defined() && input.numel() >= least_elements && input.device().is_cpu();
  });
}

/// A size up to this is a constant in a large call's kernel.
constexpr std::int64_t most_channels = 4;

/// The size itself, or the hint for sizes like it.
std::int64_t size_class(std::int64_t size) {
  if (size <= most_channels) return size;
  return size < 24 ? 8 : size < 512 ? default_size_hint : size < 1 << 17 ? 1024 : 1 << 20;
}

/// Everything that a kernel depends on, as bytes.
class Key {
 public:
  explicit Key(const KernelCall& call) {
    bytes.reserve(128);
    add(call.op.definition.get());
    add(call.op.version);
    const Device device = device_for(call);
    add(device.type());
    add(device.index());
    add(call.outputs);
    add(call.inputs.size());
    for (std::size_t i = 0; i < call.inputs.size(); ++i) add(call.inputs[i], fixed_in(call, i));
    const bool has_size_classes = is_large(call);
    add(has_size_classes);
    for (const Tensor& input : has_size_classes ? call.inputs : std::span<const Tensor>()) {
      for (int axis = 0; input.defined() && axis < input.ndim(); ++axis) add(size_class(input.shape()[axis]));
    }
    for (const auto& [name, attribute] : call.op.attributes) {
      const auto& value = detail::AttributeAccess::value(attribute);
      add(name);
      add(value.index());
      std::visit([&](const auto& held) { add(held); }, value);
    }
  }

  std::string bytes;

 private:
  template <typename T>
  void add(const T& value) {
    if constexpr (std::ranges::range<T>) {
      add(value.size());
      for (const auto& item : value) add(item);
    } else {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    }
  }

  void add(const Tensor& tensor, Fixed fixed = Fixed::values) {
    add(tensor.defined());
    if (!tensor.defined()) return;
    add(tensor.dtype());
    add(tensor.ndim());
    add(fixed);
    if (fixed >= Fixed::shape) add(tensor.shape());
    if (fixed == Fixed::values && tensor.numel() > 0)
      bytes.append(static_cast<const char*>(tensor.to(Device()).contiguous().raw_data()), tensor.nbytes());
  }
};

constinit std::mutex cache_mutex;
[[maybe_unused]] const bool is_fork_safe = hold_across_fork(cache_mutex);

class Cache {
 public:
  static Cache& instance() {
    return lazy([] { return new Cache; });
  }

  std::optional<Kernel> find(const std::string& key) {
    const std::lock_guard lock(cache_mutex);
    const auto found = index_.find(key);
    // The key has the definition's address, which a later definition may have taken.
    if (found == index_.end() || found->second->definition.expired()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->kernel;
  }

  void add(std::string key, const graph::Operator& op, Kernel kernel) {
    std::list<Entry> dropped;  // Destroyed after the lock is released.
    const std::lock_guard lock(cache_mutex);
    const auto drop = [&](std::list<Entry>::iterator entry) {
      index_.erase(entry->key);
      dropped.splice(dropped.end(), entries_, entry);
    };
    if (const auto same = index_.find(key); same != index_.end()) drop(same->second);
    if (entries_.size() == capacity) drop(std::prev(entries_.end()));
    entries_.push_front({std::move(key), op.definition, op.attributes, std::move(kernel)});
    index_.emplace(entries_.front().key, entries_.begin());
  }

  /// Only the last few kernels to run on large tensors keep their intermediates' memory.
  void note_large_run(const Kernel& kernel) {
    Kernel oldest;
    {
      const std::lock_guard lock(cache_mutex);
      if (std::ranges::count(large_runs_, kernel) > 0) return;
      oldest = std::exchange(large_runs_[next_large_run_++ % large_runs_.size()], kernel);
    }
    if (oldest) oldest->release_memory();
  }

 private:
  static constexpr std::size_t capacity = 1024;

  struct Entry {
    std::string key;
    std::weak_ptr<const graph::Definition> definition;
    Attributes attributes;  ///< Keeps alive any graph whose address is in the key.
    Kernel kernel;
  };

  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::array<Kernel, 8> large_runs_;
  std::size_t next_large_run_ = 0;
};

expr::Function lower(const KernelCall& call) {
  expr::Function function;
  graph::Tensors inputs(call.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& given = call.inputs[i];
    if (!given.defined()) continue;
    const std::string name = graph::port_label(call.op.definition->inputs, i);
    if (fixed_in(call, i) == Fixed::values) {
      inputs[i] = expr::constant(given.to(Device()), name);
      continue;
    }
    Shape shape(given.shape().begin(), given.shape().end());
    for (std::size_t axis = 0; axis < shape.size() && fixed_in(call, i) == Fixed::nothing; ++axis) {
      const std::int64_t size = given.shape()[axis];
      if (is_large(call) && size <= most_channels) continue;
      const std::string symbol = fmt::format("{}.shape[{}]", name, axis);
      shape[axis] = Dim(symbol);
      if (is_large(call)) function.size_hints[symbol] = size_class(size);
    }
    inputs[i] = expr::placeholder(std::move(shape), given.dtype(), name);
    function.inputs.push_back({inputs[i]});
  }
  graph::ShapeEnv sizes(function);
  const api::UnrelatedSizes unrelated;
  for (const expr::Tensor& output : graph::apply_operator(call.op, inputs, call.outputs, sizes))
    function.outputs.push_back({fmt::format("output {}", function.outputs.size()), output});
  return function;
}

Kernel compile(const KernelCall& call) {
  compiler::Settings settings;
  // An operand's values would be literals in the code, and no option keeps an eager call out of the cache.
  settings.cache = std::ranges::count(call.fixed, Fixed::values) == 0;
  settings.device = device_for(call);
  return std::make_shared<const runtime::Executor>(compiler::compile(lower(call), settings).plan);
}

std::vector<Tensor> run(const Kernel& kernel, const KernelCall& call) {
  std::vector<Tensor> inputs;
  inputs.reserve(call.inputs.size());
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i].defined() && fixed_in(call, i) != Fixed::values) inputs.push_back(call.inputs[i]);
  }
  std::vector<Tensor> outputs = kernel->run(inputs);
  ShortcutFinder::note_run(kernel, inputs, outputs, std::ranges::count(call.fixed, Fixed::values) == 0);
  const auto is_big = [](const Tensor& tensor) { return tensor.nbytes() > 1 << 18; };
  if (std::ranges::any_of(inputs, is_big) || std::ranges::any_of(outputs, is_big))
    Cache::instance().note_large_run(kernel);
  return outputs;
}

/// Enough for the pads of a tensor of the highest rank.
constexpr std::int64_t most_parameters = 64;

/// What to fix of an input that may be a list of parameters, such as axes, and of any other.
struct Specialisation {
  Fixed parameters, data;
};

/// From the most general kernel to the least.
constexpr auto specialisations = std::to_array<Specialisation>({{Fixed::nothing, Fixed::nothing},
                                                                {Fixed::shape, Fixed::nothing},
                                                                {Fixed::values, Fixed::nothing},
                                                                {Fixed::shape, Fixed::shape},
                                                                {Fixed::values, Fixed::shape}});

std::vector<Fixed> fixed_by(Specialisation level, const graph::Operator& op,
                            std::span<const Operand> inputs) {
  // Only a built-in operator asks for its inputs' values.
  const bool has_parameters = op.definition->source == graph::Definition::Source::built_in;
  std::vector<Fixed> fixed;
  for (const Operand& input : inputs) {
    const bool small = has_parameters && input.defined() && input.tensor().ndim() <= 1 &&
                       input.tensor().numel() <= most_parameters;
    fixed.push_back(small && input.is_weak()                          ? Fixed::values
                    : small && (!fixed.empty() || inputs.size() == 1) ? level.parameters
                                                                      : level.data);
  }
  return fixed;
}

std::vector<Tensor> compute(const graph::Operator& op, std::span<const Operand> operands,
                            std::size_t outputs) {
  std::vector<Tensor> inputs;
  for (const Operand& operand : operands) inputs.push_back(operand.tensor());
  if (const CustomOperator* custom = ops::custom_operator_of(*op.definition)) {
    std::vector<Tensor> results = custom->call(inputs, op.attributes);
    if (results.size() < outputs)
      fail(ErrorKind::value, "{}: it gives {} outputs, not {}", custom->type, results.size(), outputs);
    if (outputs != 0) results.resize(outputs);
    for (Tensor& result : results) result = result.to(device_of(operands));
    return results;
  }
  bool misfits = false;
  for (const Specialisation level : std::span(specialisations).first(specialisations.size() - 1)) {
    if (misfits && level.data == Fixed::nothing) continue;
    try {
      if (auto results = try_kernel({op, inputs, fixed_by(level, op, operands), outputs})) return *results;
    } catch (const Error& error) {
      // A general kernel may have assumed that a rare size does not occur.
      if (error.kind() != ErrorKind::value && error.kind() != ErrorKind::unsupported) throw;
      misfits = true;
    }
  }
  return run_kernel({op, inputs, fixed_by(specialisations.back(), op, operands), outputs});
}

}  // namespace

std::vector<Tensor> run_kernel(const KernelCall& call) {
  Key key(call);
  Kernel kernel = Cache::instance().find(key.bytes).value_or(nullptr);
  if (!kernel) Cache::instance().add(std::move(key.bytes), call.op, kernel = compile(call));
  return run(kernel, call);
}

std::optional<std::vector<Tensor>> try_kernel(const KernelCall& call) {
  Key key(call);
  std::optional<Kernel> kernel = Cache::instance().find(key.bytes);
  if (!kernel) {
    try {
      kernel = compile(call);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::internal || error.kind() == ErrorKind::memory) throw;
      kernel = nullptr;
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception&) {
      kernel = nullptr;  // From a user's definition, which may be written in another language.
    }
    Cache::instance().add(std::move(key.bytes), call.op, *kernel);
  }
  return *kernel ? std::optional(run(*kernel, call)) : std::nullopt;
}

Operands evaluate(const graph::Operator& op, std::span<const Operand> inputs, std::size_t outputs,
                  bool traced) {
  if (traced || any_traced(inputs)) {
    return trace(inputs, [&](const graph::Tensors& tensors, graph::ShapeEnv& sizes) {
      return graph::apply_operator(op, tensors, outputs, sizes);
    });
  }
  const std::vector<Tensor> results = compute(op, inputs, outputs);
  return {results.begin(), results.end()};
}

}  // namespace tensorkiln::array
