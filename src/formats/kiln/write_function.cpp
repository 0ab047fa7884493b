#include <algorithm>
#include <unordered_map>

#include "base/post_order.h"
#include "expr/operation.h"
#include "expr/traverse.h"
#include "formats/kiln/functions.h"

namespace tensorkiln::kiln {
namespace {

using expr::Op;
using expr::PrimExpr;
using protozero::pbf_writer;

class FunctionWriter {
 public:
  explicit FunctionWriter(runtime::Section& weights) : weights_(weights) {}

  std::string write(const expr::Function& function) {
    const std::string body = write_body(function, 0);
    return make_message([&](pbf_writer& out) {
      // An extent has no variables, so writing one adds none.
      for (const AtomPtr& variable : leaves_.variables()) {
        out.add_message(1, make_message([&](pbf_writer& entry) {
                          entry.add_string(1, variable->name);
                          entry.add_message(2, dim(variable->a));
                        }));
      }
      for (const std::string& step : steps_) out.add_message(2, step);
      out.add_message(3, body);
    });
  }

 private:
  std::string dim(const Dim& x) { return write_dim(x, leaves_); }
  std::uint64_t number_of(const expr::Tensor& tensor) const {
    return tensor->operation() ? first_outputs_.at(tensor->operation()) + tensor->output().position
                               : numbers_.at(tensor.get());
  }

  /// Adds the steps that the function needs, and gives its `Body` message.
  std::string write_body(const expr::Function& function, int depth) {
    if (depth > deepest_nesting) {
      fail(ErrorKind::value, "loops and branches are nested more than {} deep", deepest_nesting);
    }
    expr::Tensors roots;
    for (const expr::Input& input : function.inputs) roots.push_back(input.tensor);
    for (const expr::Tensor& root : expr::roots_of(function)) roots.push_back(root);
    const auto is_written = [&](const expr::Tensor& tensor) {
      return numbers_.contains(tensor.get()) || first_outputs_.contains(tensor->operation());
    };
    for (const expr::Tensor& tensor : expr::order_with_stand_ins(roots, is_written)) {
      if (!is_written(tensor)) add_step(tensor, depth);
    }

    return make_message([&](pbf_writer& out) {
      for (const expr::Input& input : function.inputs) {
        out.add_message(1, make_message([&](pbf_writer& port) {
                          port.add_uint64(1, number_of(input.tensor));
                          if (input.default_value.defined())
                            port.add_message(2, write_constant(input.default_value, weights_));
                        }));
      }
      for (const expr::Output& output : function.outputs) {
        out.add_message(2, make_message([&](pbf_writer& port) {
                          port.add_uint64(1, number_of(output.tensor));
                          port.add_string(2, output.name);
                        }));
      }
      for (const expr::SymbolSource& source : function.symbols) out.add_message(3, write_source(source));
      for (const Guard& guard : function.guards) out.add_message(4, write_guard(guard));
    });
  }

  std::string write_source(const expr::SymbolSource& source) {
    return make_message([&](pbf_writer& out) {
      out.add_uint64(1, number_of(source.tensor));
      out.add_message(2, dim(source.symbol));
      out.add_int64(3, source.element);
      out.add_bool(4, source.is_operations);
    });
  }

  std::string write_guard(const Guard& guard) {
    return make_message([&](pbf_writer& out) {
      out.add_message(1, dim(guard.condition));
      for (const auto& part : guard.message) {
        out.add_message(2, make_message([&](pbf_writer& piece) {
                          const Dim* hole = std::get_if<Dim>(&part);
                          hole != nullptr ? piece.add_message(2, dim(*hole))
                                          : piece.add_string(1, std::get<std::string>(part));
                        }));
      }
      const auto* kind = std::ranges::find(guard_errors, guard.kind);
      if (kind != guard_errors.end()) out.add_int64(3, kind - guard_errors.begin());
    });
  }

  void add_step(const expr::Tensor& tensor, int depth) {
    steps_.push_back(make_message([&](pbf_writer& out) {
      const std::string& origin = tensor->origin;
      out.add_string(1, tensor->name);
      if (!origin.empty()) out.add_string(2, origin);
      if (tensor->operation()) return out.add_message(6, write_operation(*tensor->operation(), depth));
      if (tensor->is_computed()) return out.add_message(5, write_compute(tensor));
      if (tensor->is_data()) return out.add_message(4, write_constant(tensor->data(), weights_));
      out.add_message(3, write_type({tensor.dtype(), tensor.shape()}));
    }));
    if (tensor->operation()) {
      first_outputs_[tensor->operation()] = count_;
      count_ += tensor->operation()->outputs.size();
    } else {
      numbers_[tensor.get()] = count_++;
    }
  }

