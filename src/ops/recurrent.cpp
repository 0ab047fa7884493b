// RNN, GRU and LSTM: one product with the whole sequence, and then a loop over time.
#include "ops/recurrent.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "expr/operation.h"
#include "ops/activations.h"
#include "ops/contraction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

enum Input : std::size_t {
  sequence,
  input_weights,
  state_weights,
  biases,
  lengths,
  first_state,
  peepholes = 7
};

struct Activation {
  std::string_view name;
  PrimExpr (*function)(const PrimExpr& x, double alpha, double beta);
  /// The defaults of the parameters that it takes.
  std::optional<double> alpha{}, beta{};

  PrimExpr operator()(const PrimExpr& x) const { return function(x, alpha.value_or(0), beta.value_or(0)); }
};

Activation activation_named(const std::string& name) {
  using X = const PrimExpr&;
  const auto known = std::to_array<Activation>({
      {"Sigmoid", [](X x, double, double) { return sigmoid(x); }},
      {"Tanh", [](X x, double, double) { return tanh(x); }},
      {"Relu", [](X x, double, double) { return maximum(x, 0); }},
      {"Softsign", [](X x, double, double) { return softsign(x); }},
      {"Softplus", [](X x, double, double) { return softplus(x); }},
      {"LeakyRelu", [](X x, double a, double) { return leaky_relu(x, a); }, 0.01F},
      {"ThresholdedRelu", [](X x, double a, double) { return thresholded_relu(x, a); }, 1},
      {"Elu", [](X x, double a, double) { return elu(x, a); }, 1},
      {"Affine", [](X x, double a, double b) { return x * a + b; }, 1, 0},
      {"ScaledTanh", [](X x, double a, double b) { return tanh(x * b) * a; }, 1, 1},
      {"HardSigmoid", hard_sigmoid, 0.2F, 0.5},
  });
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  for (const Activation& activation : known) {
    if (std::ranges::equal(activation.name, name, {}, lower, lower)) return activation;
  }
  fail(ErrorKind::value, "there is no activation '{}'", name);
}

/// One direction of a layer. Each state is [batch, hidden], and the first is the layer's output.
struct Cell {
  Call& call;
  const RecurrentWeights& weights;
  Dim direction, hidden;
  std::span<const Activation> activations;
  expr::Tensor inputs;  ///< The sequence times W: [time, batch, gates × hidden].

  /// `state` times the rows of R for `count` gates from `first`.
  expr::Tensor recur(const expr::Tensor& state, int first, int count) const {
    const expr::Tensor operand = weights.operand(state);
    const auto element = [&](const Indices& i) {
      const Dim k = expr::reduce_axis(hidden);
      return sum_of_products(operand(i[0], k), weights.state(direction, hidden * first + i[1], k), {k});
    };
    return expr::compute({state.shape()[0], hidden * count}, element, "recurrence");
  }

  PrimExpr plus_bias(const PrimExpr& x, const Dim& position) const {
    return call.has_input(biases) ? x + widen(call.input(biases)(direction, position)) : x;
  }
  /// A gate's term from the sequence, with its bias.
  PrimExpr from_input(const Dim& time, int gate, const Indices& i) const {
    return plus_bias(inputs(time, i[0], hidden * gate + i[1]), hidden * gate + i[1]);
  }
  /// A gate's term from the state, with its bias. `products` starts at the gate `first`.
  PrimExpr from_state(const expr::Tensor& products, int gate, const Indices& i, int first = 0) const {
    return plus_bias(products(i[0], hidden * (gate - first) + i[1]),
                     inputs.shape()[2] + hidden * gate + i[1]);
  }
  PrimExpr activate(std::size_t which, const PrimExpr& x) const {
    return activations[which](call.has("clip") ? minimum(maximum(x, -call.real("clip")), call.real("clip"))
                                               : x);
  }
};

Tensors rnn_step(const Cell& cell, const Dim& time, const Tensors& state) {
  const expr::Tensor products = cell.recur(state[0], 0, 1);
  const auto hidden = [&](const Indices& i) {
    return cell.activate(0, cell.from_input(time, 0, i) + cell.from_state(products, 0, i));
  };
  return {expr::compute(state[0].shape(), hidden, "hidden")};
}

Tensors gru_step(const Cell& cell, const Dim& time, const Tensors& state) {
  enum Gate { update, reset, candidate };
  const expr::Tensor& h = state[0];
  const bool resets_product = cell.call.flag("linear_before_reset");
  const expr::Tensor products = cell.recur(h, update, resets_product ? 3 : 2);
  const auto gate = [&](Gate which, const Indices& i) {
    return cell.activate(0, cell.from_input(time, which, i) + cell.from_state(products, which, i));
  };
  expr::Tensor after_reset;
  if (!resets_product) {
    after_reset = cell.recur(expr::compute(
                                 h.shape(), [&](const Indices& i) { return gate(reset, i) * h(i); }, "reset"),
                             candidate, 1);
  }
  const auto hidden = [&](const Indices& i) {
    const PrimExpr carried = resets_product ? gate(reset, i) * cell.from_state(products, candidate, i)
                                            : cell.from_state(after_reset, candidate, i, candidate);
    const PrimExpr keep = gate(update, i);
    return (1 - keep) * cell.activate(1, cell.from_input(time, candidate, i) + carried) + keep * h(i);
  };
  return {expr::compute(h.shape(), hidden, "hidden")};
}

