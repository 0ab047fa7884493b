// The loops around the micro-kernel: blocks of rows, K blocks, panels and register tiles.
#include "expr/build.h"
#include "ir/estimate.h"
#include "schedule/cpu/product.h"
#include "schedule/cpu/templates.h"

namespace tensorkiln::schedule {
namespace {

/// The codes that share a byte are an axis this short, which is written out so that the byte is loaded once.
constexpr std::int64_t longest_unrolled_axis = 4;

/// Some tiles of rows by some panels, at one value of the batch axes.
class ProductBlock {
 public:
  ProductBlock(Builder& b, const Product& p, const std::vector<Span>& spans)
      : b_(b),
        p_(p),
        origin_(tile_origin(p.form.batch, spans)),
        tiles_(spans[p.form.batch.size()]),
        panels_(spans.back()) {
    for (const Product::Sibling& sibling : p.siblings) epilogues_.push_back(sibling.epilogue);
    store_padding();
    if (!p.passed_on.defined()) return;
    const Storage held = {{p.passed_on.get(), b.scratch("gate", p.passed_on.dtype(),
                                                        {p.blocks.tiles * p.tile.rows * p.tile.columns()})}};
    for (Epilogue& epilogue : epilogues_) {
      for (PrimExpr* e : {&epilogue.element, &epilogue.value}) *e = expr::redirect_reads(*e, held);
    }
  }

  void emit() {
    const Dim &depth = extent_of(p_.depth[0]), &step = p_.depth_step;
    // When K is cut up, every tile of the block keeps its partial sums from one K block to the next.
    const bool is_cut = step != depth;
    const expr::Tensor sums =
        b_.scratch("sums", p_.dtype(),
                   {is_cut ? p_.blocks.panels * p_.blocks.tiles : 1, p_.tile.rows, p_.tile.columns()},
                   p_.group_axes > 0);
    b_.loop("block", is_cut ? ceildiv(depth, step) : 1, [&](const Dim& block) {
      const Dim start = block * step;
      const Span k_block{start, mod(depth, step) == 0 ? step : min(step, depth - start), depth};
      b_.loop("panel", panels_.count, [&](const Dim& panel) {
        emit_panel(panel, k_block, sums, is_cut ? std::optional(panel * p_.blocks.tiles) : std::nullopt);
      });
    });
  }

 private:
  /// One of all the siblings' panels.
  struct Panel {
    Dim turn;   ///< In its round, which says whose it is.
    Dim index;  ///< Among that sibling's own.
    PrimExpr element, group_term;
  };

  /// A row of `a` that lies in the padding is read from here.
  void store_padding() {
    const auto plain = as_padded_operand(p_.a);
    const Dim& length = extent_of(p_.depth.back());
    if (!plain || !plain->has_nonzero_padding() || !length.is_constant()) return;
    padding_ = b_.scratch("padding", plain->guarded.dtype(), {length});
    for_each_vector(b_, {0, length, length}, p_.tile.lanes,
                    [&](const Dim& k, const Dim&) { b_.store(padding_(k), plain->guarded.arg(2)); });
  }

  Panel locate(const Dim& position) {
    Storage buffers;
    const auto at = [&](const Dim& turn, const Dim& index) {
      const auto placed = [&](const PrimExpr& e) {
        return expr::substitute(expr::redirect_reads(e, buffers), origin_ + Substitution{{p_.panel, index}});
      };
      return Panel{turn, index, placed(p_.b), p_.group_axes > 0 ? placed(p_.group_term) : PrimExpr()};
    };
    if (p_.siblings.size() == 1) return at(0, position);
    const std::int64_t turns = p_.siblings.back().first_turn + p_.siblings.back().turns;
    const Dim turn = b_.let("turn", mod(position, turns), turns);
    Dim index = 0;
    for (const Product::Sibling& sibling : p_.siblings) {
      index = choose(is_less_equal(sibling.first_turn, turn),
                     floordiv(position, turns) * sibling.turns + turn - sibling.first_turn, index);
    }
    index = b_.let("index", index, p_.all_panels + 1);

    for (std::size_t i = 0; i < p_.siblings[0].reads.size(); ++i) {
      expr::Tensor buffer = p_.siblings[0].reads[i]->tensor;
      for (const Product::Sibling& sibling : std::span(p_.siblings).subspan(1)) {
        if (sibling.reads[i]->tensor != buffer)
          buffer = b_.either(expr::le(sibling.first_turn, turn), sibling.reads[i]->tensor, buffer);
      }
      buffers[p_.siblings[0].reads[i]->tensor.get()] = buffer;
    }
    return at(turn, index);
  }

