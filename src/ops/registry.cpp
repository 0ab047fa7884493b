#include "ops/registry.h"

#include "ops/custom.h"
#include "ops/table.h"
#include "os/fork.h"

namespace tensorkiln::ops {

void Table::add(const Row& row, std::function<graph::Tensors(graph::Call&)> compute) {
  const std::size_t arrow = row.ports.find("->");
  registry_.add({.domain = std::string(row.domain),
                 .type = std::string(row.type),
                 .since = row.since,
                 .inputs = graph::parse_ports(row.ports.substr(0, arrow)),
                 .outputs = graph::parse_ports(row.ports.substr(arrow + 2)),
                 .attributes = graph::words_of(row.attributes),
                 .compute = std::move(compute),
                 .limits = std::string(row.limits),
                 .takes_aggregates = row.takes_aggregates,
                 .typed_input = row.typed_input,
                 .is_experimental = row.is_experimental});
}

void Table::add(const Row& row, std::function<expr::Tensor(graph::Call&)> compute) {
  add(row, [compute = std::move(compute)](graph::Call& call) { return graph::Tensors{compute(call)}; });
}

graph::Registry& registry() {
  struct BuiltIn : graph::Registry {
    BuiltIn() {
      Table table(*this);
      for (const auto define : {define_activations,  define_attention,
                                define_bit_packing,  define_casts,
                                define_control,      define_convolutions,
                                define_deformable,   define_einsum,
                                define_elementwise,  define_gathers,
                                define_generators,   define_gguf,
                                define_graph_engine, define_linear_attention,
                                define_logarithm,    define_losses,
                                define_matmuls,      define_microsoft,
                                define_ngrams,       define_normalizations,
                                define_pads,         define_pools,
                                define_quantization, define_random,
                                define_recurrences,  define_reductions,
                                define_regions,      define_reshapes,
                                define_resizes,      define_rotary,
                                define_samplers,     define_scans,
                                define_scatters,     define_selections,
                                define_sequences,    define_signals,
                                define_slices,       define_softmaxes,
                                define_experimental, define_ml}) {
        define(table);
      }
      watch_custom_operators([this](const CustomOperator& op) { add(definition_of(op)); });
    }
  };
  return lazy([] { return new BuiltIn; });
}

}  // namespace tensorkiln::ops
