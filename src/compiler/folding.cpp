#include "compiler/folding.h"

#include <xxhash.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "codegen/llvm/codegen.h"
#include "compiler/diagnostics.h"
#include "compiler/pipeline.h"
#include "expr/traverse.h"
#include "ir/estimate.h"
#include "kernels/registry.h"
#include "tensor/packed_elements.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::compiler {
namespace {

/// Programs with fewer bytes of constants come in numbers, and each would have to bring LLVM's pages back.
constexpr std::int64_t least_bytes_to_release_llvm = std::int64_t{1} << 20;
/// By one thread, on the slow side.
constexpr double bytes_packed_in_a_second = 1e9;

using Visit = FunctionRef<void(const expr::Tensor&)>;

void for_each_operand(const ir::Step& step, Visit visit) {
  if (const auto* source = std::get_if<expr::SymbolSource>(&step)) visit(source->tensor);
  if (const auto* perform = std::get_if<ir::Perform>(&step)) std::ranges::for_each(perform->operands, visit);
  if (const auto* kernel = std::get_if<ir::Kernel>(&step)) {
    for (const ir::Stage& stage : kernel->stages) {
      for (const expr::PrimExpr& read : expr::reads_of(stage.body))
        visit(read->tensor->is_view() ? read->tensor->memory_of() : read->tensor);
    }
  }
}

/// What the module's steps read, each once.
expr::Tensors operands_of(const ir::Module& module, ir::TensorSet& set) {
  expr::Tensors operands;
  for (const ir::Block& block : module.blocks) {
    for (const ir::Step& step : block.steps) {
      for_each_operand(step, [&](const expr::Tensor& tensor) {
        if (set.insert(tensor.get()).second) operands.push_back(tensor);
      });
    }
  }
  return operands;
}

expr::Tensors outputs_of(const ir::Module& module, const ir::Step& step) {
  if (const auto* perform = std::get_if<ir::Perform>(&step)) return perform->outputs;
  expr::Tensors outputs;
  if (const auto* kernel = std::get_if<ir::Kernel>(&step)) {
    for (const ir::Stage& stage : kernel->outputs()) outputs.push_back(module.stored_by(stage));
  }
  return outputs;
}

/// A total that is held in floating point, since it may pass int64.
struct Budget {
  double limit;
  const char* unit;
  double spent = 0;

  void spend(const Dim& count, const Dim& each, const std::string& origin) {
    spent += static_cast<double>(size_hint(count)) * static_cast<double>(size_hint(each));
    if (spent <= limit) return;
    fail(ErrorKind::memory,
         "compile: computing its constants would take {:.3g} {}, and the limit for weights of this size is "
         "{:.3g} (node '{}'); disable=['folding'] leaves that work to each run",
         spent, unit, limit, origin);
  }
};

/// A few bytes of a model can describe constants of any size. Throws if computing them would take memory or
/// time out of all proportion to the `weight_bytes` that they start from.
void check_limits(const ir::Module& folded, double weight_bytes) {
  // Enough for 2-bit weights to become floats, in a few steps; and for a product of two weight matrices.
  Budget memory{0x1p30 + 64 * weight_bytes, "bytes"}, time{0x1p34 + 4096 * weight_bytes, "operations"};
  for (const ir::Step& step : folded.blocks[ir::main_block].steps) {
    const auto* kernel = std::get_if<ir::Kernel>(&step);
    const std::vector<std::string> origins =
        kernel != nullptr ? kernel->origins() : std::vector<std::string>();
    std::string origin;
    for (const expr::Tensor& output : outputs_of(folded, step)) {
      origin = kernel == nullptr ? output->origin : origins.empty() ? output->name : origins.back();
      memory.spend(product(output.shape()), itemsize(output.dtype()), origin);
    }
    if (kernel == nullptr) continue;
    for (const ir::Stage& stage : kernel->stages)
      time.spend(ir::volume(stage.axes), ir::operation_count(stage.body), origin);
  }
}

/// A weight is in memory twice while it is packed, so the largest should not come on top of all the others.
void put_largest_first(std::vector<ir::Step>& steps) {
  // 0 unless it needs no other step.
  const auto bytes_read = [](const ir::Step& step) {
    std::int64_t most = 0;
    bool is_free = std::holds_alternative<ir::Kernel>(step);
    for_each_operand(step, [&](const expr::Tensor& tensor) {
      is_free = is_free && tensor->is_data();
      if (is_free) most = std::max(most, tensor->data().nbytes());
    });
    return is_free ? most : 0;
  };
  const std::int64_t largest = bytes_read(*std::ranges::max_element(steps, {}, bytes_read));
  if (largest > 0)
    std::ranges::stable_partition(steps, [&](const ir::Step& step) { return bytes_read(step) == largest; });
}

/// Has each launch give back the file's pages that it read, so that a weight is never held twice for long.
runtime::Plan releasing_as_it_goes(runtime::Plan plan) {
  std::vector<runtime::Step> steps = std::exchange(plan.steps, {});
  const auto buffers_of = [&](std::size_t i) {
    const auto* launch = i < steps.size() ? std::get_if<runtime::Launch>(&steps[i]) : nullptr;
    return launch != nullptr ? launch->buffers : std::vector<int>();
  };
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::vector<int> read = buffers_of(i);
    for (const int needed_next : buffers_of(i + 1)) std::erase(read, needed_next);
    plan.steps.push_back(std::move(steps[i]));
    if (!read.empty()) plan.steps.emplace_back(runtime::HostCall{kernels::release_pages, read});
  }
  return plan;
}

}  // namespace

