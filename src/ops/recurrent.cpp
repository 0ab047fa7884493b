// RNN, GRU and LSTM, unrolled over a sequence of known length.
#include "ops/contraction.h"
#include "ops/views.h"

namespace tensorkiln::ops {
namespace {

constexpr std::int64_t most_steps = 4096;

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
  std::string name;
  double alpha = 0.2F, beta = 0.5;

  PrimExpr operator()(const PrimExpr& x) const {
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    if (name == "Relu") return maximum(x, 0);
    if (name == "HardSigmoid") return minimum(maximum(x * alpha + beta, 0), 1);
    fail(ErrorKind::unsupported, "the activation '{}' is not supported", name);
  }
};

/// One direction of a layer. Each state is [batch, hidden], and the first is the layer's output.
struct Cell {
  Call& call;
  Dim direction, hidden;
  std::span<const Activation> activations;
  expr::Tensor inputs;  ///< The sequence times W: [time, batch, gates × hidden].

  /// `state` times the rows of R for `count` gates from `first`.
  expr::Tensor recur(const expr::Tensor& state, int first, int count) const {
    const auto element = [&](const Indices& i) {
      const Dim k = expr::reduce_axis(hidden);
      return sum_of_products(state(i[0], k), call.input(state_weights)(direction, hidden * first + i[1], k),
                             {k});
    };
    return expr::compute({state.shape()[0], hidden * count}, element, "recurrence");
  }