Tensors lstm_step(const Cell& cell, const Dim& time, const Tensors& state) {
  enum Gate { input, output, forget, candidate };
  const expr::Tensor &c = state[1], products = cell.recur(state[0], input, 4);
  const auto total = [&](Gate which, const Indices& i) {
    return cell.from_input(time, which, i) + cell.from_state(products, which, i);
  };
  const auto gate = [&](Gate which, const expr::Tensor& memory, const Indices& i) {
    if (!cell.call.has_input(peepholes)) return cell.activate(0, total(which, i));
    const PrimExpr weight =
        widen(cell.call.input(peepholes)(cell.direction, cell.hidden * static_cast<int>(which) + i[1]));
    return cell.activate(0, total(which, i) + weight * memory(i));
  };
  const auto remembered = [&](const Indices& i) {
    const PrimExpr admit = gate(input, c, i),
                   keep = cell.call.flag("input_forget") ? 1 - admit : gate(forget, c, i);
    return keep * c(i) + admit * cell.activate(1, total(candidate, i));
  };
  const expr::Tensor memory = expr::compute(c.shape(), remembered, "cell");
  const auto hidden = [&](const Indices& i) {
    return gate(output, memory, i) * cell.activations[2](memory(i));
  };
  return {expr::compute(c.shape(), hidden, "hidden"), memory};
}

struct Kind {
  int gates, states;
  std::vector<std::string> activations;
  Tensors (*step)(const Cell& cell, const Dim& time, const Tensors& state);
};

std::vector<Activation> activations_of(const Call& call, const Kind& kind, std::size_t directions) {
  const std::vector<std::string> names = call.texts("activations");
  const std::vector<double> alphas = call.reals("activation_alpha"), betas = call.reals("activation_beta");
  const std::size_t count = kind.activations.size() * directions;
  if (!names.empty() && names.size() < count)
    fail(ErrorKind::value, "activations has {} names, expected {}", names.size(), count);
  std::vector<Activation> result;
  // Each list has values only for the activations that take that parameter.
  auto alpha = alphas.begin(), beta = betas.begin();
  for (std::size_t k = 0; k < count; ++k) {
    Activation& next = result.emplace_back(
        activation_named(names.empty() ? kind.activations[k % kind.activations.size()] : names[k]));
    if (next.alpha && alpha != alphas.end()) next.alpha = *alpha++;
    if (next.beta && beta != betas.end()) next.beta = *beta++;
  }
  return result;
}

/// The output at every time, and then each last state.
Tensors run_direction(const Cell& cell, const Kind& kind, bool backward, const Tensors& first) {
  Call& call = cell.call;
  const Dim steps = cell.inputs.shape()[0];
  const auto time_of = [&](const Dim& k) { return backward ? steps - 1 - k : k; };
  const auto step = [&](const Dim& k, const Tensors& state) {
    const Dim time = time_of(k);
    Tensors next = kind.step(cell, time, state);
    next.push_back(next[0]);
    // Past the end of its own sequence, a sample keeps its state and gives zeros.
    for (std::size_t s = 0; call.has_input(lengths) && s < next.size(); ++s) {
      const auto element = [&](const Indices& i) {
        return select(lt(time, cast(DType::int64, call.input(lengths)(i[0]))), next[s](i),
                      s < state.size() ? state[s](i) : 0);
      };
      next[s] = expr::compute(next[s].shape(), element, "running");
    }
    return next;
  };
  Tensors results = steps == 1 ? step(0, first) : expr::counted_loop(steps, first, step);
  expr::Tensor& y = results.back();
  if (steps == 1) y = unsqueeze(call, y, 0);
  y = view(
      y, with(y.shape(), 0, steps), [&](const Indices& i) { return with(i, 0, time_of(i[0])); }, "outputs");
  // As in ONNX Runtime, a sample of length 0 ends in zeros and not in its initial state.
  for (std::size_t s = 0; s < first.size(); ++s) {
    if (!call.has_input(first_state + s) || (!call.has_input(lengths) && call.shape_env.known_le(1, steps)))
      continue;
    const auto element = [&](const Indices& i) {
      const PrimExpr length = call.has_input(lengths) ? call.input(lengths)(i[0]) : PrimExpr(steps);
      return select(gt(length, 0), results[s](i), 0);
    };
    results[s] = expr::compute(results[s].shape(), element, "last");
  }
  std::ranges::rotate(results, results.end() - 1);
  return results;
}

