#include "frontends/array/shortcuts.h"

#include <variant>

#include "frontends/array/signature.h"
#include "tensor/attribute.h"

namespace tensorkiln::array {
namespace {

using Ints = std::vector<std::int64_t>;

constexpr int slot_bits = 8;
constexpr std::int64_t largest_constant = 1024;  ///< In bytes.

struct View {
  std::size_t operand;
  std::int64_t offset;
  Ints shape, strides;
  bool read_only;
};

struct Constant {
  Tensor value;
};

struct OneKernel {
  /// A number, or else so many bytes from an operand's first element.
  struct Input {
    Tensor number;
    std::size_t operand = 0;
    std::ptrdiff_t offset = 0;
  };

  std::shared_ptr<const runtime::Executor> executor;
  runtime::Replay replay;
  std::vector<Input> inputs;
  Ints shape;
  DType dtype;
};

using Shortcut = std::variant<std::monostate, View, Constant, OneKernel>;

struct Slot {
  std::uint64_t last_seen = 0;  ///< The hash of the latest call that was not this one.
  Ints signature;
  Shortcut shortcut;
};

struct Table {
  Slot& slot_for(const Signature& signature) { return slots[signature.hash() >> (64 - slot_bits)]; }

  std::vector<Slot> slots = std::vector<Slot>(1 << slot_bits);
  ShortcutFinder::Watch* watch = nullptr;
};

thread_local Table table;

bool is_number(const Operand& operand) { return operand.tensor().ndim() == 0; }

/// The first operand that shares the tensor's storage, or their count.
std::size_t first_sharing(std::span<const Operand> operands, const Tensor& tensor) {
  const auto shares = [&](const Operand& operand) {
    return operand.tensor().defined() && impl_of(operand.tensor()).storage == impl_of(tensor).storage;
  };
  return std::ranges::find_if(operands, shares) - operands.begin();
}

void add_option(Signature& signature, const Attribute& option) {
  signature.add(static_cast<std::int64_t>(detail::AttributeAccess::value(option).index()));
  if (const auto* integer = option.get_if<std::int64_t>()) return signature.add(*integer);
  if (const auto* real = option.get_if<double>()) return signature.add(std::bit_cast<std::int64_t>(*real));
  if (const auto* text = option.get_if<std::string>()) return signature.add(*text);
  const auto* const integers = option.get_if<Ints>();
  if (integers == nullptr) return signature.invalidate();
  signature.add(std::ssize(*integers));
  for (const std::int64_t integer : *integers) signature.add(integer);
}

void describe(const Arguments& arguments, Signature& signature) {
  const auto& [function, operands, options, sizes] = arguments;
  signature.add(function);
  signature.add(std::ssize(operands) << 32 | std::ssize(options) << 16 | std::ssize(sizes));
  for (std::size_t i = 0; i < operands.size() && signature.is_valid(); ++i) {
    if (operands[i].is_traced()) return signature.invalidate();
    if (!operands[i].defined()) {
      signature.add(-1);
      continue;
    }
    const TensorImpl& tensor = impl_of(operands[i].tensor());
    const std::size_t first = first_sharing(operands, operands[i].tensor());
    signature.add(static_cast<std::int64_t>(2 * first + (operands[i].is_weak() ? 1 : 0)));
    signature.add(tensor);
    if (first != i) signature.add(tensor.data - impl_of(operands[first].tensor()).data);
    if (tensor.ndim == 0 && signature.is_valid())
      signature.add(
          {reinterpret_cast<const char*>(tensor.data), static_cast<std::size_t>(itemsize(tensor.dtype))});
  }
  for (const auto& [name, option] : options) {
    signature.add(name);
    add_option(signature, option);
  }
  for (const Dim& size : sizes) {
    if (!size.is_constant()) return signature.invalidate();
    signature.add(size.value());
  }
}

Tensor take(std::monostate /*none*/, std::span<const Operand> /*operands*/) { return {}; }

Tensor take(const View& view, std::span<const Operand> operands) {
  return make_view(impl_of(operands[view.operand].tensor()), view.offset, view.shape, view.strides,
                   view.read_only);
}

Tensor take(const Constant& constant, std::span<const Operand> /*operands*/) {
  Tensor copy = empty(constant.value.shape(), constant.value.dtype());
  std::copy_n(impl_of(constant.value).data, constant.value.nbytes(), impl_of(copy).data);
  return copy;
}

Tensor take(const OneKernel& kernel, std::span<const Operand> operands) {
  std::array<const void*, runtime::Replay::most_ports> inputs;
  std::ranges::transform(kernel.inputs, inputs.begin(), [&](const OneKernel::Input& input) {
    return impl_of(input.number.defined() ? input.number : operands[input.operand].tensor()).data +
           input.offset;
  });
  Tensor result = empty(kernel.shape, kernel.dtype);
  return kernel.replay.run(std::span(inputs).first(kernel.inputs.size()), {&result, 1}) ? std::move(result)
                                                                                        : Tensor();
}

}  // namespace

struct ShortcutFinder::Watch {
  Shortcut shortcut_to(const Tensor& result, const Operands& settled) const {
    const TensorImpl& made = impl_of(result);
    if (!made.is_direct() || made.formatted) return {};
    const Ints shape(result.shape().begin(), result.shape().end());
    if (const std::size_t viewed = first_sharing(operands, result); viewed < operands.size()) {
      // A function that gives an operand itself may have written to it.
      const Tensor& base = operands[viewed].tensor();
      const auto is_result = [&](const Operand& x) {
        return x.tensor().defined() && x.tensor().is_same(result);
      };
      if (std::ranges::any_of(operands, is_result) || base.dtype() != made.dtype || runs > 0) return {};
      return View{viewed, (made.data - impl_of(base).data) / itemsize(made.dtype), shape,
                  Ints(result.strides().begin(), result.strides().end()), made.read_only};
    }
    AxisArray strides;
    if (made.read_only || !std::ranges::equal(result.strides(), contiguous_strides(shape, strides)))
      return {};
    if (std::ranges::all_of(operands, [](const Operand& x) { return !x.defined() || is_number(x); }))
      return result.nbytes() <= largest_constant ? Shortcut(Constant{result.clone()}) : Shortcut();
    if (runs != 1 || !executor || outputs.size() != 1 || impl_of(outputs[0]).data != made.data ||
        outputs[0].dtype() != made.dtype || outputs[0].numel() != made.numel)
      return {};

    std::vector<OneKernel::Input> sources;
    for (const Tensor& input : inputs) {
      const std::size_t given = first_sharing(operands, input), converted = first_sharing(settled, input);
      if (!input.is_contiguous()) return {};
      if (given < operands.size()) {
        sources.push_back({{}, given, impl_of(input).data - impl_of(operands[given].tensor()).data});
      } else if (converted < std::min(settled.size(), operands.size()) && operands[converted].is_weak()) {
        sources.push_back({input.clone()});
      } else {
        return {};
      }
    }
    std::optional<runtime::Replay> replay = executor->record(inputs);
    if (!replay) return {};
    return OneKernel{executor, std::move(*replay), std::move(sources), shape, made.dtype};
  }