  void emit_panel(const Dim& position, const Span& k_block, const expr::Tensor& sums,
                  const std::optional<Dim>& first_slot) {
    const Panel panel = locate(panels_.start + position);
    const PrimExpr dequantised = dequantise(panel.element, k_block);
    const std::optional<Prefetcher> prefetcher = plan_prefetch(position, k_block, panel.element);
    b_.loop("tile", tiles_.count, [&](const Dim& t) {
      // Rows are dealt out evenly, so that no tile is much shorter, and slower, than the rest.
      const Dim &rows = extent_of(p_.m), index = tiles_.start + t, least = floordiv(rows, p_.row_tiles()),
                longer = mod(rows, p_.row_tiles());
      const Dim first = b_.let("first", index * least + min(index, longer), rows),
                count = b_.let("rows", least + is_less_equal(index + 1, longer), p_.tile.rows + 1);
      const auto with_epilogue = [&](Tile::EpilogueBody body) {
        for_sibling(panel.turn, 0, [&](const Epilogue& epilogue) {
          body({b_, epilogue, p_.tile, origin_, first, count, t * p_.tile.rows, panel.index});
        });
      };
      Tile tile{.origin = origin_,
                .first_row = first,
                .rows = count,
                .packed = panel.element,
                .dequantised = dequantised,
                .group_term = panel.group_term,
                .prefetcher = prefetcher,
                .depth = k_block,
                .padding = padding_,
                .sums = sums,
                .slot = first_slot ? *first_slot + t : 0,
                .with_epilogue = with_epilogue};
      if (prefetcher) {
        const PrimExpr& next = prefetcher->next;
        tile.prefetcher->next =
            next->tensor(next.arg(0)->index + t * p_.depth_step * p_.terms_in_step() * prefetcher->stride);
      }
      prefetch_narrow_weights(tile, t);
      const PrimExpr is_last = expr::le(k_block.extent, k_block.start + p_.depth_step);
      if (p_.is_alone)
        b_.branch(is_last, [&] { with_epilogue([](const TileEpilogue& e) { e.prefetch(); }); });
      emit_micro_kernel(b_, p_, tile);
      b_.branch(is_last, [&] { with_epilogue([&](const TileEpilogue& e) { finish(tile, e); }); });
    });
  }

  /// Branches on the turn, which belongs to the sibling `first` or a later one.
  void for_sibling(const Dim& turn, std::size_t first, FunctionRef<void(const Epilogue&)> body) {
    if (first + 1 == epilogues_.size()) return body(epilogues_[first]);
    b_.branch(
        expr::lt(turn, p_.siblings[first + 1].first_turn), [&] { body(epilogues_[first]); },
        [&] { for_sibling(turn, first + 1, body); });
  }

  void finish(const Tile& tile, const TileEpilogue& epilogue) {
    const auto sum = [&](const Dim& row, const Dim& column) { return tile.sums(tile.slot, row, column); };
    b_.branch(
        epilogue.is_whole(),
        [&] {
          if (!p_.finishes_in_registers()) epilogue.store_whole(sum);
        },
        [&] { epilogue.store_partial(sum); });
  }

  /// Widens a K block of quantised weights into scratch, once for all the tiles that share it, and returns
  /// the element there.
  PrimExpr dequantise(const PrimExpr& packed, const Span& k_block) {
    if (p_.has_plain_panels() || provably_le(extent_of(p_.m), dequantising_height)) return packed;
    Shape shape = extents_of(p_.depth + Axes{p_.column});
    shape[0] = p_.depth_step;
    std::vector<Dim> at = p_.depth + Axes{p_.column};
    at[0] = at[0] - k_block.start;
    const PrimExpr element = b_.flatten(b_.scratch("dequantised", packed.dtype(), shape)(at));
    b_.branch(expr::lt(dequantising_height, extent_of(p_.m)), [&] { fill(0, k_block, element, packed); });
    return element;
  }

  /// `element = value` over the K block, from the axis at `level` inwards.
  void fill(std::size_t level, const Span& k_block, const PrimExpr& element, const PrimExpr& value) {
    if (level == p_.depth.size()) {
      return b_.lanes(p_.tile.lanes, p_.tile.lanes, [&](const Dim& lane) {
        for (std::int64_t v = 0; v < p_.tile.vectors; ++v) {
          const Substitution column = {{p_.column, v * p_.tile.lanes + lane}};
          b_.store(expr::substitute(element, column), expr::substitute(value, column));
        }
      });
    }
    const auto at = [&](const Dim& k) {
      const Substitution step = {{p_.depth[level], level == 0 ? k_block.start + k : k}};
      fill(level + 1, k_block, expr::substitute(element, step), expr::substitute(value, step));
    };
    const Dim count = level == 0 ? k_block.count : extent_of(p_.depth[level]);
    if (level + 1 < p_.depth.size() || !count.is_constant() || count.value() > longest_unrolled_axis)
      return b_.loop("k", count, at);
    for (std::int64_t k = 0; k < count.value(); ++k) at(k);
  }

