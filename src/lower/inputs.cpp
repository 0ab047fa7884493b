#include "lower/inputs.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "expr/compute.h"
#include "graph/definition.h"
#include "symbolic/dim_terms.h"

namespace tensorkiln::graph {
namespace {

Interval intersection(Interval a, Interval b) { return {std::max(a.low, b.low), std::min(a.high, b.high)}; }

Interval range_of_atom(const Atom& atom, const Ranges& ranges) {
  if (!atom.is_leaf()) {
    return intersection(atom.range, detail::range_of_operation(atom.kind, range_within(atom.a, ranges),
                                                               range_within(atom.b, ranges)));
  }
  const auto found = atom.kind == AtomKind::size ? ranges.find(atom.name) : ranges.end();
  return found != ranges.end() ? found->second : atom.range;
}

/// The value of each named size that the caller fixes. It is empty if two inputs disagree, which shows that
/// they shared the name by mistake.
using FixedSizes = std::map<std::string, std::optional<std::int64_t>>;

void check_names(const Graph& graph, const LowerOptions& options) {
  std::set<std::string> inputs, symbols;
  for (const Input& input : graph.inputs) {
    inputs.insert(input.desc.name);
    for (const Dim& size : input.desc.shape) {
      if (const Atom* symbol = as_atom(size)) symbols.insert(symbol->name);
    }
  }
  for (const auto& [name, shape] : options.shapes) {
    if (!inputs.contains(name)) {
      fail(ErrorKind::value, "shapes: there is no input '{}'; the model has {}", name, quoted_list(inputs));
    }
  }
  for (const auto& [name, range] : options.dims) {
    if (!symbols.contains(name)) {
      fail(ErrorKind::value, "dims: there is no dimension '{}'; the model has {}", name,
           quoted_list(symbols));
    }
    if (range.low < 0 || range.low > range.high) {
      fail(ErrorKind::value, "compile: dims gives '{}' the range {} to {}, expected 0 <= low <= high", name,
           range.low, range.high);
    }
  }
}

void fix_sizes(const Input& input, std::span<const std::int64_t> given, const Ranges& ranges,
               FixedSizes& fixed) {
  const Shape &declared = input.desc.shape, shape(given.begin(), given.end());
  bool fits = !input.has_shape || shape.size() == declared.size();
  for (std::size_t i = 0; fits && i < given.size(); ++i) {
    fits = given[i] >= 0 && (!input.has_shape || !declared[i].is_constant() || declared[i] == given[i]);
    if (!fits || !input.has_shape || declared[i].is_constant()) continue;
    const std::string& name = as_atom(declared[i])->name;
    if (const auto range = ranges.find(name);
        range != ranges.end() && (given[i] < range->second.low || given[i] > range->second.high)) {
      fail(ErrorKind::value, "shapes: '{}' is given as {}, but '{}' is limited to {}", input.desc.name,
           to_string(shape), name, range_text(range->second));
    }
    if (auto& value = fixed.emplace(name, given[i]).first->second; value != given[i]) value.reset();
  }
  if (!fits) {
    fail(ErrorKind::value, "shapes: '{}' is given as {}, expected {}", input.desc.name, to_string(shape),
         input.has_shape ? to_string(declared) : "sizes that are not negative");
  }
}

}  // namespace

std::string range_text(Interval range) {
  if (range.high == Interval().high) return fmt::format("at least {}", range.low);
  return range.low == range.high ? std::to_string(range.low) : fmt::format("{} to {}", range.low, range.high);
}

void narrow_ranges(Ranges& ranges, const TensorDesc& input) {
  Ranges narrowed;
  for (const auto& [name, given] : input.ranges) {
    const auto found = ranges.find(name);
    const Interval own{given.low, given.high}, other = found != ranges.end() ? found->second : own;
    if (const Interval both = narrowed[name] = intersection(own, other); both.low > both.high) {
      fail(ErrorKind::value, "the input '{}' limits '{}' to {}, but dims or another input limits it to {}",
           input.name, name, range_text(own), range_text(other));
    }
  }
  for (const auto& [name, range] : narrowed) ranges[name] = range;
}

Ranges input_ranges(std::span<const Input> inputs, Ranges ranges) {
  for (const Input& input : inputs) narrow_ranges(ranges, input.desc);
  return ranges;
}

Interval range_within(const Dim& x, const Ranges& ranges) {
  Interval sum{constant_term(x), constant_term(x)};
  for (const Term& term : terms(x)) {
    Interval part{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) part = detail::multiply(part, range_of_atom(*factor, ranges));
    sum = detail::add(sum, part);
  }
  return sum;
}

void check_guards(std::span<const Guard> guards, const Ranges& ranges) {
  if (ranges.empty()) return;
  for (const Guard& guard : guards) {
    if (const Interval holds = range_within(guard.condition, ranges); holds.low != 0 || holds.high != 0)
      continue;
    std::string limits;
    for (const auto& [name, range] : ranges) {
      if (depends_on(guard.condition, Dim(name)))
        limits += fmt::format("; {} is {}", name, range_text(range));
    }
    fail(guard.kind, "{}{}", to_text(guard.message), limits);
  }
}

void attach_ranges(TensorDesc& desc, const Ranges& ranges) {
  desc.ranges.clear();
  if (ranges.empty()) return;
  constexpr Interval any_size{.low = 0};
  for (auto size = desc.shape.begin(); size != desc.shape.end(); ++size) {
    if (size->is_constant() || std::find(desc.shape.begin(), size, *size) != size) continue;
    const Interval range = intersection(range_within(*size, ranges), any_size),
                   unaided = intersection(range_of(*size), any_size);
    if (range.low <= range.high && (range.low > unaided.low || range.high < unaided.high)) {
      desc.ranges.emplace_back(size->str(), DimRange(range.low, range.high));
    }
  }
}

bool allows(const Shape& shape, const Tensor& tensor) {
  return std::ranges::equal(shape, tensor.shape(), [](const Dim& size, std::int64_t value) {
    return !size.is_constant() || size == value;
  });
}

std::vector<expr::Input> make_inputs(const Graph& graph, std::span<const Input* const> used,
                                     const LowerOptions& options) {
  check_names(graph, options);
  const Ranges ranges = input_ranges(graph.inputs, options.dims);
  FixedSizes fixed;
  for (const auto& [name, range] : ranges) {
    if (range.low == range.high) fixed.emplace(name, range.low);
  }
  for (const Input& input : graph.inputs) {
    const auto given = options.shapes.find(input.desc.name);
    if (given != options.shapes.end()) fix_sizes(input, given->second, ranges, fixed);
  }

  std::vector<expr::Input> inputs;
  for (const Input* input : used) {
    Shape shape = input->desc.shape;
    if (const auto given = options.shapes.find(input->desc.name); given != options.shapes.end()) {
      shape.assign(given->second.begin(), given->second.end());
    } else if (!input->has_shape) {
      fail(ErrorKind::unsupported,
           "the model does not give the rank of its input '{}'; give its shape with shapes=",
           input->desc.name);
    }
    for (Dim& size : shape) {
      const auto value = size.is_constant() ? fixed.end() : fixed.find(as_atom(size)->name);
      if (value != fixed.end() && value->second) size = *value->second;
    }
    // A default value that does not fit the fixed shape is dropped.
    const bool has_default = input->default_value.defined() && allows(shape, input->default_value);
    try {
      inputs.push_back({expr::placeholder(shape, input->desc.dtype, input->desc.name),
                        has_default ? input->default_value : Tensor()});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::overflow) throw;
      fail(ErrorKind::overflow, "the input '{}' has the shape {}, whose size overflows", input->desc.name,
           to_string(shape));
    }
  }
  return inputs;
}