Folder::Folder(ir::Module& code, const Settings& settings)
    : code_(code),
      settings_(settings),
      folded_{.blocks = std::vector<ir::Block>(ir::main_block + 1), .results = code.results},
      values_(code.tables) {
  std::vector<ir::Step> constants = std::exchange(code.blocks[ir::constant_block].steps, {});
  std::vector<ir::Step>& steps =
      (is_enabled("folding", settings.disable) ? folded_ : code).blocks[ir::main_block].steps;
  steps.insert(steps.begin(), std::move_iterator(constants.begin()), std::move_iterator(constants.end()));
  if (settings.weights == nullptr) return;

  ir::TensorSet stored;
  operands_of(code, stored);
  rearrangements_ = find_rearrangements(folded_, stored);
  if (is_enabled("sharing", settings.disable)) gather_from_packed(rearrangements_, code);
  identify_folded();
}

Folder::WeightId Folder::id_of(const Tensor& data) const {
  if (settings_.weights == nullptr) return 0;
  const auto found = settings_.weights->ids.find(identity_of(data));
  if (found != settings_.weights->ids.end()) return found->second;
  return XXH3_64bits_withSeed(data.raw_data(), data.nbytes(), static_cast<std::uint64_t>(data.dtype()));
}

Folder::WeightId Folder::id_of(const expr::Tensor& tensor) {
  if (tensor->is_view()) return id_of(tensor->memory_of());
  const auto [entry, is_new] = ids_.emplace(tensor.get(), 0);
  if (is_new && tensor->is_data()) entry->second = id_of(tensor->data());
  return entry->second;
}

Tensor Folder::known_form(WeightId id) const {
  if (id == 0) return {};
  const auto found = settings_.weights->forms.find(id);
  return found != settings_.weights->forms.end() ? found->second : Tensor();
}

Tensor Folder::own(const Tensor& data, WeightId id) const {
  const Tensor known = known_form(id);
  // Constants that see the same memory have one id, whatever their shapes and dtypes.
  const bool is_alike = known.defined() && known.dtype() == data.dtype() && !impl_of(known).formatted &&
                        !impl_of(data).formatted;
  if (is_alike) return std::ranges::equal(known.shape(), data.shape()) ? known : known.reshape(data.shape());
  return settings_.defers_packing ? data : detached(data);
}

// A kernel's signature is its whole definition, so with the ids of what it reads it decides the result.
void Folder::identify_folded() {
  for (const ir::Kernel* kernel : folded_.kernels()) {
    const ir::Signature signature = ir::signature_of(*kernel);
    std::vector<WeightId> sources;
    for (const expr::Tensor& tensor :
         signature.tensors | std::views::take(signature.tensors.size() - kernel->output_count()))
      sources.push_back(id_of(tensor));
    if (std::ranges::count(sources, 0) > 0) continue;
    sources.push_back(XXH3_64bits(signature.key.data(), signature.key.size()));
    for (std::uint64_t position = 0; const ir::Stage& output : kernel->outputs()) {
      ids_[folded_.stored_by(output).get()] =
          XXH3_64bits_withSeed(sources.data(), sources.size() * sizeof(WeightId), position++);
    }
  }
}

void Folder::drop_known(ir::TensorSet wanted) {
  std::vector<ir::Step>& steps = folded_.blocks[ir::main_block].steps;
  std::vector<ir::Step> all = std::exchange(steps, {});
  for (ir::Step& step : std::views::reverse(all)) {
    bool is_needed = false;
    for (const expr::Tensor& output : outputs_of(folded_, step)) {
      if (!wanted.contains(output.get())) continue;
      const Tensor known = known_form(id_of(output));
      if (known.defined()) values_[output.get()] = known;
      is_needed = is_needed || !known.defined();
    }
    if (!is_needed) continue;
    for_each_operand(step, [&](const expr::Tensor& tensor) { wanted.insert(tensor.get()); });
    steps.push_back(std::move(step));
  }
  std::ranges::reverse(steps);
}

