#include "kernels/custom_operator.h"

#include <algorithm>
#include <mutex>

#include "base/domain.h"
#include "base/error.h"
#include "base/unaligned.h"
#include "kernels/extensions.h"
#include "os/fork.h"

namespace tensorkiln {
namespace {

using Arguments = std::span<const kernels::Argument>;

struct Board {
  ForkSafeMutex mutex;
  std::vector<CustomOperator> operators;
  std::vector<std::function<void(const CustomOperator&)>> watchers;
};

/// Never destroyed: an extension's globals may be gone by then.
Board& board() {
  return lazy([] { return new Board; });
}

std::vector<TensorDesc> describe(Arguments arguments) {
  std::vector<TensorDesc> descs;
  for (const auto& [data, dtype, shape] : arguments) descs.push_back({{shape.begin(), shape.end()}, dtype});
  return descs;
}

void expect_count(const char* who, std::size_t given, std::size_t expected) {
  if (given != expected) fail(ErrorKind::value, "{} gives {} outputs, expected {}", who, given, expected);
}

void expect_types(const char* who, const std::vector<TensorDesc>& given, Arguments outputs) {
  expect_count(who, given.size(), outputs.size());
  const std::vector<TensorDesc> expected = describe(outputs);
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].dtype == expected[i].dtype && given[i].shape == expected[i].shape) continue;
    fail(ErrorKind::value, "{} gives {} for output {}, but the program was compiled for {}", who,
         given[i].str(), i, expected[i].str());
  }
}

bool is_aligned(const kernels::Argument& argument) {
  return reinterpret_cast<std::uintptr_t>(argument.data) % itemsize(argument.dtype) == 0;
}

void run_kernel(const CustomOperator& op, Arguments inputs, Arguments outputs, const Attributes& attributes) {
  expect_types("the shape function", op.infer(describe(inputs), attributes), outputs);
  detail::Operands<Tensor> operands{.attributes = attributes};
  for (const kernels::Argument& input : inputs) {
    // Not marked read-only, since `data<float>()` is how most kernels would read it.
    const Tensor view = from_blob(input.data, input.shape, input.dtype);
    operands.inputs.push_back(is_aligned(input) ? view : view.clone());
  }
  std::vector<Tensor> targets;
  for (const kernels::Argument& output : outputs) {
    targets.push_back(from_blob(output.data, output.shape, output.dtype));
    operands.outputs.push_back(is_aligned(output) ? targets.back() : empty_like(targets.back()));
  }
  translating_exceptions([&] { op.code->run(operands); });

  const auto same = [](const Tensor& a, const Tensor& b) { return a.is_same(b); };
  if (std::ranges::equal(operands.outputs, targets, same)) return;
  std::vector<TensorDesc> results;
  results.reserve(operands.outputs.size());
  for (const Tensor& result : operands.outputs) results.push_back(result.desc());
  expect_types("the kernel", results, outputs);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (!same(targets[i], operands.outputs[i])) targets[i].copy_from(operands.outputs[i]);
  }
}

void write_sizes(const CustomOperator& op, Arguments inputs, Arguments outputs,
                 const Attributes& attributes) {
  const std::vector<TensorDesc> descs = op.infer(describe(inputs), attributes);
  expect_count("the shape function", descs.size(), outputs.size());
  for (std::size_t i = 0; i < descs.size(); ++i) {
    if (std::ssize(descs[i].shape) != outputs[i].shape[0]) {
      fail(ErrorKind::value,
           "the shape function gives {} for output {}, but the program was compiled for {} axes",
           descs[i].str(), i, outputs[i].shape[0]);
    }
    for (std::int64_t axis = 0; axis < outputs[i].shape[0]; ++axis)
      store_element(outputs[i].data, descs[i].shape[axis].value(), axis);
  }
}

/// Puts the operator's name before any error.
void naming(const CustomOperator& op, FunctionRef<void()> body) {
  try {
    body();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", op.type, error.what());
  }
}

kernels::HostKernel as_host_kernel(const CustomOperator& op, decltype(run_kernel)* function) {
  return [op, function](Arguments inputs, Arguments outputs, const Attributes& attributes) {
    naming(op, [&] { function(op, inputs, outputs, attributes); });
  };
}

kernels::Argument as_argument(const Tensor& tensor) {
  return {const_cast<void*>(tensor.raw_data()), tensor.dtype(), tensor.shape()};
}

}  // namespace

std::string CustomOperator::kernel_name() const { return fmt::format("{}.{}:{}", domain, type, version); }

std::vector<TensorDesc> CustomOperator::infer(std::vector<TensorDesc> inputs,
                                              const Attributes& attributes) const {
  detail::Operands<TensorDesc> operands{.inputs = std::move(inputs), .attributes = attributes};
  translating_exceptions([&] { code->infer(operands); });
  if (operands.outputs.empty()) fail(ErrorKind::value, "the shape function gives no outputs");
  return std::move(operands.outputs);
}

kernels::HostKernel CustomOperator::kernel() const { return as_host_kernel(*this, run_kernel); }
kernels::HostKernel CustomOperator::sizes_kernel() const { return as_host_kernel(*this, write_sizes); }

std::vector<Tensor> CustomOperator::call(std::span<const Tensor> inputs, const Attributes& attributes) const {
  std::vector<Tensor> held, results;
  std::vector<kernels::Argument> in, out;
  naming(*this, [&] {
    for (const Tensor& input : inputs)
      in.push_back(as_argument(held.emplace_back(input.to(Device()).contiguous())));
    for (const TensorDesc& desc : infer(describe(in), attributes)) {
      std::vector<std::int64_t> shape(desc.shape.size());
      std::ranges::transform(desc.shape, shape.begin(), &Dim::value);
      out.push_back(as_argument(results.emplace_back(empty(shape, desc.dtype))));
    }
    run_kernel(*this, in, out, attributes);
  });
  return results;
}

void watch_custom_operators(std::function<void(const CustomOperator&)> watcher) {
  const std::scoped_lock lock(board().mutex);
  for (const CustomOperator& op : board().operators) watcher(op);
  board().watchers.push_back(std::move(watcher));
}

void detail::define_operator(const std::string& domain, const std::string& name, int version,
                             OperatorCode* code) {
  const CustomOperator op{canonical_domain(domain), name, version, std::shared_ptr<OperatorCode>(code)};
  if (name.empty()) fail(ErrorKind::value, "def_op: the name is empty");
  if (version < 1)
    fail(ErrorKind::value, "def_op: the version of '{}' is {}, expected at least 1", name, version);
  const std::scoped_lock lock(board().mutex);
  board().operators.push_back(op);
  for (const auto& watcher : board().watchers) watcher(op);
}

void detail::throw_unfit_parameters(std::size_t inputs, std::size_t outputs) {
  fail(ErrorKind::type,
       "the function's parameters do not fit the operator, which has {} input(s) to read and {} output(s) to "
       "fill",
       inputs, outputs);
}

}  // namespace tensorkiln
