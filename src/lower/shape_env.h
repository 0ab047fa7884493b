// The shape environment: the symbolic sizes of a function that is being built, its guards, and the facts that
// follow from them.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "expr/function.h"

namespace tensorkiln::graph {

struct Specialisation;

/// Like PyTorch's ShapeEnv. A requirement that can be proved costs nothing, and one that can be disproved is
/// an Error now. Any other becomes a guard, which each run checks and later proofs may use. `what` is the
/// message for a failure, such as "inner dimensions differ".
class ShapeEnv {
 public:
  /// Adds guards and symbols to `function`, whose inputs must be there already.
  explicit ShapeEnv(expr::Function& function);
  /// A nested environment, for the body of a branch or a loop. It inherits the facts that `outer` has now,
  /// and its own requirements hold only inside it.
  ShapeEnv(expr::Function& body, ShapeEnv& outer);

  /// Turns `what` into a guard's full message, with the node or input that it concerns.
  using Describe = std::function<Message(std::string_view what)>;

  /// A scope in which new guards get their messages from `describe`.
  class Place {
   public:
    Place(ShapeEnv& shape_env, Describe describe)
        : shape_env_(shape_env), outer_(std::exchange(shape_env.describe_, std::move(describe))) {}
    ~Place() { shape_env_.describe_ = std::move(outer_); }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;

   private:
    ShapeEnv& shape_env_;
    Describe outer_;
  };
  /// Set for expressions that will be inlined into another function, so that new symbols clash with none of
  /// its own.
  bool makes_unique_symbols = false;

  void require(const Dim& condition, std::string_view what);
  /// The same for a guard whose message is complete.
  void require(Guard guard);
  void require_le(const Dim& a, const Dim& b, std::string_view what);
  /// Speculates that `condition` holds, to rule out a valid case that is rare and costly to support. Returns
  /// false if the caller must handle that case after all, as in the general variant that is compiled for a
  /// run which breaks the assumption.
  [[nodiscard]] bool assume(const Dim& condition, std::string_view what);
  /// Returns the simpler of the two, which replaces the other from then on.
  Dim require_equal(const Dim& a, const Dim& b, std::string_view what);
  /// The size that two axes broadcast to. Each is required to be that, or 1.
  Dim broadcast(const Dim& a, const Dim& b, std::string_view what);

  // False means "not proved", and not "disproved".
  bool known_le(const Dim& a, const Dim& b) const;
  bool known_equal(const Dim& a, const Dim& b) const { return a == b || simplify(a) == simplify(b); }
  /// The same value, in the simplest form that the requirements so far allow.
  Dim simplify(const Dim& x) const;

  /// A scalar, truncated to an integer, as a formula of sizes. Empty if it depends on tensor data. It must
  /// use no index variable.
  std::optional<Dim> try_value(const expr::PrimExpr& number);
  /// The same, but a scalar that depends on data becomes a symbol that is read at run time (an unbacked
  /// symbol, in PyTorch's terms).
  Dim value(const expr::PrimExpr& number);
  /// A symbol that takes the number's value at run time, even where a formula would do.
  Dim read(const expr::PrimExpr& number);
  /// `size`, or if its formula is long, a new symbol that each run binds to it. That keeps kernels and later
  /// formulas from growing with the depth of the model. `size` must not be negative.
  Dim abbreviate(const Dim& size);
  /// A new size for an operation to bind.
  Dim new_size();
  /// Declares in the function the symbols that are bound by the operation which produces `output`.
  void add_symbols_of(const expr::Tensor& output);

  /// Compile-time values for scalars that decide the function's structure, such as axes. Those that are not
  /// constants join the specialisation key (specialisation.h); with no `Specialisation`, that is an Error.
  /// `what` names them, as in "axes".
  std::vector<std::int64_t> specialise(const expr::Exprs& numbers, std::string_view what);
  std::int64_t specialise(const Dim& size, std::string_view what);

