#include "compiler/assemble.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "kernels/registry.h"

namespace tensorkiln::compiler {
namespace {

using ir::Perform;
using MemorySpace = runtime::Buffer::MemorySpace;

/// What all the blocks of a plan share.
struct Assembly {
  const ir::Module& code;
  const KernelSet& kernels;
  const runtime::Plan& plan;
  Buffers& buffers;
};

/// Where a block is to write an output. A body writes straight into its operation's outputs, and so perhaps
/// into the program's.
struct Destination {
  int buffer;
  runtime::Block preparation;  ///< Makes room for it, once its size is known.
};

/// Writes the steps of one block of a plan.
class BlockWriter {
 public:
  /// `destinations` has an entry for each of the function's outputs.
  BlockWriter(const Assembly& assembly, const expr::Function& function, int block,
              std::vector<Destination> destinations);

  runtime::Block write() &&;

 private:
  void add(const ir::Compute& step);
  void add(const ir::Kernel& kernel);
  void add(const expr::SymbolSource& source);
  void add(const ir::Update& step);
  void add(const Perform& step);
  void add(const Perform& step, const expr::HostCall& call);
  void add(const Perform& step, const expr::Branch& branch);
  void add(const Perform& step, const expr::Loop& loop);

  Destination add_stacked_output(const Perform& step, const expr::Loop& loop, std::size_t k,
                                 runtime::Block& after);
  /// Makes `buffer` the output of a loop, adding to `steps` a copy if that has to be elsewhere.
  void give(const expr::Tensor& output, int buffer, runtime::Block& steps);

  /// The buffer of a tensor that the next step writes.
  int place(const expr::Tensor& tensor);
  /// A place that no other tensor of this block shares.
  Destination destination_for(const expr::Tensor& tensor);
  Destination own_segment(const expr::Tensor& tensor);
  /// The end of an update's output, for its new rows. Making room for them performs the update.
  Destination end_of_output(const ir::Update& step);
  void append(const runtime::Block& steps) { steps_.insert(steps_.end(), steps.begin(), steps.end()); }
  const Atom* unbound_in(const Dim& x) const;
  void check_or_defer(const Guard& guard);
  void now_bound(std::span<const Dim> symbols);
  bool is_invariant(const runtime::Launch& launch) const;

  const Assembly& assembly_;
  Buffers& buffers_;
  const ir::Block& block_;
  std::unordered_map<const expr::TensorNode*, Destination> destinations_;
  runtime::Block steps_;
  /// The intermediates that are written between one binding of a symbol and the next share a segment.
  std::optional<int> segment_;
  std::span<const Guard> guards_;
  /// The guards that cannot be checked yet, each under one of the symbols that it waits for.
  std::unordered_map<std::string, std::vector<const Guard*>> deferred_;
  std::unordered_set<std::string> unbound_;
  /// Symbols and their formulas, in order, and how many of them have been set.
  Substitution abbreviations_;
  std::size_t assigned_ = 0;

