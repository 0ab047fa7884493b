// Walking decision trees that are too large to evaluate whole.
#include <array>
#include <limits>

#include "kernels/built_in.h"
#include "os/thread_pool.h"

namespace tensorkiln::kernels {
namespace {

/// So many walks go side by side, and without branches, so that their waits for memory overlap.
constexpr std::int64_t lanes = 16;

template <typename T>
struct [[gnu::packed]] Node {
  std::int32_t column;
  std::int32_t left;  ///< The right child follows it.
  T threshold;
};

template <typename T, typename Fold>
struct Forest {
  Arguments in;
  const Argument& out;
  std::int64_t trees;
  Fold fold;

  /// Takes the rows of some blocks through each tree in turn, which then stays in cache.
  void walk(std::int64_t first_block, std::int64_t end_block) const {
    const std::int64_t columns = in[0].shape[1], rows = in[0].shape[2], targets = out.shape[1];
    std::array<std::int64_t, lanes> samples{}, results{};
    std::array<std::int32_t, lanes> nodes{};
    std::int64_t count = 0;
    const auto finish = [&] {
      descend(samples, nodes, rows);
      for (std::int64_t lane = 0; lane < count; ++lane) add_leaf(nodes[lane], results[lane], rows);
      count = 0;
    };
    for (std::int64_t tree = 0; tree < trees; ++tree) {
      for (std::int64_t block = first_block; block < end_block; ++block) {
        for (std::int64_t row = 0; row < rows; ++row) {
          samples[count] = block * columns * rows + row;
          results[count] = block * targets * rows + row;
          nodes[count] = static_cast<std::int32_t>(tree);
          if (++count == lanes) finish();
        }
      }
      poll_cancellation();
    }
    finish();
  }

  void descend(const std::array<std::int64_t, lanes>& samples, std::array<std::int32_t, lanes>& at,
               std::int64_t rows) const {
    const auto* const nodes = static_cast<const Node<T>*>(in[1].data);
    const void* const x = in[0].data;
    for (std::int32_t moved = 1; moved != 0;) {
      moved = 0;
#pragma GCC unroll 16
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        const Node<T>& node = nodes[at[lane]];
        const bool passes = load_element<T>(x, samples[lane] + node.column * rows) <= node.threshold;
        const std::int32_t next = node.left + 1 - static_cast<std::int32_t>(passes);
        moved |= next ^ std::exchange(at[lane], next);
      }
    }
  }

  void add_leaf(std::int64_t node, std::int64_t result, std::int64_t rows) const {
    const auto end = load_element<std::int32_t>(in[2].data, 2 * node + 1);
    for (auto k = load_element<std::int32_t>(in[2].data, 2 * node); k < end; ++k) {
      const std::int64_t place = result + load_element<std::int32_t>(in[3].data, k) * rows;
      store_element<T>(out.data, fold(load_element<T>(out.data, place), load_element<T>(in[4].data, k)), place);
    }
  }
};

/// Columns [block, column, row]; nodes, of which the first are the roots; for each a range of the weights; and
/// the weights' targets and values -> the `fold` of the weights that each row reaches, [block, target, row].
void walk_trees(Arguments in, Arguments out, const Attributes& attributes) {
  const std::int64_t trees = integer(attributes, "trees"), blocks = in[0].shape[0],
                     in_block = count_of(out[0].shape.subspan(1));
  const auto name = required_attribute<std::string>(attributes, "fold");
  // Enough rows to pay for loading a tree, whose columns still fit in cache beside it.
  constexpr std::int64_t bytes_of_columns = 256 << 10;
  const std::int64_t fit = bytes_of_columns / std::max<std::int64_t>(count_of(in[0].shape.subspan(1)) * 4, 1),
                     grain = std::max<std::int64_t>(std::min(fit, blocks / (std::int64_t{2} * get_num_threads())), 1);
  dispatch<float, double>(in[0].dtype, [&]<typename T>(T) {
    const auto run = [&](T identity, auto fold) {
      parallel_for(0, blocks, grain, [&](std::int64_t first, std::int64_t last) {
        for (std::int64_t k = first * in_block; k < last * in_block; ++k) store_element<T>(out[0].data, identity, k);
        for (; first < last; first += grain)
          Forest<T, decltype(fold)>{in, out[0], trees, fold}.walk(first, std::min(first + grain, last));
      });
    };
    constexpr T infinity = std::numeric_limits<T>::infinity();
    if (name == "min") return run(infinity, [](T a, T b) { return std::min(a, b); });
    if (name == "max") return run(-infinity, [](T a, T b) { return std::max(a, b); });
    run(0, std::plus<T>());
  });
}

}  // namespace

void define_trees(Define define) { define("walk_trees", walk_trees); }

}  // namespace tensorkiln::kernels
