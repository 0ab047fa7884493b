// A stage: one tensor, its definition, and the form in which it is to be computed.
#pragma once

#include <string>

#include "ir/attention.h"
#include "ir/contraction.h"

namespace tensorkiln::ir {

/// The block of everything that depends on no input.
inline constexpr int constant_block = 0;
/// The block of the function itself. Those of branches' and loops' bodies follow.
inline constexpr int main_block = 1;

/// Any formula. It gets the pointwise template or, if it has a reduction, the reduction template.
struct Generic {
  std::string declined{};  ///< If it looks like a contraction, why it is not computed as one.
};

/// A small block of results that share their arithmetic, as those of a Winograd transform do.
struct Unrolled {
  Axes axes;  ///< One or two short axes, whose values the body tells apart with `select`.
};

/// The Hadamard transform of an operand along the last axis.
struct Butterflies {
  PrimExpr operand;
};

/// Chooses a stage's schedule template. The body alone defines the values.
using Form = std::variant<Generic, Contraction, Unrolled, Butterflies, Attention>;

/// A formula over some axes, with its form.
struct Definition {
  Axes axes;  ///< A variable for each.
  PrimExpr body;
  Form form{};

  const Contraction* contraction() const { return std::get_if<Contraction>(&form); }
  const Butterflies* butterflies() const { return std::get_if<Butterflies>(&form); }
  const Attention* attention() const { return std::get_if<Attention>(&form); }
  std::span<const Dim> unrolled_axes() const;
  /// Makes it that contraction, unless the builders have simplified the body into something else.
  void set_form(Contraction product);
  /// Puts another contraction in the place of its own, in the body too.
  void replace_contraction(Contraction product);
  /// Rewrites the body, and the parts of it that the form names.
  void rewrite(Rewrite rule);
  /// Puts another variable in the place of an axis, whose value is then `value`.
  void replace_axis(Dim axis, const Dim& replacement, const Dim& value);

  /// The body, with any `Estimate` taken as it is. For butterflies, one of them. For attention, a plain sum
  /// that has the same reads and range.
  PrimExpr usual_body() const;
  /// How many times that body's work is done. An unrolled block costs about one pass along each of its axes.
  Dim evaluations() const;
};

/// How a packing stage cuts an operand's columns into panels: see `Packing`. It stays with the stage, so a
/// weight can be unpacked whatever becomes of the contraction.
struct Panels {
  std::size_t axis;         ///< The one that counts panels.
  Shape columns;            ///< The extents of the operand's column axes.
  std::size_t column_axis;  ///< The one that counts within a panel.
};

struct Stage : Definition {
  /// Passes change the definition and keep the tensor, so the tensor's own formula means nothing here. It may
  /// be larger than the axes, by a padding that nothing writes or reads.
  expr::Tensor tensor;
  std::vector<std::string> origins{};  ///< The graph nodes that it computes.
  /// If it is an output, a symbol's source or an operation's operand: its position in `Module::results`.
  /// Passes may split or drop its axes, but keep the order of its elements.
  int result = -1;
  int block = main_block;    ///< Where it runs, unless it is foldable.
  std::string why_stored{};  ///< Why it was not fused into what reads it.
  /// Whether it exists to rearrange an operand, so that fusing it back would undo a pass.
  bool is_packing = false;
  std::optional<Panels> panels{};
  /// Whether it is so small a part of the work on its operand's rows that it never prevents their fusion.
  bool fits_any_rows = false;
  /// Whether only its own kernel reads it, and so holds just a tile of it.
  bool is_in_scratch = false;

  /// Whether it can be computed once, when the program is compiled.
  bool is_foldable() const { return tensor->is_constant && result < 0; }
};

/// A generic stage that defines a new tensor, named `name`, on behalf of `owner`.
Stage derive_stage(const Stage& owner, std::string name, Axes axes, PrimExpr body, int result = -1);

/// Whether a part of a stage may be computed on its own, without the `omitted` axes of that stage. If one of
/// them is empty, the part was never going to be computed, and nothing but its own indices says that its
/// reads exist.
bool can_stand_alone(const PrimExpr& part, std::span<const Dim> omitted);

/// In an unrolled stage: a fast way to a value, with the tests of whether it was accurate enough. If one
/// fails, a block of vectors is computed again from `exact`.
struct Estimate {
  PrimExpr value;
  PrimExpr exact;        ///< A reduction.
  PrimExpr suits_point;  ///< Must hold at each point of the block, in some lane.
  PrimExpr suits_block;  ///< Must hold at some point, in some lane.
  /// Unless this holds throughout the block,
  PrimExpr is_ordinary;
  /// this too must hold at each point, in some lane.
  PrimExpr suits_point_strictly;
  /// In each lane of each point, this must hold,
  PrimExpr is_clear;
  /// or else this. Its one reduction is a sum of terms that are not negative, and is cut short once it holds.
  PrimExpr has_support;

  /// As it stands in a body: the estimate where the tests pass, and elsewhere the exact value.
  PrimExpr formula() const;
  /// The one in an unrolled stage's body, if there is one.
  static std::optional<Estimate> find(const PrimExpr& body);
  /// Such a body, with one part of its estimate in the place of the whole.
  static PrimExpr taking(const PrimExpr& body, PrimExpr Estimate::* part);
};

}  // namespace tensorkiln::ir