  std::string write_type(const expr::TensorType& type) {
    return make_message([&](pbf_writer& out) {
      out.add_string(2, std::string(dtype_name(type.dtype)));
      for (const Dim& size : type.shape) out.add_message(3, dim(size));
    });
  }

  std::string write_compute(const expr::Tensor& tensor) {
    return make_message([&](pbf_writer& out) {
      write_axes(out, 1, tensor->axes());
      add_formula(tensor->body(), out, 2);
      if (tensor->stand_in().defined()) add_formula(tensor->stand_in(), out, 3);
    });
  }

  void write_axes(pbf_writer& out, protozero::pbf_tag_type tag, std::span<const Dim> axes) {
    std::vector<std::uint64_t> numbers;
    for (const Dim& axis : axes) numbers.push_back(leaves_.number_of(terms(axis)[0].factors[0]));
    out.add_packed_uint64(tag, numbers.begin(), numbers.end());
  }

  void add_formula(const PrimExpr& formula, pbf_writer& compute, protozero::pbf_tag_type tag) {
    std::unordered_map<const expr::ExprNode*, std::uint64_t> positions;
    for (const PrimExpr& e : post_order<PrimExpr>(
             {&formula, 1}, [](const PrimExpr& node) { return node->args; },
             [](const PrimExpr&, const PrimExpr&) { TK_ASSERT(false); },
             [](const PrimExpr& node) { return node.get(); })) {
      std::vector<std::uint64_t> args;
      for (const PrimExpr& arg : e->args) args.push_back(positions.at(arg.get()));
      compute.add_message(tag, write_scalar(e, args));
      positions.emplace(e.get(), positions.size());
    }
  }

  std::string write_scalar(const PrimExpr& e, const std::vector<std::uint64_t>& args) {
    return make_message([&](pbf_writer& out) {
      out.add_string(1, std::string(expr::op_name(e.op())));
      out.add_string(2, std::string(dtype_name(e.dtype())));
      out.add_packed_uint64(3, args.begin(), args.end());
      if (const std::uint64_t value = e.op() == Op::read ? number_of(e->tensor) : e->bits; value != 0) {
        out.add_uint64(4, value);
      }
      if (e.op() == Op::index) out.add_message(5, dim(e->index));
      write_axes(out, 6, e->axes);
      if (!e->label.empty()) out.add_string(7, e->label);
    });
  }

  std::string write_operation(const expr::Operation& operation, int depth) {
    return make_message([&](pbf_writer& out) {
      std::vector<std::uint64_t> operands;
      for (const expr::Tensor& operand : operation.operands) operands.push_back(number_of(operand));
      out.add_packed_uint64(1, operands.begin(), operands.end());
      for (const expr::TensorType& output : operation.outputs) out.add_message(2, write_type(output));
      for (const Dim& symbol : operation.symbols) out.add_message(3, dim(symbol));
      std::visit([&](const auto& action) { write_action(out, action, depth + 1); }, operation.action);
    });
  }

  void write_action(pbf_writer& operation, const expr::HostCall& call, int) {
    const auto refuse = [&](const Graph&) -> std::string {
      fail(ErrorKind::unsupported, "cannot save a call of '{}', which has a graph as an attribute",
           call.name);
    };
    operation.add_message(4, make_message([&](pbf_writer& out) {
                            out.add_string(1, call.name);
                            for (const auto& [name, value] : call.attributes)
                              out.add_message(2, write_attribute(name, value, weights_, refuse));
                            out.add_bool(3, call.is_random);
                          }));
  }

  void write_action(pbf_writer& operation, const expr::Branch& branch, int depth) {
    operation.add_message(5, make_message([&](pbf_writer& out) {
                            out.add_message(1, dim(branch.condition));
                            out.add_message(2, write_body(branch.if_true, depth));
                            out.add_message(3, write_body(branch.if_false, depth));
                          }));
  }

  void write_action(pbf_writer& operation, const expr::Loop& loop, int depth) {
    operation.add_message(6, make_message([&](pbf_writer& out) {
                            out.add_message(1, dim(loop.counter));
                            out.add_message(2, dim(loop.limit));
                            out.add_message(3, dim(loop.starts));
                            out.add_message(4, dim(loop.continues));
                            out.add_message(5, write_body(loop.body, depth));
                          }));
  }

  runtime::Section& weights_;
  Leaves leaves_;
  std::vector<std::string> steps_;
  std::uint64_t count_ = 0;
  std::unordered_map<const expr::TensorNode*, std::uint64_t> numbers_;
  std::unordered_map<const expr::Operation*, std::uint64_t> first_outputs_;
};

}  // namespace

std::string write_function(const expr::Function& function, runtime::Section& weights) {
  return FunctionWriter(weights).write(function);
}

}  // namespace tensorkiln::kiln
