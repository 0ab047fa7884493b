#include "compiler/block_writer.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/registry.h"

namespace tensorkiln::compiler {

using MemorySpace = runtime::Buffer::MemorySpace;

BlockWriter::BlockWriter(const Assembly& assembly, const expr::Function& function, int block,
                         std::vector<Destination> destinations)
    : assembly_(assembly),
      buffers_(assembly.buffers),
      block_(assembly.code.outline.blocks[block]),
      guards_(function.guards) {
  for (std::size_t i = 0; i < destinations.size(); ++i)
    destinations_.emplace(block_.outputs[i].get(), std::move(destinations[i]));
  for (const expr::SymbolSource& source : function.symbols) {
    unbound_.insert(as_atom(source.symbol)->name);
    if (const auto formula = source.formula()) abbreviations_.emplace_back(source.symbol, *formula);
  }
}

runtime::Block BlockWriter::write() && {
  now_bound({});
  for (const Guard& guard : guards_) check_or_defer(guard);
  for (const passes::Outline::Step& step : block_.steps) {
    buffers_.next_step();
    std::visit([this](const auto& action) { add(action); }, step);
  }
  TK_ASSERT(deferred_.empty());
  return std::move(steps_);
}

void BlockWriter::add(const passes::Outline::Compute&) {
  fail(ErrorKind::internal, "the outline is not arranged");
}

void BlockWriter::add(const passes::Outline::Launch& step) {
  const passes::Unit& unit = assembly_.code.units[step.unit];
  const Call& call = assembly_.kernels.calls[step.unit];
  const expr::Tensor& tensor = assembly_.code.stored_by(unit);
  runtime::Launch launch = call.launch;
  for (const expr::Tensor& operand : std::span(call.tensors).first(call.tensors.size() - 1))
    launch.buffers.push_back(buffers_.use(operand));

  // Work that no iteration changes is done in the first. Doing it ahead of the loop would not be safe: the
  // body may never run, and its guards may be what makes the reads valid.
  if (counter_ && !destinations_.contains(tensor.get()) && is_invariant(launch)) {
    Destination kept = own_segment(tensor);
    buffers_.assign(tensor, kept.buffer);
    buffers_.assign(unit.tensor(), kept.buffer);
    launch.buffers.push_back(kept.buffer);
    kept.preparation.emplace_back(std::move(launch));
    steps_.emplace_back(runtime::If{*counter_, {}, std::move(kept.preparation)});
    return;
  }
  launch.buffers.push_back(place(tensor));
  buffers_.assign(unit.tensor(), launch.buffers.back());
  steps_.emplace_back(std::move(launch));
}

bool BlockWriter::is_invariant(const runtime::Launch& launch) const {
  return std::ranges::none_of(launch.buffers,
                              [&](int buffer) { return varying_buffers_.contains(buffer); }) &&
         std::ranges::none_of(launch.dims, [&](const Dim& dim) { return varying_symbols_.contains(dim); });
}

void BlockWriter::add(const expr::SymbolSource& source) {
  steps_.emplace_back(runtime::Bind{source.symbol, buffers_.use(source.tensor), source.element});
  now_bound({&source.symbol, 1});
}

void BlockWriter::add(const passes::Outline::Append& step) {
  place(block_.outputs[step.output]);
  steps_.emplace_back(runtime::Append{step.input, step.output, step.axis, buffers_.use(step.tail),
                                      step.input_spare, step.output_spare});
}

void BlockWriter::add(const Perform& step) {
  std::visit([&](const auto& action) { add(step, action); }, step.operation->action);
  for (const expr::Tensor& output : step.outputs) varying_buffers_.insert(buffers_.use(output));
  now_bound(step.operation->symbols);
}

void BlockWriter::add(const Perform& step, const expr::HostCall& call) {
  runtime::HostCall result{.name = call.name,
                           .origin = step.operation->origin,
                           .attributes = call.attributes,
                           .kernel = call.kernel ? call.kernel : kernels::find(call.name)};
  for (auto& [name, attribute] : result.attributes) {
    if (const Tensor* tensor = attribute.get_if<Tensor>()) attribute = tensor->clone();
  }
  for (const expr::Tensor& operand : step.operands) result.inputs.push_back(buffers_.use(operand));
  for (const expr::Tensor& output : step.outputs) result.outputs.push_back(place(output));
  steps_.emplace_back(std::move(result));
}

int BlockWriter::place(const expr::Tensor& tensor) {
  int buffer = 0;
  if (const auto given = destinations_.find(tensor.get()); given != destinations_.end()) {
    append(given->second.preparation);
    buffer = given->second.buffer;
  } else {
    if (!segment_) {
      segment_ = buffers_.add_shared_segment();
      steps_.emplace_back(runtime::Allocate{MemorySpace::segment, *segment_});
    }
    buffer = buffers_.add_shared(*segment_, tensor);
  }
  buffers_.assign(tensor, buffer);
  varying_buffers_.insert(buffer);
  return buffer;
}

Destination BlockWriter::own_segment(const expr::Tensor& tensor) {
  const int segment = buffers_.add_segment(bytes_of(tensor));
  return {buffers_.add({MemorySpace::segment, segment, tensor.dtype(), tensor.shape()}),
          {runtime::Allocate{MemorySpace::segment, segment}}};
}

Destination BlockWriter::destination_for(const expr::Tensor& tensor) {
  const auto given = destinations_.find(tensor.get());
  Destination destination = given != destinations_.end() ? given->second : own_segment(tensor);
  buffers_.assign(tensor, destination.buffer);
  return destination;
}

const Atom* BlockWriter::unbound_in(const Dim& x) const {
  const Atom* found = nullptr;
  for_each_atom(x, [&](const AtomPtr& atom) { found = unbound_.contains(atom->name) ? atom.get() : found; });
  return found;
}

void BlockWriter::check_or_defer(const Guard& guard) {
  if (const Atom* symbol = unbound_in(guard.condition)) return deferred_[symbol->name].push_back(&guard);
  // The message may mention a symbol that comes later; it is then shown by name.
  runtime::Check check{guard};
  for (auto& part : check.guard.message) {
    const Dim* dim = std::get_if<Dim>(&part);
    if (dim != nullptr && unbound_in(*dim) != nullptr) part = dim->str();
  }
  steps_.emplace_back(std::move(check));
}

/// Sets the abbreviations that can now be worked out, and checks the guards that can now be checked.
void BlockWriter::now_bound(std::span<const Dim> symbols) {
  std::vector<const Guard*> guards;
  const auto note = [&](const Dim& symbol) {
    unbound_.erase(as_atom(symbol)->name);
    varying_symbols_.insert(symbol);
    segment_.reset();
    if (auto waiting = deferred_.extract(as_atom(symbol)->name))
      guards.insert(guards.end(), waiting.mapped().begin(), waiting.mapped().end());
  };
  std::ranges::for_each(symbols, note);
  for (; assigned_ < abbreviations_.size(); ++assigned_) {
    const auto& [symbol, formula] = abbreviations_[assigned_];
    if (unbound_in(formula) != nullptr) break;
    steps_.emplace_back(runtime::Assign{{symbol}, {formula}});
    note(symbol);
  }
  // They are in one array, so this is the function's order.
  std::ranges::sort(guards);
  for (const Guard* guard : guards) check_or_defer(*guard);
}

}  // namespace tensorkiln::compiler