void check_lengths(Call& call, const Dim& batch, const Dim& steps) {
  const expr::Tensor& given = input_of_shape(call, lengths, Shape{batch});
  const Dim k = expr::reduce_axis(batch);
  const PrimExpr outside = ~expr::in_range(cast(DType::int64, given(k)), 0, steps + 1);
  call.shape_env.require_equal(call.shape_env.value(expr::sum(cast(DType::int64, outside), {k})), 0,
                               "an entry of sequence_lens is negative, or longer than the sequence");
}

void check_weights(Call& call, const expr::Tensor& given, std::size_t input, const Shape& shape) {
  const std::string what =
      fmt::format("{} does not fit the layer's sizes, {}", call.label(input), to_string(shape));
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    call.shape_env.require_equal(given.shape()[axis], shape[axis], what);
}

Tensors recurrent(Call& call, const Kind& kind, const RecurrentWeights& weights) {
  const DType dtype = call.input(sequence).dtype();
  const bool batch_first = call.flag("layout");
  const auto swap_layout = [&](const expr::Tensor& t) { return batch_first ? transpose(t, {1, 0, 2}) : t; };
  const expr::Tensor x = weights.operand(swap_layout(input_of_rank(call, sequence, 3)));
  const Dim steps = call.shape_env.simplify(x.shape()[0]), batch = x.shape()[1],
            hidden = weights.state.shape()[2];
  const std::string_view direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const Dim width = hidden * kind.gates;
  if (call.has("hidden_size"))
    call.shape_env.require_equal(hidden, call.integer("hidden_size"), "hidden_size does not fit R");
  check_weights(call, weights.input, input_weights, Shape{directions, width, x.shape()[2]});
  check_weights(call, weights.state, state_weights, Shape{directions, width, hidden});
  if (call.has_input(biases)) input_of_shape(call, biases, Shape{directions, width * 2});
  if (call.has_input(lengths)) check_lengths(call, batch, steps);
  if (call.has_input(peepholes)) input_of_shape(call, peepholes, Shape{directions, hidden * 3});
  const std::vector<Activation> activations = activations_of(call, kind, directions);

  std::vector<Tensors> results(kind.states + 1);
  for (int d = 0; d < directions; ++d) {
    Tensors state;
    for (std::size_t s = first_state; s < first_state + kind.states; ++s) {
      const Shape shape = batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};
      const expr::Tensor given =
          call.has_input(s) ? swap_layout(input_of_shape(call, s, shape)) : expr::Tensor();
      const auto element = [&](const Indices& i) {
        return expr::cast(widen(dtype), given.defined() ? given(d, i[0], i[1]) : 0);
      };
      state.push_back(expr::compute({batch, hidden}, element, "initial"));
    }
    const auto project = [&](const Indices& i) {
      const Dim k = expr::reduce_axis(x.shape()[2]);
      return sum_of_products(x(i[0], i[1], k), weights.input(d, i[2], k), {k});
    };
    const Cell cell{call,
                    weights,
                    d,
                    hidden,
                    std::span(activations).subspan(d * kind.activations.size()),
                    expr::compute({steps, batch, width}, project, "projected")};
    const Tensors outputs = run_direction(cell, kind, d == 1 || direction == "reverse", state);
    for (std::size_t k = 0; k < outputs.size(); ++k) results[k].push_back(cast_to(dtype, outputs[k]));
  }
  const expr::Tensor y = stack(call, results[0], 1);
  Tensors outputs = {batch_first ? transpose(y, {2, 0, 1, 3}) : y};
  for (int s = 1; s <= kind.states; ++s) outputs.push_back(swap_layout(stack(call, results[s], 0)));
  return outputs;
}

RecurrentWeights plain_weights(Call& call) {
  shared_dtype(call, sequence, lengths);
  return {input_of_rank(call, input_weights, 3), input_of_rank(call, state_weights, 3)};
}

}  // namespace

Tensors lstm(Call& call, const RecurrentWeights& weights) {
  return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}, weights);
}

void define_recurrences(Table& table) {
  const std::string shared =
      "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence ";
  constexpr std::string_view ports = "X W R B? sequence_lens? initial_h? -> Y? Y_h?";
  table.add({"RNN", 1, ports, shared},
            [](Call& call) { return recurrent(call, {1, 1, {"Tanh"}, rnn_step}, plain_weights(call)); });
  table.add({"GRU", 3, ports, shared + "linear_before_reset"}, [](Call& call) {
    return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}, plain_weights(call));
  });
  table.add({"LSTM", 1, "X W R B? sequence_lens? initial_h? initial_c? P? -> Y? Y_h? Y_c?",
             shared + "input_forget"},
            [](Call& call) { return lstm(call, plain_weights(call)); });
}

}  // namespace tensorkiln::ops
