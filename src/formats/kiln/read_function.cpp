#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "expr/compute.h"
#include "expr/operation.h"
#include "expr/reduce.h"
#include "expr/traverse.h"
#include "formats/kiln/functions.h"

namespace tensorkiln::kiln {
namespace {

Dim read_symbol(std::string_view message) {
  Dim symbol = read_dim(message);
  require(as_atom(symbol) != nullptr && as_atom(symbol)->is_leaf(), "a formula stands where a name should");
  return symbol;
}

Dim read_variable(std::string_view message) {
  std::string_view name;
  Dim extent;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) name = fields.bytes();
    if (fields.tag() == 2) extent = read_dim(fields.bytes());
  }
  return expr::reduce_axis(extent, name);
}

Guard read_guard(std::string_view message) {
  Guard guard;
  for (Fields fields(message); fields.next();) {
    if (fields.tag() == 1) guard.condition = read_dim(fields.bytes());
    if (fields.tag() == 3) {
      const std::uint64_t kind = fields.integer();
      guard.kind = guard_errors[kind < guard_errors.size() ? kind : 0];
    }
    if (fields.tag() != 2) continue;
    for (Fields piece(fields.bytes()); piece.next();) {
      if (piece.tag() == 1) guard.message.emplace_back(std::string(piece.bytes()));
      if (piece.tag() == 2) guard.message.emplace_back(read_dim(piece.bytes()));
    }
  }
  return guard;
}

/// The bodies must agree with the operation in everything but sizes.
void check_bodies(const expr::Operation& operation) {
  require(!operation.outputs.empty(), "an operation has no outputs");
  const bool is_loop = std::holds_alternative<expr::Loop>(operation.action);
  for (const expr::Function* body : operation.bodies()) {
    const std::size_t states = body->inputs.size();
    require(body->outputs.size() == operation.outputs.size() &&
                states <= (is_loop ? std::min(operation.operands.size(), operation.outputs.size()) : 0),
            "a loop or a branch has the wrong number of values");
    for (std::size_t k = 0; k < operation.outputs.size(); ++k) {
      const auto fits = [&](const expr::Tensor& tensor) {
        const std::size_t stacked = is_loop && k >= states ? 1 : 0;
        return tensor.dtype() == operation.outputs[k].dtype &&
               tensor.shape().size() + stacked == operation.outputs[k].shape.size();
      };
      require(fits(body->outputs[k].tensor) &&
                  (k >= states || (fits(body->inputs[k].tensor) && fits(operation.operands[k]))),
              "a loop or a branch changes the type of a value");
    }
  }
}

class FunctionReader {
 public:
  explicit FunctionReader(ConstantReader& constants) : constants_(constants) {}