Tensors match_inputs(std::span<const Input> inputs, Tensors arguments, ShapeEnv& shape_env) {
  TK_ASSERT(arguments.size() == inputs.size());
  std::map<std::string, Dim> bound;
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    const TensorDesc& desc = inputs[port].desc;
    expr::Tensor& argument = arguments[port];
    if (!argument.defined() && !inputs[port].default_value.defined()) {
      fail(ErrorKind::value, "input '{}' is missing, expected {}", desc.name, desc.str());
    }
    if (!argument.defined()) argument = expr::constant(inputs[port].default_value, desc.name);
    const std::string what =
        fmt::format("input '{}' is {}, expected {}", desc.name, argument.type_str(), desc.str());
    if (argument.dtype() != desc.dtype) fail(ErrorKind::type, "{}", what);
    if (!inputs[port].has_shape) continue;
    if (argument.shape().size() != desc.shape.size()) fail(ErrorKind::value, "{}", what);
    for (std::size_t axis = 0; axis < desc.shape.size(); ++axis) {
      const Dim &declared = desc.shape[axis], &size = argument.shape()[axis];
      shape_env.require_equal(
          size, declared.is_constant() ? declared : bound.emplace(declared.str(), size).first->second, what);
    }
    for (const auto& [name, range] : desc.ranges) {
      if (!bound.contains(name)) continue;
      const std::string limits =
          fmt::format("{} with {} as {}", what, name, range_text({range.low, range.high}));
      shape_env.require_le(range.low, bound.at(name), limits);
      shape_env.require_le(bound.at(name), range.high, limits);
    }
  }
  return arguments;
}

void require_ranges(std::span<const expr::Input> inputs, const Ranges& ranges, ShapeEnv& shape_env) {
  for (const expr::Input& input : inputs) {
    for (const Dim& size : input.tensor.shape()) {
      const auto entry = size.is_constant() ? ranges.end() : ranges.find(as_atom(size)->name);
      if (entry == ranges.end()) continue;
      const ShapeEnv::Place place(shape_env, [&](std::string_view range) {
        return Message{fmt::format("input '{}': the dimension '{}' is ", input.tensor->name, entry->first),
                       size, fmt::format(", but the program was compiled for {}", range)};
      });
      shape_env.require_le(entry->second.low, size, range_text(entry->second));
      shape_env.require_le(size, entry->second.high, range_text(entry->second));
    }
  }
}

}  // namespace tensorkiln::graph
