#include "schedule/builder.h"

#include "base/error.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/traverse.h"

namespace tensorkiln::schedule {

void Builder::note(TemplateUse use) {
  std::vector<TemplateUse>& uses = kernel_.summary.templates;
  if (std::ranges::count(uses, use) == 0) uses.push_back(std::move(use));
}

void Builder::note_declined(std::string_view reason) {
  std::vector<std::string>& reasons = kernel_.summary.declined;
  if (!reason.empty() && std::ranges::count(reasons, reason) == 0) reasons.emplace_back(reason);
}

Block Builder::collect(Body body) {
  Block block;
  Block* const outer = std::exchange(block_, &block);
  scope(body);
  block_ = outer;
  return block;
}

void Builder::scope(Body body) {
  const Dim scratch_top = scratch_top_;
  body();
  scratch_top_ = scratch_top;
}

void Builder::bound_loop(std::string_view name, const Dim& extent, Loop::Binding binding, IndexedBody body) {
  if (range_of(extent).high <= 0) return;
  if (extent == 1) return body(0);
  const Dim variable = make_variable(name, extent);
  block_->emplace_back(Loop{variable, binding, collect([&] { body(variable); })});
}

void Builder::loop(std::string_view name, const Dim& extent, IndexedBody body) {
  bound_loop(name, extent, Loop::Binding::serial, body);
}

void Builder::unrolled(std::int64_t extent, IndexedBody body) {
  bound_loop("u", extent, Loop::Binding::unrolled, body);
}

void Builder::workgroups(const Dim& count, int size, FunctionRef<void(const Dim&, const Dim&)> body) {
  TK_ASSERT(at_top());
  kernel_.chunks = count;
  kernel_.workgroup_size = size;
  bound_loop("group", count, Loop::Binding::workgroups, [&](const Dim& group) {
    bound_loop("thread", size, Loop::Binding::workgroup_threads,
               [&](const Dim& thread) { body(group, thread); });
  });
}

void Builder::barrier() { block_->emplace_back(Barrier{}); }

void Builder::parallel(const Dim& extent, IndexedBody body) {
  if (!at_top()) return loop("i", extent, body);
  kernel_.chunks = extent;
  const Dim variable = make_variable("chunk", extent);
  block_->emplace_back(Loop{variable, Loop::Binding::threads, collect([&] {
                              if (extent != 0) body(extent == 1 ? Dim(0) : variable);
                            })});
}

void Builder::lanes(int width, const Dim& active, IndexedBody body) {
  const Dim lane = make_variable("lane", width);
  block_->emplace_back(Lanes{lane, active, collect([&] { body(lane); })});
}

void Builder::branch(const PrimExpr& condition, Body if_true) {
  branch(condition, if_true, [] {});
}

void Builder::branch(const PrimExpr& condition, Body if_true, Body if_false) {
  if (const auto known = expr::as_constant(condition)) return known->bits != 0 ? if_true() : if_false();
  block_->emplace_back(Branch{flatten(condition), collect(if_true), collect(if_false)});
}

Dim Builder::let(std::string_view name, const Dim& value, const Dim& extent) {
  if (value.is_constant() || (as_atom(value) != nullptr && as_atom(value)->is_leaf())) return value;
  return load(name, value, extent);
}

Dim Builder::load(std::string_view name, const PrimExpr& value, const Dim& extent) {
  Dim variable = make_variable(name, extent);
  block_->emplace_back(Let{variable, flatten(value)});
  return variable;
}

std::vector<Dim> Builder::let_indices(std::string_view name, const Dim& offset,
                                      std::span<const Dim> extents) {
  std::vector<Dim> indices = unflatten_index(offset, extents);
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = let(name, indices[i], extents[i]);
  return indices;
}

expr::Tensor Builder::add_buffer(const expr::Tensor& shaped) {
  if (shaped.rank() == 1) return shaped;
  expr::Tensor buffer = expr::placeholder({product(shaped.shape())}, shaped.dtype(), shaped->name);
  buffers_[shaped.get()] = {shaped, buffer};
  return buffer;
}

Storage Builder::declare(const Kernel& kernel) {
  Signature signature = signature_of(kernel);
  kernel_.output_count = kernel.output_count();
  kernel_.symbols = std::move(signature.symbols);
  kernel_.checks = std::move(signature.checks);
  Storage arguments;
  for (const expr::Tensor& tensor : signature.tensors) {
    const expr::Tensor shaped = expr::make_tensor({.name = tensor->name,
                                                   .dtype = tensor.dtype(),
                                                   .shape = tensor.shape(),
                                                   .is_constant = tensor->is_constant});
    kernel_.buffers.push_back(add_buffer(shaped));
    arguments[tensor.get()] = shaped;
  }
  return arguments;
}

expr::Tensor Builder::argument(std::string name, DType dtype, Shape shape) {
  expr::Tensor shaped = expr::placeholder(std::move(shape), dtype, std::move(name));
  kernel_.buffers.push_back(add_buffer(shaped));
  return shaped;
}

expr::Tensor Builder::scratch(std::string name, DType dtype, Shape shape, bool is_volatile) {
  expr::Tensor shaped = expr::placeholder(std::move(shape), dtype, std::move(name));
  block_->emplace_back(Scratch{add_buffer(shaped), scratch_top_, is_volatile});
  scratch_top_ =
      scratch_top_ + ceildiv(product(shaped.shape()) * itemsize(dtype), cache_line_bytes) * cache_line_bytes;
  kernel_.scratch_bytes = max(kernel_.scratch_bytes, scratch_top_);
  return shaped;
}

expr::Tensor Builder::registers(std::string name, DType dtype, std::int64_t count, int lanes) {
  expr::Tensor buffer = expr::placeholder({count * lanes}, dtype, std::move(name));
  block_->emplace_back(Registers{buffer, lanes});
  return buffer;
}

expr::Tensor Builder::window(const PrimExpr& first, const PrimExpr& condition, std::int64_t size,
                             const PrimExpr& other) {
  expr::Tensor buffer = expr::placeholder({size}, first.dtype(), "window");
  block_->emplace_back(Window{buffer, flatten(first), flatten(condition), other});
  return buffer;
}

expr::Tensor Builder::either(const PrimExpr& condition, const expr::Tensor& if_true,
                             const expr::Tensor& if_false) {
  if (const auto known = expr::as_constant(condition)) return known->bits != 0 ? if_true : if_false;
  expr::Tensor buffer =
      expr::placeholder({max(if_true.shape()[0], if_false.shape()[0])}, if_true.dtype(), "either");
  block_->emplace_back(Window{buffer, if_true(0), flatten(condition), if_false(0)});
  return buffer;
}

PrimExpr Builder::word_at(const PrimExpr& first, DType dtype) {
  const expr::Tensor& buffer = first->tensor;
  const std::int64_t count = itemsize(dtype) / itemsize(buffer.dtype());
  expr::Tensor& words = words_[{buffer.get(), dtype}];
  if (!words.defined()) {
    words = expr::make_tensor({.name = buffer->name + ".words",
                               .dtype = dtype,
                               .shape = {floordiv(buffer.shape()[0], count)},
                               .kind = expr::TensorNode::View{buffer}});
  }
  return words(floordiv(first.arg(0)->index, count));
}

PrimExpr Builder::flatten(const PrimExpr& e) const {
  return expr::replace(e, [&](const PrimExpr& node) -> PrimExpr {
    if (!node->has_read) return node;
    if (node.op() != Op::read || node->args.size() == 1) return {};
    return expr::make_read(buffers_.at(node->tensor.get()).second, {flatten(expr::offset_of(node))});
  });
}

void Builder::store(const PrimExpr& element, const PrimExpr& value) {
  TK_ASSERT(element.op() == Op::read && element.dtype() == value.dtype() && !value->has_reduce);
  block_->emplace_back(Store{flatten(element), flatten(value)});
}

void Builder::store_together(Exprs elements, Exprs values) {
  TK_ASSERT(elements.size() == values.size());
  for (Exprs* list : {&elements, &values}) {
    for (PrimExpr& e : *list) e = flatten(e);
  }
  block_->emplace_back(Stores{std::move(elements), std::move(values)});
}

void Builder::prefetch(const PrimExpr& element) { block_->emplace_back(Prefetch{flatten(element)}); }

void Builder::call(LoopNest routine, Exprs elements, std::vector<Dim> integers) {
  TK_ASSERT(elements.size() == routine.buffers.size() && integers.size() == routine.symbols.size());
  const std::string name = fmt::format("routine_{:016x}", std::hash<std::string>()(to_string(routine)));
  kernel_.routines.emplace(name, std::make_shared<const LoopNest>(std::move(routine)));
  for (PrimExpr& element : elements) element = flatten(element);
  block_->emplace_back(Call{name, std::move(elements), std::move(integers)});
}

}  // namespace tensorkiln::schedule
