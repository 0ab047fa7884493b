// Walking decision trees that are too large to evaluate whole, or that have too few rows to fill vectors.
#include <array>
#include <limits>
#include <vector>

#include "base/error.h"
#include "base/rounding.h"
#include "kernels/built_in.h"
#include "os/thread_pool.h"

namespace tensorkiln::kernels {
namespace {

// Walks go side by side and take no branch, so that their waits overlap. After every few steps, those that
// have arrived drop out.
constexpr int most_walks = 256, lanes = 8, steps = 4;

/// Both of a leaf's children are itself, and in place of a threshold it has the number of its first weight.
template <typename T>
struct [[gnu::packed]] Node {
  std::uint32_t column;
  std::uint32_t children[2];  ///< Where the test fails, and where it passes.
  T threshold;
};

struct [[gnu::packed]] Weight {
  std::uint32_t target : 31, is_last : 1;
};

template <typename T>
struct Walk {
  const T* sample;
  std::uint32_t node, number;
};

/// `Rows` is an integer, or for the commonest ones a constant, which shortens each step.
template <typename T, typename Rows>
[[gnu::noinline]] void descend(const Node<T>* nodes, Rows rows, Walk<T>* walks, std::int64_t count,
                               std::uint32_t* leaves) {
  while (count > 0) {
    std::fill_n(walks + count, lanes - 1, walks[count - 1]);
    for (Walk<T>* group = walks; group < walks + count; group += lanes) {
      std::array<std::uint32_t, lanes> at;
#pragma GCC unroll 8
      for (int lane = 0; lane < lanes; ++lane) at[lane] = group[lane].node;
      // Written out, the steps of each lane would be scheduled together, and wait for one another.
#pragma GCC unroll 1
      for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 8
        for (int lane = 0; lane < lanes; ++lane) {
          const Node<T>& node = nodes[at[lane]];
          at[lane] = node.children[group[lane].sample[node.column * rows] <= node.threshold ? 1 : 0];
        }
      }
#pragma GCC unroll 8
      for (int lane = 0; lane < lanes; ++lane) leaves[group[lane].number] = group[lane].node = at[lane];
    }
    std::int64_t kept = 0;
    for (const Walk<T> walk : std::span(walks, count)) {
      walks[kept] = walk;
      kept += nodes[walk.node].children[0] != walk.node ? 1 : 0;
    }
    count = kept;
  }
}

template <typename T, typename Fold>
class Forest {
 public:
  Forest(Arguments in, const Argument& out, T identity, Fold fold)
      : x_(static_cast<const T*>(in[0].data)),
        nodes_(static_cast<const Node<T>*>(in[1].data)),
        in_(in),
        totals_(static_cast<T*>(out.data)),
        blocks_(in[0].shape[0]),
        rows_(in[0].shape[2]),
        trees_(in[2].shape[0] - 1),
        in_block_(count_of(in[0].shape.subspan(1))),
        out_block_(count_of(out.shape.subspan(1))),
        identity_(identity),
        fold_(fold) {}

  void run() const {
    std::fill_n(totals_, blocks_ * out_block_, identity_);
    if (blocks_ == 1) return share_trees();
    // Enough rows to pay for loading a tree, whose columns still fit in cache beside it.
    constexpr std::int64_t elements_in_cache = 128 << 10;
    const std::int64_t shares =
        get_num_threads() * (1 + blocks_ * in_block_ / get_num_threads() / elements_in_cache);
    parallel_for(0, shares, 1, [&](std::int64_t first, std::int64_t last) {
      for (; first < last; ++first) walk_blocks(blocks_ * first / shares, blocks_ * (first + 1) / shares);
    });
  }

 private:
  std::uint32_t root(std::int64_t tree) const { return load_element<std::uint32_t>(in_[2].data, tree); }

