// The steps of branches and loops.
#include <fmt/core.h>

#include "compiler/block_writer.h"

namespace tensorkiln::compiler {
namespace {

using MemorySpace = runtime::Buffer::MemorySpace;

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

}  // namespace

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

}  // namespace tensorkiln::compiler