  expr::Function read(std::string_view message) {
    std::string_view body;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) variables_.push_back(read_variable(fields.bytes()));
      if (fields.tag() == 3) body = fields.bytes();
    }
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 2) read_step(fields.bytes());
    }
    expr::Function function = read_body(body);
    complete(function, {});
    return function;
  }

 private:
  void read_step(std::string_view message) {
    std::string name, origin;
    std::string_view content;
    std::uint32_t kind = 0;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) name = fields.bytes();
      if (fields.tag() == 2) origin = fields.bytes();
      if (fields.tag() < 3 || fields.tag() > 6) continue;
      kind = fields.tag();
      content = fields.bytes();
    }
    const expr::OriginScope scope(origin);
    switch (kind) {
      case 3: {
        const TensorDesc desc = read_desc(content);
        return tensors_.push_back(expr::placeholder(desc.shape, desc.dtype, name));
      }
      case 4: return tensors_.push_back(expr::constant(constants_.read(content).second, name));
      case 5: {
        std::vector<Guard> guards;
        tensors_.push_back(read_compute(content, name, variables_, tensors_, guards));
        guards_[tensors_.back().get()] = std::move(guards);
        return;
      }
      case 6: return add_operation(content);
      default: fail(ErrorKind::unsupported, "'{}' is a kind of tensor that this release does not know", name);
    }
  }

  void add_operation(std::string_view message) {
    expr::Operation operation;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: append_entries(fields, tensors_, "tensor", operation.operands); break;
        case 2: {
          TensorDesc desc = read_desc(fields.bytes());
          operation.outputs.push_back({desc.dtype, std::move(desc.shape)});
          break;
        }
        case 3: operation.symbols.push_back(read_symbol(fields.bytes())); break;
        case 4: operation.action = read_host_call(fields.bytes()); break;
        case 5: operation.action = read_branch(fields.bytes()); break;
        case 6: operation.action = read_loop(fields.bytes()); break;
        default: break;
      }
    }
    check_bodies(operation);
    int nesting = 0;
    if (auto* loop = std::get_if<expr::Loop>(&operation.action)) {
      nesting = 1 + complete(loop->body, operation.operands);
    } else if (auto* branch = std::get_if<expr::Branch>(&operation.action)) {
      nesting = 1 + std::max(complete(branch->if_true, operation.operands),
                             complete(branch->if_false, operation.operands));
    }
    if (nesting > deepest_nesting) {
      fail(ErrorKind::value, "loops and branches are nested more than {} deep", deepest_nesting);
    }
    for (const expr::Tensor& output : expr::make_operation(std::move(operation))) {
      tensors_.push_back(output);
      nesting_[output.get()] = nesting;
    }
  }

  /// Gives a body the guards that its tensors need, other than those that it takes from `outside`. Returns
  /// how deep loops and branches are nested in it.
  int complete(expr::Function& body, const expr::Tensors& outside) {
    std::unordered_set<const expr::TensorNode*> given;
    for (const expr::Tensor& tensor : outside) given.insert(tensor.get());
    const auto is_given = [&](const expr::Tensor& tensor) { return given.contains(tensor.get()); };
    std::unordered_set<Dim, DimHash> required;
    for (const Guard& guard : body.guards) required.insert(guard.condition);
    int nesting = 0;
    for (const expr::Tensor& tensor : expr::order_with_stand_ins(expr::roots_of(body), is_given)) {
      if (is_given(tensor)) continue;
      nesting = std::max(nesting, nesting_[tensor.get()]);
      for (const Guard& guard : guards_[tensor.get()]) {
        if (required.insert(guard.condition).second) body.guards.push_back(guard);
      }
    }
    return nesting;
  }

  expr::HostCall read_host_call(std::string_view message) {
    const auto refuse = [](std::string_view) -> Graph {
      fail(ErrorKind::value, "a kernel is given a graph");
    };
    expr::HostCall call;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) call.name = fields.bytes();
      if (fields.tag() == 2) read_attribute(fields.bytes(), constants_, refuse, call.attributes);
      if (fields.tag() == 3) call.is_random = fields.integer() != 0;
    }
    return call;
  }

  expr::Branch read_branch(std::string_view message) {
    expr::Branch branch;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) branch.condition = read_dim(fields.bytes());
      if (fields.tag() == 2) branch.if_true = read_body(fields.bytes());
      if (fields.tag() == 3) branch.if_false = read_body(fields.bytes());
    }
    return branch;
  }

  expr::Loop read_loop(std::string_view message) {
    expr::Loop loop;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: loop.counter = read_symbol(fields.bytes()); break;
        case 2: loop.limit = read_dim(fields.bytes()); break;
        case 3: loop.starts = read_dim(fields.bytes()); break;
        case 4: loop.continues = read_dim(fields.bytes()); break;
        case 5: loop.body = read_body(fields.bytes()); break;
        default: break;
      }
    }
    require(!loop.counter.is_constant(), "a loop has no counter");
    return loop;
  }

  expr::Function read_body(std::string_view message) {
    expr::Function function;
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: function.inputs.push_back(read_input(fields.bytes())); break;
        case 2: function.outputs.push_back(read_output(fields.bytes())); break;
        case 3: function.symbols.push_back(read_source(fields.bytes())); break;
        case 4: function.guards.push_back(read_guard(fields.bytes())); break;
        default: break;
      }
    }
    return function;
  }

  /// The tensor that the first field of a port or a source refers to.
  const expr::Tensor& tensor_of(std::string_view message) const {
    std::int64_t number = 0;
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 1) number = fields.integer();
    }
    return entry_of(tensors_, number, "tensor");
  }

  expr::Input read_input(std::string_view message) {
    expr::Input input{tensor_of(message)};
    require(input.tensor->is_placeholder(), "an input is not a placeholder");
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 2) input.default_value = constants_.read(fields.bytes()).second;
    }
    return input;
  }

  expr::Output read_output(std::string_view message) {
    expr::Output output{.tensor = tensor_of(message)};
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 2) output.name = fields.bytes();
    }
    return output;
  }

  expr::SymbolSource read_source(std::string_view message) {
    expr::SymbolSource source{.tensor = tensor_of(message)};
    for (Fields fields(message); fields.next();) {
      if (fields.tag() == 2) source.symbol = read_symbol(fields.bytes());
      if (fields.tag() == 3) source.element = fields.integer();
      if (fields.tag() == 4) source.is_operations = fields.integer() != 0;
    }
    const expr::Tensor& tensor = source.tensor;
    const Dim count = product(tensor.shape());
    const bool is_element = (is_integer(tensor.dtype()) || tensor.dtype() == DType::bool_) &&
                            count.is_constant() && source.element >= 0 && source.element < count.value();
    require(!source.symbol.is_constant() &&
                (source.is_operations ? tensor->operation() && tensor->operation()->binds(source.symbol)
                                      : is_element),
            "a size is read from something that does not give one");
    return source;
  }

  ConstantReader& constants_;
  Shape variables_;
  expr::Tensors tensors_;
  std::unordered_map<const expr::TensorNode*, std::vector<Guard>> guards_;
  /// For the output of an operation, how many loops and branches lie one within another in it.
  std::unordered_map<const expr::TensorNode*, int> nesting_;
};

}  // namespace

expr::Function read_function(std::string_view message, ConstantReader& constants) {
  return FunctionReader(constants).read(message);
}

}  // namespace tensorkiln::kiln
