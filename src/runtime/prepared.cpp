#include "runtime/prepared.h"

#include <algorithm>
#include <unordered_set>

#include "base/dtype.h"
#include "base/error.h"
#include "symbolic/symbolic.h"
#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::runtime::prepared {
namespace {

void require(bool condition, std::string_view fault) {
  if (!condition) fail(ErrorKind::internal, "malformed plan: {}", fault);
}

std::size_t checked_index(int index, std::size_t count, std::string_view what) {
  if (index < 0 || static_cast<std::size_t>(index) >= count) {
    fail(ErrorKind::internal, "malformed plan: it refers to {} {}, of {}", what, index, count);
  }
  return static_cast<std::size_t>(index);
}

Dim bytes_of(const Buffer& buffer) { return product(buffer.shape) * itemsize(buffer.dtype); }

class Preparer {
 public:
  Preparer(const Plan& plan, const LoadedCode& code, Prepared& result)
      : plan_(plan), code_(code), result_(result), bytecode_(result.bytecode) {}

  void run() {
    result_.bases.resize(plan_.inputs.size() + plan_.outputs.size());
    for (const Tensor& constant : plan_.constants) {
      require(constant.defined() && constant.is_contiguous(), "a constant is missing or not contiguous");
      require(constant.device() == plan_.device, "a constant is on another device");
      impl_of(constant).storage->wait_to_read();
      result_.bases.push_back(impl_of(constant).data);
    }
    result_.bases.resize(result_.bases.size() + plan_.segments.size());
    result_.is_used.resize(result_.bases.size());
    for (const Plan::Input& input : plan_.inputs) result_.inputs.push_back(input_axes(input.desc));
    result_.update_ports.resize(plan_.inputs.size() + plan_.outputs.size());
    for_each_update(plan_.steps, [&](const runtime::Update& update, bool is_in_branch) {
      add_update_ports(update, !is_in_branch && update.starts < 0);
    });
    reserve_arguments(0, 2 * result_.update_ports.size());
    result_.steps = block(plan_.steps);
  }

 private:
  std::vector<Axis> input_axes(const TensorDesc& desc) {
    std::vector<Axis> axes;
    for (const Dim& size : desc.shape) {
      if (size.is_constant() || bytecode_.is_bound(size)) {
        axes.push_back({bytecode_.slot_of(size), Axis::Role::exact});
      } else {
        axes.push_back({bytecode_.bind(size), Axis::Role::binds});
      }
    }
    return axes;
  }

  void add_update_ports(const runtime::Update& step, bool always_appends) {
    const std::size_t input = base(Buffer::MemorySpace::input, step.input),
                      output = base(Buffer::MemorySpace::output, step.output);
    const TensorDesc &prefix = plan_.inputs[input].desc, &whole = plan_.outputs[step.output];
    checked_index(step.axis, prefix.shape.size(), "axis");
    require(prefix.dtype == whole.dtype && prefix.shape.size() == whole.shape.size(),
            "an update mixes types");
    result_.is_used[input] = true;
    result_.update_ports[input] = {step.axis, bytecode_.bind(step.input_spare_capacity), input,
                                   always_appends};
    result_.update_ports[output] = {step.axis, bytecode_.bind(step.output_spare_capacity), input,
                                    always_appends};
    spare_capacities_[input] = step.input_spare_capacity;
    spare_capacities_[output] = step.output_spare_capacity;
  }

  /// The bytes from a buffer's first element to its last, with the gaps that spare capacity leaves.
  Dim bytes_spanned(const Buffer& b) const {
    const std::size_t port = base(b.space, b.index);
    Dim bytes = bytes_of(b);
    if (!spare_capacities_.contains(port)) return bytes;
    const std::span shape(b.shape);
    const auto axis = static_cast<std::size_t>(result_.update_ports[port].value().axis);
    const Dim gap = spare_capacities_.at(port) * product(shape.subspan(axis + 1)) * itemsize(b.dtype);
    return bytes + min(bytes, 1) * (product(shape.first(axis)) - 1) * gap;
  }

  Block block(const runtime::Block& steps) {
    Block result;
    Block* const outer = std::exchange(block_, &result);
    for (const runtime::Step& step : steps) {
      std::visit([&](const auto& action) { add(action); }, static_cast<const runtime::Step::variant&>(step));
    }
    block_ = outer;
    return result;
  }

  /// A block that may run any number of times.
  Block nested(const runtime::Block& steps) {
    forget();
    ++depth_;
    Block result = block(steps);
    --depth_;
    forget();
    return result;
  }

  void forget() {
    bytecode_.forget();
    checked_sizes_.clear();
  }

  template <typename Action>
  void emit(Action action) {
    block_->push_back({bytecode_.take(), std::move(action)});
  }

