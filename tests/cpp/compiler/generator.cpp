#include "generator.h"

#include <algorithm>
#include <numeric>

#include "expr/printer.h"
#include "expr/traverse.h"
#include "support/guarded.h"

namespace tensorkiln::support {

RandomProgram make_random_program(std::uint64_t seed) { return Generator(seed).make_program(); }

std::string RandomProgram::str() const {
  std::vector<expr::Tensor> roots;
  roots.reserve(function.outputs.size());
  for (const expr::Output& output : function.outputs) roots.push_back(output.tensor);
  expr::Printer printer;
  std::string text;
  for (const expr::Tensor& tensor : topological_order(roots)) text += printer.print(tensor) + "\n";
  text += "outputs:";
  for (const expr::Tensor& root : roots) text += " " + printer.name_of(root);
  return text + "\n";
}

Generator::Generator(std::uint64_t seed)
    : random(seed),
      scale_(random.one_in(8) ? random.pick({1, 2}) : 0),
      symbolic_(random.one_in(2)),
      with_nans_(random.one_in(8)) {
  program_.is_huge = scale_ == 2;
  for (const char* name : {"n", "m", "p"})
    symbols_[name] = {size(), size(), random.pick<std::int64_t>({0, 1, 1, 2, size()})};
}

std::int64_t Generator::size() {
  if (random.one_in(100)) return 0;
  if (random.between(0, 2) < scale_)
    return random.pick({56, 64, 97, 128, 130, 257, 384, 513, 1100, 2050, 4099});
  if (random.one_in(2)) return random.between(1, 8);
  return random.pick({9, 12, 13, 15, 16, 17, 24, 25, 31, 32, 33, 48, 49, 64, 65});
}

Dim Generator::extent() {
  return symbolic_ && random.one_in(3) ? Dim(random.pick({"n", "m", "p"})) : Dim(size());
}

Shape Generator::shape(std::size_t rank) {
  for (Shape result(rank);;) {
    std::ranges::generate(result, [&] { return extent(); });
    if (range(product(result)).high <= limits[scale_].elements) return result;
  }
}

DType Generator::dtype() { return random.one_in(3) ? random.pick(real_dtypes) : DType::float32; }

std::vector<std::size_t> Generator::permutation(std::size_t count) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = count; i > 1; --i) std::swap(order[i - 1], order[random.below(i)]);
  return order;
}

std::int64_t Generator::value_in_run(const Dim& size, std::size_t run) const {
  return evaluate(size, [&](const Atom& leaf) { return symbols_.at(leaf.name)[run]; });
}

Interval Generator::range(const Dim& size) const {
  const auto [low, high] = std::minmax({value_in_run(size, 0), value_in_run(size, 1), value_in_run(size, 2)});
  return {low, high};
}

Tensor Generator::data(IntList shape, DType dtype, std::int64_t low, std::int64_t high) {
  const Tensor numbers = empty(shape, DType::float64);
  const std::span elements(numbers.data<double>(), numbers.numel());
  for (double& element : elements) element = static_cast<double>(random.between(low, high));
  if (with_nans_ && is_float(dtype) && elements.size() > 20 && random.one_in(2))
    elements[random.below(elements.size())] = NAN;
  return numbers.to(dtype);
}