  Signature signature;
  Operands operands;
  int runs = 0;
  // Of the latest kernel.
  std::shared_ptr<const runtime::Executor> executor;
  std::vector<Tensor> inputs, outputs;
};

Tensor take_shortcut(const Arguments& arguments) {
  Signature signature;
  describe(arguments, signature);
  if (!signature.is_valid()) return {};
  Table& own = table;
  const Slot& slot = own.slot_for(signature);
  if (own.watch != nullptr || !signature.matches(slot.signature)) return {};
  return std::visit([&](const auto& shortcut) { return take(shortcut, arguments.operands); }, slot.shortcut);
}

ShortcutFinder::ShortcutFinder(const Arguments& arguments) {
  if (table.watch != nullptr) return;
  Signature signature;
  describe(arguments, signature);
  if (!signature.is_valid()) return;
  Slot& slot = table.slot_for(signature);
  if (signature.matches(slot.signature) ||
      std::exchange(slot.last_seen, signature.hash()) != signature.hash())
    return;
  watch_ = std::make_unique<Watch>(
      Watch{signature, Operands(arguments.operands.begin(), arguments.operands.end())});
  table.watch = watch_.get();
}

ShortcutFinder::~ShortcutFinder() {
  if (watch_) table.watch = nullptr;
}

void ShortcutFinder::finish(const Operands& settled, const Operands& results) {
  if (!watch_) return;
  const bool is_one_tensor = results.size() == 1 && results[0].tensor().defined();
  Slot& slot = table.slot_for(watch_->signature);
  slot = {.signature = Ints(watch_->signature.words().begin(), watch_->signature.words().end()),
          .shortcut = is_one_tensor ? watch_->shortcut_to(results[0].tensor(), settled) : Shortcut()};
}

void ShortcutFinder::note_run(const std::shared_ptr<const runtime::Executor>& kernel,
                              std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                              bool is_general) {
  Watch* const watch = table.watch;
  if (watch == nullptr || ++watch->runs > 1 || !is_general) return;
  watch->executor = kernel;
  watch->inputs.assign(inputs.begin(), inputs.end());
  watch->outputs.assign(outputs.begin(), outputs.end());
}

}  // namespace tensorkiln::array