  /// The first weights of the leaves that some trees' rows reach, in one block or several. The thread that
  /// found a leaf has it in its cache.
  void find_leaves(std::int64_t tree, std::int64_t trees, std::int64_t block, std::int64_t blocks,
                   std::uint32_t* leaves) const {
    std::array<Walk<T>, most_walks + lanes> walks;
    std::uint32_t count = 0;
    for (std::int64_t k = 0; k < trees * blocks; ++k) {
      const std::uint32_t node = root(trees == 1 ? tree : tree + k);
      const T* const samples = x_ + (trees == 1 ? block + k : block) * in_block_;
      for (std::int64_t row = 0; row < rows_; ++row, ++count) walks[count] = {samples + row, node, count};
    }
    const auto with = [&](auto rows) { descend(nodes_, rows, walks.data(), count, leaves); };
    rows_ == 64  ? with(std::integral_constant<std::int64_t, 64>())
    : rows_ == 1 ? with(std::integral_constant<std::int64_t, 1>())
                 : with(rows_);
    for (std::uint32_t& leaf : std::span(leaves, count)) leaf = load_element<std::uint32_t>(nodes_ + leaf, 3);
    poll_cancellation();
  }

  void add_weights(const std::uint32_t* leaves, std::int64_t block) const {
    const auto* const targets = static_cast<const Weight*>(in_[3].data);
    const void* const weights = in_[4].data;
    T* const totals = totals_ + block * out_block_;
    for (std::int64_t row = 0, rows = rows_; row < rows; ++row) {
      std::uint32_t k = leaves[row];
      do {
        T& total = totals[targets[k].target * rows + row];
        total = fold_(total, load_element<T>(weights, k));
      } while (targets[k++].is_last == 0);
    }
  }

  /// Takes the rows through each tree in turn, while the next is fetched.
  void walk_blocks(std::int64_t first, std::int64_t last) const {
    constexpr std::int64_t nodes_in_line = 64 / sizeof(Node<T>);
    const std::int64_t together = most_walks / rows_, groups = divide_up(last - first, together);
    std::array<std::uint32_t, most_walks> leaves;
    for (std::int64_t tree = 0; tree < trees_; ++tree) {
      const std::int64_t next = root(tree + 1), size = root(std::min(tree + 2, trees_)) - next;
      for (std::int64_t group = 0; group < groups; ++group) {
        const std::int64_t from = size * group / groups,
                           to = std::min(size * (group + 1) / groups, from + nodes_in_line * most_walks);
        for (std::int64_t k = from; k < to; k += nodes_in_line) __builtin_prefetch(nodes_ + next + k, 0, 2);
        const std::int64_t block = first + group * together, blocks = std::min(together, last - block);
        find_leaves(tree, 1, block, blocks, leaves.data());
        for (std::int64_t k = 0; k < blocks; ++k) add_weights(&leaves[k * rows_], block + k);
      }
    }
  }

  /// Threads find the leaves, and one adds their weights in order.
  void share_trees() const {
    const std::int64_t together = std::max<std::int64_t>(most_walks / 2 / rows_, 1);
    std::vector<std::uint32_t> leaves(trees_ * rows_);
    parallel_for(0, divide_up(trees_, together), 1, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t tree = first * together; tree < std::min(last * together, trees_); tree += together)
        find_leaves(tree, std::min(together, trees_ - tree), 0, 1, &leaves[tree * rows_]);
    });
    for (std::int64_t tree = 0; tree < trees_; ++tree) add_weights(&leaves[tree * rows_], 0);
  }

  const T* x_;
  const Node<T>* nodes_;
  Arguments in_;
  T* totals_;
  std::int64_t blocks_, rows_, trees_, in_block_, out_block_;
  T identity_;
  Fold fold_;
};

/// Columns [block, column, row]; nodes, a tree at a time; where each tree starts, and the last ends; and the
/// weights' targets and values -> the `fold` of the weights that each row reaches, [block, target, row]. The
/// columns and the result are intermediates, and so aligned.
void walk_trees(Arguments in, Arguments out, const Attributes& attributes) {
  if (count_of(out[0].shape) == 0) return;
  if (in[0].shape[2] > most_walks) fail(ErrorKind::value, "a block has more than {} rows", most_walks);
  const auto fold = required_attribute<std::string>(attributes, "fold");
  dispatch<float, double>(in[0].dtype, [&]<typename T>(T) {
    constexpr T infinity = std::numeric_limits<T>::infinity();
    if (fold == "min") return Forest(in, out[0], infinity, [](T a, T b) { return std::min(a, b); }).run();
    if (fold == "max") return Forest(in, out[0], -infinity, [](T a, T b) { return std::max(a, b); }).run();
    Forest(in, out[0], T{0}, std::plus<T>()).run();
  });
}

}  // namespace

void define_trees(Define define) { define("walk_trees", walk_trees); }

}  // namespace tensorkiln::kernels