expr::Tensor Generator::leaf(const Shape& shape, DType dtype, const Dim& low, const Dim& high) {
  if (range(product(shape)).high > std::min<std::int64_t>(limits[scale_].work, 1'000'000))
    throw std::length_error("too large");
  // An input's extent is a number or a name, so a short input is repeated along any other.
  Shape stored = shape;
  for (Dim& extent : stored) {
    if (!extent.is_constant() && (as_atom(extent) == nullptr || as_atom(extent)->kind != AtomKind::size))
      extent = 7;
  }
  const auto data_in_run = [&](std::size_t run) {
    std::vector<std::int64_t> sizes;
    for (const Dim& extent : stored) sizes.push_back(value_in_run(extent, run));
    return data(sizes, dtype, value_in_run(low, run), value_in_run(high, run));
  };
  expr::Tensor tensor;
  if (!values_.empty() && high.is_constant() && std::ranges::all_of(stored, &Dim::is_constant) &&
      random.one_in(2)) {
    const Edge edge = random.pick({Edge::start, Edge::end});
    tensor = expr::constant(guarded_copy(data_in_run(0), edge), "c" + std::to_string(names_++));
  } else {
    tensor = expr::placeholder(stored, dtype, "x" + std::to_string(names_++));
    program_.function.inputs.push_back({tensor});
    for (std::size_t run = 0; run < runs; ++run) program_.inputs[run].push_back(data_in_run(run));
  }
  if (stored == shape) return tensor;
  const auto repeated = [&](Indices at) {
    for (std::size_t i = 0; i < at.size(); ++i) at[i] = stored[i] == shape[i] ? at[i] : mod(at[i], stored[i]);
    return tensor(at);
  };
  return expr::compute(shape, repeated, "t" + std::to_string(names_++));
}

Value Generator::operand(const Shape& shape, DType dtype) {
  for (const std::size_t i : permutation(values_.size())) {
    if (values_[i].shape() == shape && values_[i].dtype() == dtype && values_[i].error == 0 &&
        !random.one_in(3))
      return dtype == DType::bool_ ? values_[i] : small(Value(values_[i]));
  }
  if (dtype == DType::float32 && random.one_in(6)) {
    // As weights are often stored: narrow, or transposed.
    const DType stored = random.pick({dtype, DType::float16, DType::int8});
    const expr::Tensor weight = leaf(Shape(shape.rbegin(), shape.rend()), stored, -4, 4);
    return stage(shape, 4, 0,
                 [&](const Indices& i) { return cast(dtype, weight(Indices(i.rbegin(), i.rend()))); });
  }
  const bool has_sign = is_float(dtype) || is_signed_integer(dtype);
  const int most = dtype == DType::bool_ ? 1 : is_float(dtype) ? 4 : has_sign ? 127 : 255;
  return values_.emplace_back(Value{leaf(shape, dtype, has_sign ? -most : 0, most), 4});
}