  // In a loop's body: its counter, and what may differ from one iteration to the next.
  std::optional<Dim> counter_;
  std::unordered_set<Dim, DimHash> varying_symbols_;
  std::unordered_set<int> varying_buffers_;
};

BlockWriter::BlockWriter(const Assembly& assembly, const expr::Function& function, int block,
                         std::vector<Destination> destinations)
    : assembly_(assembly),
      buffers_(assembly.buffers),
      block_(assembly.code.blocks[block]),
      guards_(function.guards) {
  for (std::size_t i = 0; i < destinations.size(); ++i)
    destinations_.emplace(block_.outputs[i].get(), std::move(destinations[i]));
  for (const ir::Step& step : block_.steps) {
    if (const auto* update = std::get_if<ir::Update>(&step); update != nullptr && update->has_rows_in_output)
      destinations_.emplace(update->rows.get(), end_of_output(*update));
  }
  for (const expr::SymbolSource& source : function.symbols) {
    unbound_.insert(as_atom(source.symbol)->name);
    if (const auto formula = source.formula()) abbreviations_.emplace_back(source.symbol, *formula);
  }
}

runtime::Block BlockWriter::write() && {
  now_bound({});
  for (const Guard& guard : guards_) check_or_defer(guard);
  for (const ir::Step& step : block_.steps) {
    buffers_.next_step();
    std::visit([this](const auto& action) { add(action); }, step);
  }
  TK_ASSERT(deferred_.empty());
  return std::move(steps_);
}

void BlockWriter::add(const ir::Compute&) { fail(ErrorKind::internal, "some stages are in no kernel"); }

void BlockWriter::add(const ir::Kernel& kernel) {
  const Call& call = assembly_.kernels.calls.at(&kernel);
  runtime::Launch launch = call.launch;
  for (const expr::Tensor& operand : call.tensors) launch.buffers.push_back(buffers_.use(operand));

  // Work that no iteration changes is done in the first. Doing it ahead of the loop would not be safe: the
  // body may never run, and its guards may be what makes the reads valid.
  const bool is_done_once = counter_ && is_invariant(launch) &&
                            std::ranges::none_of(kernel.outputs(), [&](const ir::Stage& output) {
                              return destinations_.contains(assembly_.code.stored_by(output).get());
                            });
  runtime::Block once;
  for (const ir::Stage& output : kernel.outputs()) {
    const expr::Tensor& tensor = assembly_.code.stored_by(output);
    if (is_done_once) {
      const Destination kept = destination_for(tensor);
      once.insert(once.end(), kept.preparation.begin(), kept.preparation.end());
      launch.buffers.push_back(kept.buffer);
    } else {
      launch.buffers.push_back(place(tensor));
    }
    buffers_.assign(output.tensor, launch.buffers.back());
  }
  (is_done_once ? once : steps_).emplace_back(std::move(launch));
  if (is_done_once) steps_.emplace_back(runtime::If{*counter_, {}, std::move(once)});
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

runtime::Update update_of(const ir::Update& step, int rows, int starts) {
  return {step.input,
          step.output,
          step.axis,
          rows,
          starts,
          step.pads,
          step.input_spare_capacity,
          step.output_spare_capacity};
}

void BlockWriter::add(const ir::Update& step) {
  if (step.has_rows_in_output) return;
  place(step.target);
  steps_.emplace_back(
      update_of(step, buffers_.use(step.rows), step.starts.defined() ? buffers_.use(step.starts) : -1));
}

Destination BlockWriter::end_of_output(const ir::Update& step) {
  Destination end = destination_for(step.target);
  runtime::Buffer rows = assembly_.plan.buffers[end.buffer];
  rows.shape = step.rows.shape();
  rows.offset = (step.target.shape()[step.axis] - rows.shape[step.axis]) *
                product(std::span(rows.shape).subspan(step.axis + 1)) * itemsize(rows.dtype);
  end.buffer = buffers_.add(std::move(rows));
  end.preparation.emplace_back(update_of(step, end.buffer, -1));
  return end;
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

// Branches and loops

/// Adds to `step` the operation's symbols in `declared`, with the values that they have in `actual`.
void assign_sizes(const expr::Operation& operation, std::span<const Dim> declared,
                  std::span<const Dim> actual, runtime::Assign& step) {
  for (std::size_t axis = 0; axis < declared.size(); ++axis) {
    if (!operation.binds(declared[axis])) continue;
    step.symbols.push_back(declared[axis]);
    step.values.push_back(actual[axis]);
  }
}

void add_unless_empty(runtime::Assign step, runtime::Block& steps) {
  if (!step.symbols.empty()) steps.emplace_back(std::move(step));
}

void BlockWriter::add(const Perform& step, const expr::Branch& branch) {
  std::vector<Destination> outputs;
  for (const expr::Tensor& output : step.outputs) outputs.push_back(destination_for(output));
  const auto write_body = [&](const expr::Function& body, int block) {
    std::vector<Destination> destinations = outputs;
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      runtime::Assign sizes;
      assign_sizes(*step.operation, step.outputs[k].shape(), body.outputs[k].tensor.shape(), sizes);
      runtime::Block& preparation = destinations[k].preparation;
      if (!sizes.symbols.empty()) preparation.emplace(preparation.begin(), std::move(sizes));
    }
    return BlockWriter(assembly_, body, block, std::move(destinations)).write();
  };
  runtime::If result{branch.condition, write_body(branch.if_true, step.bodies[0]),
                     write_body(branch.if_false, step.bodies[1])};
  steps_.emplace_back(std::move(result));
}

/// A state has two segments. The body reads one and writes the other, and then they change places.
void BlockWriter::add(const Perform& step, const expr::Loop& loop) {
  const expr::Operation& operation = *step.operation;
  runtime::Assign first_sizes, next_sizes;
  Dim running = 1;
  if (loop.starts != 1 || loop.continues != 1) {
    running = signed_symbol(as_atom(loop.counter)->name + "?");
    first_sizes = {{running}, {loop.starts}};
    next_sizes = {{running}, {loop.continues}};
  }
  const std::size_t states = loop.body.inputs.size();
  for (std::size_t k = 0; k < states; ++k)
    assign_sizes(operation, step.outputs[k].shape(), step.operands[k].shape(), first_sizes);
  add_unless_empty(std::move(first_sizes), steps_);

  std::vector<Destination> destinations;
  std::unordered_set<int> state_buffers;
  runtime::Block swaps, after;
  for (std::size_t k = 0; k < states; ++k) {
    const expr::Tensor &state = loop.body.inputs[k].tensor, &next = loop.body.outputs[k].tensor;
    const Destination current = own_segment(state);
    append(current.preparation);
    steps_.emplace_back(runtime::Copy{buffers_.use(step.operands[k]), current.buffer});
    buffers_.assign(state, current.buffer);
    state_buffers.insert(current.buffer);

    destinations.push_back(own_segment(next));
    assign_sizes(operation, state.shape(), next.shape(), next_sizes);
    swaps.emplace_back(runtime::Swap{assembly_.plan.buffers[current.buffer].index,
                                     assembly_.plan.buffers[destinations.back().buffer].index});
    give(step.outputs[k], current.buffer, after);
  }
  for (std::size_t k = states; k < step.outputs.size(); ++k)
    destinations.push_back(add_stacked_output(step, loop, k, after));

  BlockWriter writer(assembly_, loop.body, step.bodies[0], std::move(destinations));
  writer.counter_ = loop.counter;
  writer.varying_symbols_.insert(loop.counter);
  writer.varying_symbols_.insert(operation.symbols.begin(), operation.symbols.end());
  writer.varying_buffers_ = std::move(state_buffers);
  runtime::Block body = std::move(writer).write();
  add_unless_empty(std::move(next_sizes), body);
  body.insert(body.end(), swaps.begin(), swaps.end());
  steps_.emplace_back(runtime::Loop{loop.counter, loop.limit, running, std::move(body)});
  append(after);
}

/// Where the body writes one slice. If the whole size is not known beforehand, the stack grows as it goes.
Destination BlockWriter::add_stacked_output(const Perform& step, const expr::Loop& loop, std::size_t k,
                                            runtime::Block& after) {
  const expr::Operation& operation = *step.operation;
  const expr::Tensor &stack = step.outputs[k], &slice = loop.body.outputs[k].tensor;
  const auto slice_shape = std::span(stack.shape()).subspan(1);
  const Dim slice_bytes = product(slice_shape) * itemsize(stack.dtype());
  const auto slice_of = [&](int whole) {
    runtime::Buffer part = assembly_.plan.buffers[whole];
    part.shape.assign(slice_shape.begin(), slice_shape.end());
    part.offset = part.offset + loop.counter * slice_bytes;
    return buffers_.add(std::move(part));
  };
  runtime::Assign sizes;
  assign_sizes(operation, slice_shape, slice.shape(), sizes);
  if (sizes.symbols.empty() && !operation.binds(loop.counter)) {
    const Destination whole = destination_for(stack);
    append(whole.preparation);
    return {slice_of(whole.buffer), {}};
  }

  const runtime::Allocate grow{MemorySpace::segment, buffers_.add_segment((loop.counter + 1) * slice_bytes),
                               true};
  const int whole = buffers_.add({MemorySpace::segment, grow.index, stack.dtype(), stack.shape()});
  Destination destination{slice_of(whole), {}};
  for (std::size_t i = 0; i < sizes.symbols.size(); ++i) {
    const Dim &before = sizes.symbols[i], &now = sizes.values[i];
    destination.preparation.emplace_back(
        runtime::Check{{max(is_equal(loop.counter, 0), is_equal(before, now)),
                        {fmt::format("the scan output '{}' must keep its shape, but a size goes from ",
                                     loop.body.outputs[k].name),
                         before, " to ", now, fmt::format(" (node '{}')", operation.origin)}}});
  }
  add_unless_empty({sizes.symbols, Shape(sizes.symbols.size(), 0)}, steps_);
  add_unless_empty(std::move(sizes), destination.preparation);
  destination.preparation.emplace_back(grow);
  after.emplace_back(grow);
  give(stack, whole, after);
  return destination;
}

void BlockWriter::give(const expr::Tensor& output, int buffer, runtime::Block& steps) {
  if (!destinations_.contains(output.get())) return buffers_.assign(output, buffer);
  const Destination destination = destination_for(output);
  steps.insert(steps.end(), destination.preparation.begin(), destination.preparation.end());
  steps.emplace_back(runtime::Copy{buffer, destination.buffer});
}

TensorDesc describe(const expr::Tensor& tensor, std::string name) {
  return {.shape = tensor.shape(), .dtype = tensor.dtype(), .name = std::move(name)};
}

}  // namespace

runtime::Plan assemble(const ir::Module& code, const KernelSet& kernels, const ConstantValues& constants) {
  const expr::Function& function = code.function;
  runtime::Plan plan{.code = kernels.code, .device_code = kernels.device_code};
  Buffers buffers(plan, constants);
  for (const auto& [tensor, default_value] : function.inputs) {
    const int port = static_cast<int>(plan.inputs.size());
    buffers.assign(tensor, buffers.add({MemorySpace::input, port, tensor.dtype(), tensor.shape()}));
    plan.inputs.push_back({describe(tensor, tensor->name), default_value});
  }
  std::vector<Destination> outputs;
  for (const auto& [name, tensor] : function.outputs) {
    const int port = static_cast<int>(plan.outputs.size());
    outputs.push_back({buffers.add({MemorySpace::output, port, tensor.dtype(), tensor.shape()}),
                       {runtime::Allocate{MemorySpace::output, port}}});
    plan.outputs.push_back(describe(tensor, name));
  }
  const Assembly assembly{code, kernels, plan, buffers};
  plan.steps = BlockWriter(assembly, function, ir::main_block, std::move(outputs)).write();
  buffers.finish();
  return plan;
}

}  // namespace tensorkiln::compiler