  /// The state that a function's environment shares with those of its bodies.
  struct Shared;
  Shared& shared() const { return *shared_; }

  /// Whether `x` has a symbol that is read at run time.
  bool depends_on_data(const Dim& x) const;

 private:
  using DimSet = std::unordered_set<Dim, DimHash>;
  using DimMap = std::unordered_map<Dim, Dim, DimHash>;

  Dim new_symbol(AtomKind kind, std::string_view stem);
  Dim unused_symbol(AtomKind kind, std::string_view stem) const;
  bool is_made_here(const expr::PrimExpr& number) const;
  const Dim* find_equal(const Dim& x) const;
  Dim representative(Dim x) const;
  Dim simplify_atom(const AtomPtr& atom) const;
  std::size_t equalities() const { return outer_equalities_ + equals_.size(); }
  bool never_one(const Dim& x) const;
  bool is_one_only_with(const Dim& x, const Dim& other) const;
  bool has_absorbed(const Dim& whole, const Dim& part) const;

  Describe describe_;
  expr::Function& function_;
  DimSet guarded_;
  std::vector<Dim> non_negative_;
  /// A union-find forest: from a size to an equal, simpler one, and the number of equalities that were known
  /// before it. A body sees only the first `outer_equalities_` of those in the enclosing environments.
  std::unordered_map<Dim, std::pair<Dim, std::size_t>, DimHash> equals_;
  std::size_t outer_equalities_ = 0;
  mutable DimMap simplified_;
  /// For the result of a broadcast, its direct operands.
  std::unordered_map<Dim, Shape, DimHash> broadcast_from_;
  DimMap abbreviations_;  ///< From a formula to its symbol.
  std::shared_ptr<Shared> shared_;
  ShapeEnv* outer_ = nullptr;
  std::uint64_t first_serial_ = 0;  ///< Tensors made inside this body have at least this serial.
  std::unordered_map<const expr::ExprNode*, std::pair<expr::PrimExpr, Dim>> read_symbols_;
};

/// The number of atoms in `x`. Counting stops just past `limit`.
int complexity(const Dim& x, int limit = 1000);

struct ShapeEnv::Shared {
  std::unordered_set<std::string> input_symbols;
  /// The symbols that are bound in the course of a run, each with the `now()` at which it was made.
  std::unordered_map<std::string, std::uint64_t> run_time_symbols;
  /// The symbols that abbreviate formulas of the inputs' sizes, and so are known when a run starts.
  std::unordered_set<std::string> derived_symbols;
  /// The value that an input takes if it is not fed.
  std::unordered_map<const expr::TensorNode*, Tensor> default_values;

  /// Null if the function cannot be compiled again for other values.
  Specialisation* specialisation = nullptr;
  /// Set when a body fails to lower because its structure depends on a value that it computes, or on the
  /// iteration.
  bool body_needs_value = false;
  /// How many bodies are being built, and how many were built since the outermost of them began.
  int open_bodies = 0, bodies_built = 0;

  /// The state of loop unswitching (loop.cpp). A condition is identified by its subject: its node and its
  /// `what`.
  struct Unswitching {
    const ShapeEnv* start;  ///< The environment of the loop's body.
    /// By subject, the value that each condition has in this copy of the body.
    std::map<std::string, bool> chosen{};
    std::unordered_set<std::string> seen{};
    bool may_unswitch = true;
    /// Set when lowering stops at a condition that has no value yet.
    std::optional<Dim> condition{};
    std::string subject{};
  };
  /// By the environment in which the iteration is being built.
  std::unordered_map<const ShapeEnv*, Unswitching*> unswitchings;

  /// The current time, on the clock of `TensorNode::serial`.
  static std::uint64_t now() { return expr::make_tensor({})->serial; }
  bool has_symbol_since(const Dim& x, std::uint64_t time) const;
};

}  // namespace tensorkiln::graph