expr::Tensor Generator::indices(const Shape& shape, const Dim& extent, bool from_end) {
  const DType dtype = random.pick({DType::int64, DType::int32, from_end ? DType::int16 : DType::uint8});
  return leaf(shape, dtype, from_end ? -min(extent, 30'000) : Dim(0), extent - 1);
}

Dim Generator::size_from_data(const Dim& most) {
  const std::string name = "s" + std::to_string(names_++);
  const expr::Tensor input = expr::placeholder({1}, DType::int64, name + "_data");
  program_.function.inputs.push_back({input});
  for (std::size_t run = 0; run < runs; ++run) {
    const std::int64_t value = symbols_[name][run] = random.between(0, value_in_run(most, run));
    program_.inputs[run].push_back(data({1}, DType::int64, value, value));
  }
  const Dim symbol = signed_symbol(name);
  program_.function.symbols.push_back(
      {symbol, random.one_in(2) ? input : expr::compute_over({}, abs(input(0)), name)});
  return random.one_in(2) ? symbol : clamp(symbol, 0, most);
}

Value Generator::stage(const Shape& shape, double bound, double error, Element element) {
  const expr::Tensor tensor = expr::compute(shape, element, "t" + std::to_string(names_++));
  if (!is_float(tensor.dtype())) return values_.emplace_back(Value{tensor});
  if (bound >= 0x1p24) throw std::length_error("too large to be exact");
  // Rounding to three digits can make a number an eighth larger, unless it is a power of two.
  if (is_narrow_float(tensor.dtype())) bound = std::exp2(std::ceil(std::log2(std::max(bound, 1.0))));
  return values_.emplace_back(Value{tensor, bound, error > 0 ? error + bound * rounding : 0});
}

Value Generator::convert(const Value& x, DType dtype) {
  if (x.error > 0 && dtype != DType::float64) dtype = DType::float32;
  if (dtype == x.dtype()) return x;
  if (is_integer(x.dtype()) && is_float(dtype))
    return stage(x.shape(), 8, 0, [&](const Indices& i) {
      return cast(dtype, apply(Op::rem, {x(i), expr::make_constant(x.dtype(), 9)}));
    });
  const Value from = is_narrow_float(dtype) && is_float(x.dtype()) && x.bound > 448 ? small(x) : x;
  return stage(x.shape(), std::max(from.bound, 1.0), from.error,
               [&](const Indices& i) { return cast(dtype, from(i)); });
}

Value Generator::small(const Value& x) {
  if (x.dtype() == DType::bool_) return convert(x, DType::float32);
  if (!is_float(x.dtype()) || x.bound <= 8) return x;
  if (x.error > 0) {
    const double scale = 8 / x.bound;
    return stage(x.shape(), 8, x.error * scale, [&](const Indices& i) { return x(i) * scale; });
  }
  if (x.bound <= 32)
    return stage(x.shape(), 8, 0, [&](const Indices& i) { return minimum(maximum(x(i), -8), 8); });
  return stage(x.shape(), 8, 0, [&](const Indices& i) {
    const PrimExpr wide = cast(DType::float32, x(i));
    return cast(x.dtype(), wide - round(wide * 0.0625) * 16);
  });
}

double Generator::work(const expr::Tensor& root) const {
  double total = 0;
  for (const expr::Tensor& tensor : topological_order(std::span(&root, 1))) {
    if (!tensor->is_computed()) continue;
    double terms = 1;
    visit(tensor->body(), [&](const PrimExpr& e) {
      for (const Dim& axis : e->axes) terms *= static_cast<double>(range(max(extent_of(axis), 1)).high);
      return e->has_reduce;
    });
    // Storing an element and comparing it costs more than a compiled term does.
    total += static_cast<double>(range(product(tensor.shape())).high) * (terms + (program_.is_huge ? 50 : 0));
  }
  return total;
}

RandomProgram Generator::make_program() {
  constexpr Value (*kinds[])(Generator&, const Value&) = {
      add_unary,     add_unary,       add_binary,      add_binary,      add_binary,      add_transpose,
      add_reshape,   add_reshape,     add_broadcast,   add_slice,       add_pad,         add_concat,
      add_gather,    add_reduction,   add_reduction,   add_softmax,     add_pooling,     add_normalisation,
      add_attention, add_contraction, add_contraction, add_contraction, add_convolution, add_convolution,
      add_stencil,   add_position,    add_inlined,     add_inlined,     add_small_dtype, add_complex};
  const Shape first_shape = shape(random.pick({0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5}));
  Value last = operand(first_shape, dtype());
  std::vector<Value> results;
  for (std::int64_t wanted = random.between(1, 7), tries = 0; wanted > 0 && tries < 100; ++tries) {
    const bool branches = random.one_in(6);
    const Value from = branches ? random.pick(values_) : last;
    const auto [values, program] = std::pair(values_, program_);
    try {
      const Value next = random.pick(kinds)(*this, from);
      if (next.tensor != from.tensor &&
          work(next.tensor) - work(from.tensor) <= static_cast<double>(limits[scale_].work)) {
        if (branches) results.push_back(last);
        last = next;
        --wanted;
        continue;
      }
    } catch (const std::length_error&) {
      ++tries;
    }
    values_ = values;
    program_ = program;
  }
  results.push_back(last);
  while (random.one_in(4)) results.push_back(random.pick(values_));
  for (const Value& result : results) {
    program_.function.outputs.push_back({"y" + std::to_string(program_.tolerances.size()), result.tensor});
    program_.tolerances.push_back(result.error);
  }
  return program_;
}

}  // namespace tensorkiln::support