  PrimExpr plus_bias(const PrimExpr& x, const Dim& position) const {
    return call.has_input(biases) ? x + widen(call.input(biases)(direction, position)) : x;
  }
  /// A gate's term from the sequence, with its bias.
  PrimExpr from_input(std::int64_t time, int gate, const Indices& i) const {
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

Tensors rnn_step(const Cell& cell, std::int64_t time, const Tensors& state) {
  const expr::Tensor products = cell.recur(state[0], 0, 1);
  const auto hidden = [&](const Indices& i) {
    return cell.activate(0, cell.from_input(time, 0, i) + cell.from_state(products, 0, i));
  };
  return {expr::compute(state[0].shape(), hidden, "hidden")};
}

Tensors gru_step(const Cell& cell, std::int64_t time, const Tensors& state) {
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

Tensors lstm_step(const Cell& cell, std::int64_t time, const Tensors& state) {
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
  Tensors (*step)(const Cell& cell, std::int64_t time, const Tensors& state);
};

std::vector<Activation> activations_of(const Call& call, const Kind& kind, std::size_t directions) {
  const std::vector<std::string> names = call.texts("activations");
  const std::vector<double> alphas = call.reals("activation_alpha"), betas = call.reals("activation_beta");
  const std::size_t count = kind.activations.size() * directions;
  if (!names.empty() && names.size() < count)
    fail(ErrorKind::value, "activations has {} names, expected {}", names.size(), count);
  std::vector<Activation> result;
  for (std::size_t k = 0, parameter = 0; k < count; ++k) {
    Activation& next = result.emplace_back(
        Activation{names.empty() ? kind.activations[k % kind.activations.size()] : names[k]});
    if (next.name != "HardSigmoid") continue;
    if (parameter < alphas.size()) next.alpha = alphas[parameter];
    if (parameter < betas.size()) next.beta = betas[parameter];
    ++parameter;
  }
  return result;
}

expr::Tensor stack(Call& call, Tensors parts, int axis) {
  for (expr::Tensor& part : parts) {
    part = reshape(call, part,
                   joined(Dims(part.shape()).first(axis), Shape{1}, Dims(part.shape()).subspan(axis)));
  }
  return concat(call, parts, axis);
}

/// The output at every time, and then each last state.
Tensors run_direction(const Cell& cell, const Kind& kind, bool backward, Tensors state) {
  Call& call = cell.call;
  const std::int64_t steps = cell.inputs.shape()[0].value();
  Tensors outputs(steps);
  for (std::int64_t k = 0; k < steps; ++k) {
    const std::int64_t time = backward ? steps - 1 - k : k;
    const Tensors next = kind.step(cell, time, state);
    // Past the end of its own sequence, a sample keeps its state and gives zeros.
    const auto while_running = [&](const expr::Tensor& value, const expr::Tensor& otherwise) {
      if (!call.has_input(lengths)) return value;
      const auto element = [&](const Indices& i) {
        return select(lt(time, call.input(lengths)(i[0])), value(i), otherwise.defined() ? otherwise(i) : 0);
      };
      return expr::compute(value.shape(), element, "running");
    };
    outputs[time] = while_running(next[0], {});
    for (std::size_t s = 0; s < state.size(); ++s) state[s] = while_running(next[s], state[s]);
  }
  state.insert(state.begin(), stack(call, outputs, 0));
  return state;
}

Tensors recurrent(Call& call, const Kind& kind) {
  const DType dtype = shared_dtype(call, sequence, lengths);
  const bool batch_first = call.flag("layout");
  const auto swap_layout = [&](const expr::Tensor& t) { return batch_first ? transpose(t, {1, 0, 2}) : t; };
  const expr::Tensor x = swap_layout(input_of_rank(call, sequence, 3));
  const Dim steps = call.sizes.simplify(x.shape()[0]), batch = x.shape()[1],
            hidden = input_of_rank(call, state_weights, 3).shape()[2];
  if (!steps.is_constant() || steps == 0 || steps.value() > most_steps) {
    fail(ErrorKind::unsupported,
         "the sequence's length must be known at compile time, and be 1 to {}; fix it with shapes= or dims=",
         most_steps);
  }
  const std::string_view direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const Dim width = hidden * kind.gates;
  if (call.has("hidden_size"))
    call.sizes.require_equal(hidden, call.integer("hidden_size"), "hidden_size does not fit R");
  const expr::Tensor& w = input_of_shape(call, input_weights, Shape{directions, width, x.shape()[2]});
  input_of_shape(call, state_weights, Shape{directions, width, hidden});
  if (call.has_input(biases)) input_of_shape(call, biases, Shape{directions, width * 2});
  if (call.has_input(lengths)) input_of_shape(call, lengths, Shape{batch});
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
      return sum_of_products(x(i[0], i[1], k), w(d, i[2], k), {k});
    };
    const Cell cell{call, d, hidden, std::span(activations).subspan(d * kind.activations.size()),
                    expr::compute({steps, batch, width}, project, "projected")};
    const Tensors outputs = run_direction(cell, kind, d == 1 || direction == "reverse", state);
    for (std::size_t k = 0; k < outputs.size(); ++k) results[k].push_back(cast_to(dtype, outputs[k]));
  }
  const expr::Tensor y = stack(call, results[0], 1);
  Tensors outputs = {batch_first ? transpose(y, {2, 0, 1, 3}) : y};
  for (int s = 1; s <= kind.states; ++s) outputs.push_back(swap_layout(stack(call, results[s], 0)));
  return outputs;
}

}  // namespace

void define_recurrences(Table& table) {
  const std::string shared =
      "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence ";
  constexpr std::string_view ports = "X W R B? sequence_lens? initial_h? -> Y? Y_h?";
  constexpr std::string_view limits =
      "Unrolled: a fixed length of at most 4096, with which compile time grows. Sigmoid, Tanh, Relu and "
      "HardSigmoid only";
  table.add({"RNN", 1, ports, shared, limits},
            [](Call& call) { return recurrent(call, {1, 1, {"Tanh"}, rnn_step}); });
  table.add({"GRU", 3, ports, shared + "linear_before_reset", limits},
            [](Call& call) { return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); });
  table.add({"LSTM", 1, "X W R B? sequence_lens? initial_h? initial_c? P? -> Y? Y_h? Y_c?",
             shared + "input_forget", limits},
            [](Call& call) { return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}); });
}

}  // namespace tensorkiln::ops