  std::uint32_t base(Buffer::MemorySpace space, int index) const {
    const std::size_t counts[] = {plan_.inputs.size(), plan_.outputs.size(), plan_.constants.size(),
                                  plan_.segments.size()};
    const std::string_view names[] = {"input", "output", "constant", "segment"};
    const auto kind = static_cast<std::size_t>(space);
    std::size_t position = checked_index(index, counts[kind], names[kind]);
    for (std::size_t i = 0; i < kind; ++i) position += counts[i];
    return static_cast<std::uint32_t>(position);
  }

  const Buffer& buffer(int index) const {
    return plan_.buffers[checked_index(index, plan_.buffers.size(), "buffer")];
  }

  Address address(const Buffer& b, std::int64_t extra = 0) {
    const std::uint32_t position = base(b.space, b.index);
    result_.is_used[position] = true;
    return {position, bytecode_.slot_of(b.offset + extra)};
  }

  std::vector<Slot> slots(const std::vector<Dim>& dims) {
    std::vector<Slot> result;
    result.reserve(dims.size());
    for (const Dim& dim : dims) result.push_back(bytecode_.slot_of(dim));
    return result;
  }

  void check_sizes(std::span<const Dim> sizes, const std::string& owner) {
    for (const Dim& size : sizes) {
      if (range_of(size).low < 0 && checked_sizes_.insert(size).second) {
        emit(CheckSize{size, bytecode_.slot_of(size), owner});
      }
    }
  }

  void check_buffers(const std::vector<int>& buffers, const std::string& origin) {
    const std::string owner = origin.empty() ? "a tensor" : "a tensor of node '" + origin + "'";
    for (const int index : buffers) check_sizes(buffer(index).shape, owner);
  }

  void reserve_arguments(std::size_t buffers, std::size_t integers) {
    result_.max_buffers = std::max(result_.max_buffers, buffers);
    result_.max_integers = std::max(result_.max_integers, integers);
  }

  void add(const runtime::Allocate& step) {
    const std::uint32_t position = base(step.space, step.index);
    const auto index = static_cast<std::size_t>(step.index);
    if (step.space == Buffer::MemorySpace::segment) {
      check_sizes({&plan_.segments[index], 1}, "the intermediate tensors");
      emit(AllocateSegment{index, position, bytecode_.slot_of(plan_.segments[index]), step.keeps});
      return;
    }
    require(step.space == Buffer::MemorySpace::output, "it allocates an input or a constant");
    const TensorDesc& desc = plan_.outputs[index];
    check_sizes(desc.shape, "output '" + desc.name + "'");
    AllocateOutput result{index, {}};
    for (const Dim& size : desc.shape) {
      result.axes.push_back(
          {bytecode_.slot_of(size), is_from_data(size) ? Axis::Role::capacity : Axis::Role::exact});
    }
    reserve_arguments(0, desc.shape.size());
    emit(std::move(result));
  }

  void add(const runtime::Check& step) {
    Check result{&step.guard, bytecode_.slot_of(step.guard.condition), {}, {}};
    const ShapeBytecode::Range condition = bytecode_.take();
    // The message's values are computed only on failure, so later steps must not reuse them.
    BytecodeWriter message = bytecode_.optional_part();
    for (const auto& part : step.guard.message) {
      if (const Dim* hole = std::get_if<Dim>(&part)) result.holes.push_back(message.slot_of(*hole));
    }
    result.message = bytecode_.take();
    block_->push_back({condition, std::move(result)});
  }

  void add(const runtime::Launch& step) {
    check_buffers(step.buffers, step.origins.empty() ? "" : step.origins.back());
    const bool is_on_cpu = plan_.device.is_cpu();
    const std::size_t entry = checked_index(
        step.kernel, is_on_cpu ? plan_.code.entries.size() : plan_.device_code.entries.size(), "kernel");
    Launch result{.source = &step,
                  .kernel = is_on_cpu ? code_.kernel(entry) : nullptr,
                  .dims = slots(step.dims),
                  .chunks = bytecode_.slot_of(step.chunks),
                  .scratch_bytes = bytecode_.slot_of(step.scratch_bytes),
                  .cost = bytecode_.slot_of(step.cost)};
    for (const int index : step.buffers) result.buffers.push_back(address(buffer(index)));
    reserve_arguments(step.buffers.size(), step.dims.size());
    const ShapeBytecode::Range values = bytecode_.take();
    BytecodeWriter work = bytecode_.optional_part();
    result.flops = work.slot_of(step.flops);
    result.integer_ops = work.slot_of(step.integer_ops);
    result.bytes = work.slot_of(step.bytes);
    if (!is_on_cpu) {
      for (const int index : step.buffers)
        result.buffer_bytes.push_back(work.slot_of(bytes_spanned(buffer(index))));
      result.first_check = static_cast<std::int32_t>(result_.checks.size());
      for (const std::string& check : step.checks) result_.checks.push_back(&check);
      result.takes_scratch = step.scratch_bytes != Dim(0);
    }
    result.work = bytecode_.take();
    block_->push_back({values, std::move(result)});
  }