  /// Dequantising reads a K block all at once, so each tile first fetches its share of the one that follows.
  void prefetch_narrow_weights(const Tile& tile, const Dim& position) {
    if (!p_.blocks.prefetches || p_.has_plain_panels() || provably_le(extent_of(p_.m), dequantising_height))
      return;
    const Exprs reads = Packing{.element = tile.packed, .group_term = tile.group_term}.reads();
    Substitution corner = {{p_.column, 0}};
    for (const Dim& axis : p_.depth)
      corner.emplace_back(axis, axis == p_.depth[0] ? tile.depth.start + tile.depth.count : 0);
    b_.branch(expr::lt(1, tiles_.count), [&] {
      for (const PrimExpr& read : reads) {
        const auto stride = stride_along(read, p_.depth[0]);
        if (!expr::uses(read, p_.column) || !expr::are_plain(read->args) || !stride || *stride == 0) continue;
        const std::int64_t line = cache_line_bytes / itemsize(read.dtype());
        const Dim lines = ceildiv(*stride * p_.depth_step, line * max(tiles_.count, 1));
        const Dim next = substitute(read.arg(0)->index, tile.origin + corner);
        b_.loop("line", lines,
                [&](const Dim& i) { b_.prefetch(read->tensor(next + (position * lines + i) * line)); });
      }
    });
  }

  /// The prefetcher of the block's first tile.
  std::optional<Prefetcher> plan_prefetch(const Dim& position, const Span& k_block, const PrimExpr& element) {
    if (!p_.blocks.prefetches || !p_.has_plain_panels()) return std::nullopt;
    const auto first_of = [&](const PrimExpr& panel, const Dim& start) {
      Substitution corner = {{p_.column, 0}};
      for (const Dim& axis : p_.depth) corner.emplace_back(axis, axis == p_.depth[0] ? start : 0);
      return expr::substitute(as_plain_operand(panel).value().read, corner);
    };
    // After the block's last panel comes its first one's next K block, and after the last of those the next
    // block's first panel.
    const Dim &step = p_.depth_step, is_last_panel = is_less_equal(panels_.count, position + 1);
    const Dim restarts = step == k_block.extent ? 0 : 1 - is_less_equal(k_block.extent, k_block.start + step);
    const Panel next = locate(panels_.start + (1 - is_last_panel * restarts) * (position + 1));
    const Dim start = choose(is_last_panel, restarts * (k_block.start + step), k_block.start);
    // A lone tile is better served by the hardware's own prefetcher, so it stays on one line.
    const std::int64_t width = p_.tile.columns();
    const Dim &tiles = tiles_.count,
              stride = b_.let("stride", is_less_equal(2, tiles) * ceildiv(width, max(tiles, 1)), width + 1);
    return Prefetcher{first_of(element, k_block.start).arg(0)->index, first_of(next.element, start), width,
                      stride,
                      std::max<std::int64_t>(extent_of(p_.m).is_constant() ? size_hint(tiles) : 0, 2)};
  }

  Builder& b_;
  const Product& p_;
  Substitution origin_;
  Span tiles_, panels_;
  std::vector<Epilogue> epilogues_;
  expr::Tensor padding_;
};

Dim tiles_in_block(const Product& p) {
  if (p.is_alone) return even_tile(p.row_tiles(), p.blocks.tiles);
  // In a kernel that is fused by rows, the kernel's own tile is the block, unless it is a whole band.
  constexpr std::int64_t tiles_in_band_block = 8;
  return size_hint(p.row_tiles()) > 2 * tiles_in_band_block ? tiles_in_band_block : p.row_tiles();
}

/// As in "int8 by vpdpbusd", for a product of integers.
std::string describe_dot(const Contraction& form, const Target& target) {
  if (!form.dot) return "";
  const auto& [a, b, saturates] = *form.dot;
  const Dot* instruction = target.find_dot(a, a == DType::int16 ? a : b, saturates);
  return "int8 by " + std::string(instruction != nullptr ? instruction->mnemonic : "plain multiplications");
}

}  // namespace

void schedule_contraction(Builder& b, std::span<const Nest> siblings, const expr::Tensor& passed_on) {
  const Product p(b, siblings, passed_on);
  b.note({Template::contraction, {p.tile.rows, p.tile.columns()}, describe_dot(p.form, b.target())});
  Shape extents = extents_of(p.form.batch), sizes(p.form.batch.size(), 1);
  extents.insert(extents.end(), {p.row_tiles(), p.all_panels});
  sizes.insert(sizes.end(), {tiles_in_block(p), p.is_alone ? p.blocks.panels : p.all_panels});
  for_each_tile(b, extents, sizes, [&](const std::vector<Span>& spans) { ProductBlock(b, p, spans).emit(); });
}

}  // namespace tensorkiln::schedule
