// The passes. compiler/pipeline.cpp gives their order and their names.
//
// Each rewrites a module for a target. It sees formulas, never an operator's name, and may change rounding
// and nothing else, but for `quantise_activations`, which does what a model allows.
#pragma once

#include "ir/module.h"
#include "target/target.h"

namespace tensorkiln::passes {

using namespace ir;

// Legalisation

/// Where an output is an input with new rows along one axis, as a key-value cache is, leaves a stage for
/// those rows and an `Update`. Other stages then read both tensors with spare capacity on that axis, which
/// each run measures from the caller's strides.
void find_updates(Module& module, const Target& target);
/// The part of a tensor's shape that may be read: all of it, but for any spare capacity.
const Shape& filled_shape(const expr::Tensor& tensor);

/// Leaves no complex expression. Each complex tensor becomes two stages, one for each part, so that a complex
/// matrix product is four real ones. Inputs, constants and results keep their parts interleaved.
void split_complex(Module& module, const Target& target);

// Passes on formulas

/// Gives each reduction that is part of a larger expression a stage of its own, over just the variables that
/// it uses, so that `x[i, j] / sum(x[i, k])` sums each row once. One under a guard stays where it is.
void isolate_reductions(Module& module, const Target& target);

/// Where weights give leave, in their `ActivationRanges`, rounds the other operand of their products to 8
/// bits. That makes the quantise-dequantise pair that a quantised file would have. If the weights are the
/// Hadamard transform of their codes, the transform moves to the activations.
void quantise_activations(Module& module, const Target& target);

/// Rewrites each sum of products of quantised operands as an exact int32 sum of products of their bytes. The
/// scales move out of the sum, or out of each group of terms that shares them, and the zero points become
/// corrections by the sums of rows and columns. Padding becomes the zero point.
void extract_integer_products(Module& module, const Target& target);

/// Bounds inference: where all the readers of a stage take the same slice of an axis, shrinks the stage to
/// that slice, and so on backwards. If a classifier looks at one token, most of the last layer is computed
/// for that token alone.
void narrow_stages(Module& module, const Target& target);

/// Inlines every view (a reshape, transpose, slice or broadcast) into its readers, and any other stage into
/// its one reader if no element is then computed twice. A stage ends up with at most one reduction, so a
/// matrix product takes its bias, activation and residual as its epilogue. Each stage that is left says why.
void fuse(Module& module, const Target& target);

/// Where only the last of a loop's stacked slices is read, and a state holds the same, stacks nothing.
void drop_stacks(Module& module, const Target& target);

/// Where readers take separate columns of one product with weights, as of a fused QKV projection, makes each
/// part a product of its own. Each then takes its reader as its epilogue, and `fuse_siblings` joins them
/// again.
void split_fused_projections(Module& module, const Target& target);

/// In the epilogue of an integer product, gathers the scales and offsets before each rounding to bytes into
/// one product and one sum, and computes in advance what is constant for a column.
void simplify_requantising(Module& module, const Target& target);

/// Makes one stage of scores, their softmax and its product with values, if nothing else needs the scores.
/// The maximum and the two sums become one online softmax, and masks that are formulas are inlined.
void fuse_attention(Module& module, const Target& target);

/// Splits the axes that a reshape divides, and drops those of extent 1. That shows the real structure of
/// attention's heads or a grouped convolution.
void split_reshaped_axes(Module& module, const Target& target);

/// Sets each stage's form. From here on, a pass that changes a body calls `Stage::rewrite`.
void recognise_forms(Module& module, const Target& target);

// Passes on forms

/// Where one query leaves too few heads to share among threads, cuts the keys into parts of a fixed length. A
/// second stage combines their sums in order.
void split_keys(Module& module, const Target& target);

/// Chooses the order in which each stage's axes are stored. A contraction puts its columns innermost, which
/// for a convolution is channels-last. Every other stage follows its largest operand, so a layout carries
/// through a network. Inputs, constants and results keep their order; a result that a reduction would rather
/// write in another gets a transposing copy.
void choose_layouts(Module& module, const Target& target);

/// Gives each contraction of bytes the target's best dot instruction that keeps its sums exact. It splits an
/// axis of K into words, and copies `a` if those are not whole in memory, or must be widened.
void choose_dots(Module& module, const Target& target);
/// Whether a formula gives a whole word of `b` from words of what it reads, so that those can stay as they
/// are.
bool unpacks_in_words(const PrimExpr& b, const Dim& term);

/// Adds stages that rearrange operands into the order that the templates read them in:
/// - each contraction's `b` into panels, which its `Packing` records;
/// - its `a`, if that is not already contiguous along K, and of the product's dtype;
/// - any other constant that is strided along the axis that its reader's vectors will lie along.
///
/// Packing a weight is a stage with constant inputs, so folding does it once.
void pack_operands(Module& module, const Target& target);
/// What a read of a packing stage's tensor stands for, with the column put together again from its panel.
PrimExpr unpack(const Stage& packing, const PrimExpr& read);

/// Inlines pointwise stages into the packing stages that alone read them.
void fuse_into_packing(Module& module, const Target& target);
/// Where a packing stage only rearranges the rows of a product, as that of attention's V does, has the
/// product store its results there.
void store_products_packed(Module& module, const Target& target);
/// Inlines just these views, which a pass has made.
void fuse_views(Module& module, const TensorSet& views);

/// Split-K: where a reduction has too few outputs for the threads, or walks down long columns, cuts the terms
/// into parts. A new stage reduces each part, and the old one folds those totals in order, so no result
/// depends on which thread finishes first.
void split_reductions(Module& module, const Target& target);

/// Where it saves enough, replaces a float32 contraction that slides three constant taps along one or two
/// axes with three stages. They transform tiles of the input, multiply those by transformed weights, and
/// transform back.
///
/// The transforms mix a tile's elements, so rounding errors are in proportion to the largest of them. A
/// fourth stage measures each tile, and results that are too small beside that are computed again from the
/// definition. A large value, a NaN or an infinity then reaches only the results that depend on it.
void use_winograd(Module& module, const Target& target);

/// Common subexpression elimination: keeps one of each set of stages that have the same definition, such as
/// the panels of a weight that is used twice.
void share_equal_stages(Module& module, const Target& target);

// Passes that make kernels

/// Tile-level fusion: makes one kernel of stages that work on the same rows and are needed by no other, so
/// that their intermediates stay in cache. Softmax and layer norm are such kernels. Every other
/// stage becomes a kernel of its own.
void fuse_rows(Module& module, const Target& target);
/// Makes a kernel of each stage that is not in one yet.
void make_kernels(Module& module, const Target& target);

// Passes on kernels

/// Horizontal fusion: makes one kernel of nearby contractions that multiply one operand by different weights,
/// as Q, K and V do. If one only feeds the next one's epilogue, as in a gated layer, it is never stored.
void fuse_siblings(Module& module, const Target& target);
/// The products with weights, in the sets that might be fused so. Each set needs one width of panel.
std::vector<std::vector<const Stage*>> find_siblings(std::span<const Stage> stages);

/// Packing an operand at run time costs several times a product with one row, which attention has when a
/// model decodes token by token. Where the number of rows, or else of columns, is a symbol, this gives the
/// product's kernel a shortcut for when it is 1, which reads the operand in place, and the packing a shortcut
/// that does nothing.
void add_single_row_shortcuts(Module& module, const Target& target);

/// If some weights have decayed into subnormals, marks the float32 products that may flush them to zero:
/// those whose errors, of about 1e-38, nothing later in the program can magnify. That takes the program's
/// inputs to be of moderate size, which each run checks. docs/accuracy.md states the policy.
void mark_flushing(Module& module, const Target& target);

/// Where many kernels are alike but for floating-point literals, as layers with scales of their own are, has
/// each read those from a small table, so that they share their code. Literals in a reduction stay.
void tabulate_literals(Module& module, const Target& target);

/// Has the kernel that computes rows to append store them in the `Update`'s output, with its strides.
void append_directly(Module& module, const Target& target);

}  // namespace tensorkiln::passes
