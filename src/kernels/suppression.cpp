// Non-maximum suppression.
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "base/error.h"
#include "kernels/built_in.h"

namespace tensorkiln::kernels {
namespace {

struct Box {
  float top, left, bottom, right;

  float area() const { return (bottom - top) * (right - left); }
};

bool overlaps(const Box& a, const Box& b, float threshold) {
  const Box common = {std::max(a.top, b.top), std::max(a.left, b.left), std::min(a.bottom, b.bottom),
                      std::min(a.right, b.right)};
  if (common.bottom <= common.top || common.right <= common.left) return false;
  return common.area() / (a.area() + b.area() - common.area()) > threshold;
}

struct Rule {
  std::int64_t most;
  float overlap;
  std::optional<float> least_score;
};

/// The positions of the boxes that survive, best first. A score that is NaN ranks last.
std::vector<std::int64_t> survivors(const void* boxes, const void* scores, std::int64_t count,
                                    const Rule& rule) {
  // A heap, since most candidates are never reached. The negated position makes the first of equals win.
  std::vector<std::pair<float, std::int64_t>> heap;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto score = load_element<float>(scores, i);
    if (!rule.least_score || score > *rule.least_score)
      heap.emplace_back(std::isnan(score) ? -std::numeric_limits<float>::infinity() : score, -i);
  }
  std::ranges::make_heap(heap);
  std::vector<Box> kept;
  std::vector<std::int64_t> positions;
  Pacer pacer;
  for (; !heap.empty() && std::ssize(kept) < rule.most; heap.pop_back()) {
    pacer.step(1 + std::ssize(kept));
    std::ranges::pop_heap(heap);
    const auto box = load_element<Box>(boxes, -heap.back().second);
    if (std::ranges::any_of(kept, [&](const Box& other) { return overlaps(box, other, rule.overlap); }))
      continue;
    kept.push_back(box);
    positions.push_back(-heap.back().second);
  }
  return positions;
}

/// Boxes [batch, n, 4] with their low corner first, scores [batch, classes, n], the most to keep in a class,
/// the overlap allowed and any least score -> how many are kept, and the [batch, class, box] of each.
void suppress(Arguments in, Arguments out, const Attributes&) {
  const std::int64_t classes = in[1].shape[1], count = in[1].shape[2];
  const Rule rule = {load_element<std::int64_t>(in[2].data), load_element<float>(in[3].data),
                     in.size() > 4 ? std::optional(load_element<float>(in[4].data)) : std::nullopt};
  std::vector<std::vector<std::int64_t>> kept(rule.most > 0 && count > 0 ? in[1].shape[0] * classes : 0);
  parallel_for(0, std::ssize(kept), grain_for(4 * count), [&](auto first, auto last) {
    for (std::int64_t row = first; row < last; ++row) {
      kept[row] = survivors(static_cast<const char*>(in[0].data) + row / classes * count * sizeof(Box),
                            static_cast<const char*>(in[1].data) + row * count * sizeof(float), count, rule);
    }
  });
  std::int64_t total = 0;
  for (std::int64_t row = 0; row < std::ssize(kept); ++row) {
    TK_ASSERT(total + std::ssize(kept[row]) <= out[1].shape[0]);
    for (const std::int64_t box : kept[row])
      store_element(out[1].data, std::array{row / classes, row % classes, box}, total++);
  }
  store_element(out[0].data, total);
}

}  // namespace

void define_suppression(Define define) { define("suppress", suppress); }

}  // namespace tensorkiln::kernels