  void add(const runtime::HostCall& step) {
    std::vector<int> operands = step.inputs;
    operands.insert(operands.end(), step.outputs.begin(), step.outputs.end());
    check_buffers(operands, step.origin);
    HostCall result{&step, step.kernel ? step.kernel : kernels::find(step.name), {}};
    std::size_t axes = 0;
    for (const int index : operands) {
      const Buffer& operand = buffer(index);
      result.operands.push_back({address(operand), operand.dtype, slots(operand.shape)});
      axes += operand.shape.size();
    }
    reserve_arguments(operands.size(), axes);
    emit(std::move(result));
  }

  void add(const runtime::Bind& step) {
    const Buffer& source = buffer(step.buffer);
    require(is_integer(source.dtype) || source.dtype == DType::bool_, "it binds a symbol to a non-integer");
    require(provably_le(0, step.element) && provably_lt(step.element, product(source.shape)),
            "it binds a symbol to an element outside its buffer");
    const Address element = address(source, step.element * itemsize(source.dtype));
    emit(Bind{&step, element, source.dtype, bind(step.symbol)});
  }

  Slot bind(const Dim& symbol, bool is_exact = false) {
    if (bytecode_.is_bound(symbol)) checked_sizes_.clear();
    const Slot slot = bytecode_.bind(symbol);
    if (!is_exact) read_symbols_.insert(as_atom(symbol)->name);
    return slot;
  }

  bool is_from_data(const Dim& x) const {
    return any_atom(x, [&](const Atom& atom) { return atom.is_leaf() && read_symbols_.contains(atom.name); });
  }

  void add(const runtime::Copy& step) {
    check_buffers({step.from, step.to}, "");
    const Buffer &from = buffer(step.from), &to = buffer(step.to);
    emit(Copy{address(from), address(to), bytecode_.slot_of(min(bytes_of(from), bytes_of(to)))});
  }

  void add(const runtime::Assign& step) {
    require(step.symbols.size() == step.values.size(), "it assigns more or fewer values than symbols");
    Assign result{slots(step.values), {}};
    // A symbol is not data-dependent if it is a formula of the inputs' sizes, assigned outside any branch or
    // loop.
    const bool is_exact =
        depth_ == 0 && std::ranges::none_of(step.values, [&](const Dim& x) { return is_from_data(x); });
    for (const Dim& symbol : step.symbols) result.symbols.push_back(bind(symbol, is_exact));
    reserve_arguments(0, step.values.size());
    emit(std::move(result));
  }

  void add(const runtime::Swap& step) {
    emit(Swap{static_cast<std::size_t>(step.first), static_cast<std::size_t>(step.second),
              base(Buffer::MemorySpace::segment, step.first),
              base(Buffer::MemorySpace::segment, step.second)});
  }

  void add(const runtime::Update& step) {
    require(result_.update_ports[base(Buffer::MemorySpace::output, step.output)].has_value(),
            "an update is in a loop");
    auto* allocation = block_->empty() ? nullptr : std::get_if<AllocateOutput>(&block_->back().action);
    require(allocation != nullptr && std::cmp_equal(allocation->index, step.output),
            "an update does not follow its output");
    allocation->is_updated = true;
    const Buffer &rows = buffer(step.rows), &starts = step.starts < 0 ? rows : buffer(step.starts);
    emit(Update{
        &step, rows.space == Buffer::MemorySpace::output ? std::nullopt : std::optional(address(rows)),
        address(starts), bytecode_.slot_of(rows.shape[checked_index(step.axis, rows.shape.size(), "axis")]),
        bytecode_.slot_of(step.starts < 0 ? 1 : product(starts.shape))});
  }

  void add(const runtime::If& step) {
    const Slot condition = bytecode_.slot_of(step.condition);
    const ShapeBytecode::Range values = bytecode_.take();
    If result{condition, nested(step.if_true), nested(step.if_false)};
    block_->push_back({values, std::move(result)});
  }

  void add(const runtime::Loop& step) {
    forget();
    Loop result{bind(step.counter), bytecode_.slot_of(step.limit), bytecode_.slot_of(step.condition),
                bytecode_.take(), nested(step.body)};
    emit(std::move(result));
  }

  const Plan& plan_;
  const LoadedCode& code_;
  Prepared& result_;
  BytecodeWriter bytecode_;
  Block* block_ = nullptr;
  int depth_ = 0;                                 ///< Of nested branches and loops.
  std::unordered_set<std::string> read_symbols_;  ///< The data-dependent symbols.
  std::unordered_set<Dim, DimHash> checked_sizes_;
  std::unordered_map<std::size_t, Dim> spare_capacities_;  ///< By port.
};

}  // namespace

Prepared prepare(const Plan& plan, const LoadedCode& code) {
  Prepared result;
  Preparer(plan, code, result).run();
  return result;
}

}  // namespace tensorkiln::runtime::prepared
