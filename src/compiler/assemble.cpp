#include "compiler/assemble.h"

#include <algorithm>
#include <unordered_set>

#include "core/error.h"
#include "passes/memory_plan.h"

namespace tensorkiln::compiler {
namespace {

using Home = runtime::Buffer::Home;

class Assembler {
 public:
  Assembler(const expr::Function& function, const ConstantValues& constants)
      : function_(function), constants_(constants), unchecked_(function.guards) {
    for (const expr::Input& input : function.inputs) {
      const expr::Tensor& tensor = input.tensor;
      add_buffer(tensor, Home::input, plan_.inputs.size());
      plan_.inputs.push_back(
          {describe(tensor, tensor->name), input.fallback.defined() ? input.fallback.clone() : Tensor()});
    }
    for (const expr::Output& output : function.outputs)
      plan_.outputs.push_back(describe(output.tensor, output.name));
    for (const expr::SymbolSource& source : function.symbols) unbound_.insert(as_atom(source.symbol)->name);
    check_ready_guards();
  }

  void add(const passes::Unit& unit, const Call& call) {
    runtime::Launch launch = call.launch;
    for (const expr::Tensor& operand : std::span(call.tensors).first(call.tensors.size() - 1))
      launch.buffers.push_back(use(operand));
    const int symbol = unit.result - static_cast<int>(function_.outputs.size());
    if (unit.result >= 0 && symbol < 0) {
      plan_.steps.emplace_back(runtime::Allocate{Home::output, unit.result});
      launch.buffers.push_back(add_buffer(unit.tensor(), Home::output, unit.result));
    } else {
      launch.buffers.push_back(add_intermediate(unit.tensor()));
    }
    const int written = launch.buffers.back();
    plan_.steps.emplace_back(std::move(launch));
    if (symbol < 0) return;

    const expr::SymbolSource& source = function_.symbols[symbol];
    plan_.steps.emplace_back(runtime::Bind{source.symbol, written, source.element});
    unbound_.erase(as_atom(source.symbol)->name);
    check_ready_guards();
    segment_is_open_ = false;
  }

  runtime::Plan finish(runtime::CodeImage code) {
    TK_ASSERT(unchecked_.empty());
    for (const Segment& segment : segments_) {
      const passes::Arena arena = passes::plan_arena(segment.lifetimes, runtime::buffer_alignment);
      plan_.segments.push_back(arena.bytes);
      for (std::size_t i = 0; i < segment.buffers.size(); ++i)
        plan_.buffers[segment.buffers[i]].offset = arena.offsets[i];
    }
    plan_.code = std::move(code);
    return std::move(plan_);
  }

 private:
  /// The intermediates that are written between one binding of a symbol and the next.
  struct Segment {
    std::vector<int> buffers;
    std::vector<passes::Lifetime> lifetimes;
  };

  static TensorDesc describe(const expr::Tensor& tensor, std::string name) {
    return {.shape = tensor.shape(), .dtype = tensor.dtype(), .name = std::move(name)};
  }

  int add_buffer(const expr::Tensor& tensor, Home home, std::size_t index) {
    plan_.buffers.push_back({home, static_cast<int>(index), tensor.dtype(), tensor.shape()});
    return buffer_of_[tensor.get()] = static_cast<int>(plan_.buffers.size()) - 1;
  }

  int add_intermediate(const expr::Tensor& tensor) {
    if (!std::exchange(segment_is_open_, true)) {
      plan_.steps.emplace_back(runtime::Allocate{Home::segment, static_cast<int>(segments_.size())});
      segments_.emplace_back();
    }
    Segment& segment = segments_.back();
    segment.buffers.push_back(add_buffer(tensor, Home::segment, segments_.size() - 1));
    segment.lifetimes.push_back(
        {product(tensor.shape()) * itemsize(tensor.dtype()), plan_.steps.size(), plan_.steps.size()});
    return segment.buffers.back();
  }

  /// The buffer of a tensor that the next launch reads.
  int use(const expr::Tensor& tensor) {
    if (tensor->memory_of.defined()) return use(tensor->memory_of);
    const auto found = buffer_of_.find(tensor.get());
    if (found == buffer_of_.end()) {
      plan_.constants.push_back(constants_.at(tensor.get()));
      return add_buffer(tensor, Home::constant, plan_.constants.size() - 1);
    }
    if (const runtime::Buffer& buffer = plan_.buffers[found->second]; buffer.home == Home::segment) {
      Segment& segment = segments_[buffer.index];
      segment.lifetimes[std::ranges::lower_bound(segment.buffers, found->second) - segment.buffers.begin()]
          .last = plan_.steps.size();
    }
    return found->second;
  }

  void check_ready_guards() {
    std::erase_if(unchecked_, [&](const Guard& guard) {
      bool ready = true;
      const auto look_at = [&](const AtomPtr& atom) { ready = ready && !unbound_.contains(atom->name); };
      for_each_atom(guard.condition, look_at);
      if (!ready) return false;
      // The message may mention a symbol that comes later; it is then shown by name.
      runtime::Check check{guard};
      for (auto& part : check.guard.message) {
        ready = true;
        if (const Dim* dim = std::get_if<Dim>(&part)) for_each_atom(*dim, look_at);
        if (!ready) part = std::get<Dim>(part).str();
      }
      plan_.steps.emplace_back(std::move(check));
      return true;
    });
  }

  const expr::Function& function_;
  const ConstantValues& constants_;
  runtime::Plan plan_;
  std::unordered_map<const expr::TensorNode*, int> buffer_of_;
  std::vector<Segment> segments_;
  bool segment_is_open_ = false;
  std::vector<Guard> unchecked_;
  std::unordered_set<std::string> unbound_;
};

}  // namespace

runtime::Plan assemble(const expr::Function& function, std::span<const passes::Unit> units,
                       const KernelSet& kernels, const ConstantValues& constants) {
  Assembler assembler(function, constants);
  for (std::size_t i = 0; i < units.size(); ++i) assembler.add(units[i], kernels.calls[i]);
  return assembler.finish(kernels.code);
}

}  // namespace tensorkiln::compiler