ConstantValues Folder::choose_outputs(const ir::TensorSet& needed) {
  for (const ir::Step& step : folded_.blocks[ir::main_block].steps) {
    for (const expr::Tensor& output : outputs_of(folded_, step)) {
      if (!needed.contains(output.get()) || values_.contains(output.get())) continue;
      folded_.function.outputs.push_back({output->name, output});
      made_.push_back(output);
    }
  }
  if (made_.empty()) return {};
  folded_.blocks[ir::main_block].outputs = made_;
  put_largest_first(folded_.blocks[ir::main_block].steps);

  ConstantValues sources;
  ir::TensorSet read;
  for (const expr::Tensor& tensor : operands_of(folded_, read)) {
    const auto known = values_.find(tensor.get());
    sources[tensor.get()] = known != values_.end() ? known->second.to(Device()) : tensor->data();
  }
  return sources;
}

Preparation Folder::prepare(const Target& target) {
  ir::TensorSet needed;
  expr::Tensors copied = operands_of(code_, needed);
  std::erase_if(copied, [](const expr::Tensor& tensor) { return !tensor->is_data(); });
  drop_known(needed);
  const ConstantValues sources = choose_outputs(needed);

  std::int64_t bytes = 0;
  for (const auto& [tensor, source] : sources) bytes += source.defined() ? source.nbytes() : 0;
  check_limits(folded_, static_cast<double>(bytes));
  for (const expr::Tensor& tensor : copied)
    bytes += known_form(id_of(tensor)).defined() ? 0 : tensor->data().nbytes();
  Target here = settings_.defers_packing || host_runs(target.name) ? target : host_target();
  here.device.reset();
  const auto finish = [this, sources, copied, bytes](const KernelSet& code, bool is_early) {
    if (!made_.empty()) packing_.plan = releasing_as_it_goes(assemble(folded_, code, sources));
    if (bytes >= least_bytes_to_release_llvm) {
      has_llvm_pages_ = is_early;
      if (!is_early) codegen::release_memory();
    }
    fold(copied);
  };
  // Larger weights wait for LLVM to finish, so that the two are never in memory together.
  constexpr std::int64_t most_early_bytes = 32 << 20;
  const std::chrono::duration<double> duration(static_cast<double>(bytes) / bytes_packed_in_a_second);
  return {folded_, here, bytes <= most_early_bytes ? std::optional(duration) : std::nullopt, finish};
}

void Folder::fold(const expr::Tensors& copied) {
  for (const expr::Tensor& tensor : copied) values_[tensor.get()] = own(tensor->data(), id_of(tensor));
  if (settings_.defers_packing) {
    for (const expr::Tensor& tensor : made_) {
      std::vector<std::int64_t> shape;
      for (const Dim& size : tensor.shape()) shape.push_back(size.value());
      values_[tensor.get()] = empty(shape, tensor.dtype());
    }
  } else if (!made_.empty()) {
    timed("weights", [&] {
      std::vector<Tensor> results = packing_.run(settings_.threads);
      for (std::size_t i = 0; i < made_.size(); ++i) values_[made_[i].get()] = std::move(results[i]);
    });
  }
}

runtime::WeightPacking Folder::finish(runtime::Plan& plan) {
  if (has_llvm_pages_) codegen::release_memory();
  for (runtime::Plan::Input& input : plan.inputs) {
    if (input.default_value.defined())
      input.default_value = own(input.default_value, id_of(input.default_value));
  }
  std::unordered_map<const TensorImpl*, int> outputs, positions;
  for (int i = 0; i < std::ssize(made_); ++i) outputs[&impl_of(values_.at(made_[i].get()))] = i;
  for (const Tensor& constant : plan.constants)
    packing_.outputs.push_back(outputs.emplace(&impl_of(constant), -1).first->second);
  if (settings_.weights == nullptr) return std::move(packing_);

  std::unordered_map<const TensorImpl*, WeightId> ids;
  for (const auto& [tensor, value] : values_) ids[&impl_of(value)] = ids_[tensor];
  for (const Tensor& constant : plan.constants) {
    positions.emplace(&impl_of(constant), packing_.ids.size());
    packing_.ids.push_back(ids.at(&impl_of(constant)));
  }
  for (const Tensor& source : packing_.plan.constants) {
    const auto weight = settings_.weights->ids.find(identity_of(source));
    packing_.source_ids.push_back(weight != settings_.weights->ids.end() ? weight->second : 0);
  }
  for (Rearrangement& packed : rearrangements_) {
    packed.part.weight = id_of(packed.weight);
    packed.part.constant = positions.at(&impl_of(values_.at(packed.read->tensor.get())));
    packing_.parts.push_back(std::move(packed.part));
  }
  return std::move(packing_);
}

}  // namespace tensorkiln::compiler
