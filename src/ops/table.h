// How each family of operators lists its definitions.
#pragma once

#include "graph/definition.h"

namespace tensorkiln::ops {

/// See `graph::Definition`.
struct Row {
  std::string_view type;
  int since;
  std::string_view ports;       ///< As in "X W B? -> Y".
  std::string_view attributes;  ///< Separated by spaces.
  std::string_view limits;
  std::string_view domain;
  bool takes_aggregates = false;
  std::optional<std::size_t> typed_input;
  bool is_experimental = false;
};

class Table {
 public:
  explicit Table(graph::Registry& registry) : registry_(registry) {}

  void add(const Row& row, std::function<expr::Tensor(graph::Call&)> compute);
  void add(const Row& row, std::function<graph::Tensors(graph::Call&)> compute);

 private:
  graph::Registry& registry_;
};

void define_activations(Table& table);
void define_attention(Table& table);
void define_bit_packing(Table& table);
void define_casts(Table& table);
void define_control(Table& table);
void define_convolutions(Table& table);
void define_deformable(Table& table);
void define_einsum(Table& table);
void define_elementwise(Table& table);
void define_experimental(Table& table);
void define_gathers(Table& table);
void define_generators(Table& table);
void define_gguf(Table& table);
void define_graph_engine(Table& table);
void define_linear_attention(Table& table);
void define_logarithm(Table& table);
void define_losses(Table& table);
void define_matmuls(Table& table);
void define_microsoft(Table& table);
void define_ml(Table& table);
void define_ngrams(Table& table);
void define_normalizations(Table& table);
void define_pads(Table& table);
void define_pools(Table& table);
void define_quantization(Table& table);
void define_random(Table& table);
void define_recurrences(Table& table);
void define_reductions(Table& table);
void define_regions(Table& table);
void define_reshapes(Table& table);
void define_resizes(Table& table);
void define_rotary(Table& table);
void define_samplers(Table& table);
void define_scans(Table& table);
void define_scatters(Table& table);
void define_selections(Table& table);
void define_sequences(Table& table);
void define_signals(Table& table);
void define_slices(Table& table);
void define_softmaxes(Table& table);

}  // namespace tensorkiln::ops
