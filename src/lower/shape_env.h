// The symbolic sizes of a function being built: what is required of them, and what follows from that.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "expr/function.h"

namespace tensorkiln::graph {

/// A requirement that is proved costs nothing, one that is disproved is an Error now, and any other becomes
/// a guard, and a fact for later proofs. `what` says what is wrong when it fails: "inner dimensions differ".
class ShapeEnv {
 public:
  /// Adds guards and symbols to `function`, whose inputs must be there already.
  explicit ShapeEnv(expr::Function& function);
  /// For the body of a branch or a loop, which is about to be built. It knows what `outer` knows now, and
  /// what it requires holds only inside.
  ShapeEnv(expr::Function& body, ShapeEnv& outer);

  /// Adds to a guard's message the place where it arose.
  using Describe = std::function<Message(std::string_view what)>;

  /// While one lives, it describes the guards of these sizes.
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
  /// For expressions that will join others: `read` then gives symbols that equal no other function's.
  bool makes_unique_symbols = false;

  void require(const Dim& condition, std::string_view what);
  /// The same for a guard whose message is complete.
  void require(Guard guard);
  void require_le(const Dim& a, const Dim& b, std::string_view what);
  /// Rules out a case that is valid, but rare and costly to allow for. A run that meets it fails with an
  /// `unsupported` Error, and the program then lowers its graph again, with this giving false.
  [[nodiscard]] bool assume(const Dim& condition, std::string_view what);
  /// Gives the simpler of the two.
  Dim require_equal(const Dim& a, const Dim& b, std::string_view what);
  /// The size that two axes broadcast to. Each is required to be that, or 1.
  Dim broadcast(const Dim& a, const Dim& b, std::string_view what);

  // False means "not shown".
  bool known_le(const Dim& a, const Dim& b) const;
  bool known_equal(const Dim& a, const Dim& b) const { return a == b || simplify(a) == simplify(b); }
  /// The same value, in the simplest form that the requirements so far allow.
  Dim simplify(const Dim& x) const;

  /// A number, truncated to an integer, as a formula of sizes if it is one. It may depend on no index.
  std::optional<Dim> try_value(const expr::PrimExpr& number);
  /// The same, but any other number becomes a symbol that is read at run time.
  Dim value(const expr::PrimExpr& number);
  /// A symbol that takes the number's value at run time, even where a formula would do.
  Dim read(const expr::PrimExpr& number);
  /// `size`, or if its formula is long, a symbol that each run sets to it. Kernels take the symbol, so that
  /// neither they nor later formulas grow with all that went before. `size` must not be negative.
  Dim abbreviate(const Dim& size);
  /// A new size for an operation to bind.
  Dim new_size();
  /// Lists the symbols of the operation that gives `output`.
  void add_symbols_of(const expr::Tensor& output);

  /// The values of numbers that decide the function's structure, such as axes. If they are not constants, a
  /// program lowers its graph again for each set of values that its runs give them. Elsewhere that is an
  /// Error. `what` names them: "axes".
  std::vector<std::int64_t> specialise(const expr::Exprs& numbers, std::string_view what);
  std::int64_t specialise(const Dim& size, std::string_view what);

  /// What a function and all its bodies have in common.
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
  /// From a size to an equal, simpler one, and the number of equalities known before that. A body looks up
  /// the first `outer_equalities_` in the sizes around it.
  std::unordered_map<Dim, std::pair<Dim, std::size_t>, DimHash> equals_;
  std::size_t outer_equalities_ = 0;
  mutable DimMap simplified_;
  /// For the result of a broadcast, the sizes that went straight into it.
  std::unordered_map<Dim, Shape, DimHash> broadcast_from_;
  DimMap abbreviations_;  ///< From a formula to its symbol.
  std::shared_ptr<Shared> shared_;
  ShapeEnv* outer_ = nullptr;
  std::uint64_t first_serial_ = 0;  ///< Of the tensors made since this was.
  std::unordered_map<const expr::ExprNode*, std::pair<expr::PrimExpr, Dim>> read_symbols_;
};

/// The number of atoms in `x`, counted no further than just past `limit`.
int complexity(const Dim& x, int limit = 1000);

}  // namespace tensorkiln::graph
