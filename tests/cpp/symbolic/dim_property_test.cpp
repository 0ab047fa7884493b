// Random Dims, each built beside its values in plain integers at a number of points.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/random.h"
#include "symbolic/symbolic.h"

namespace tensorkiln {
namespace {

using support::Random;

constexpr std::size_t points = 16;

/// Empty where a divisor was zero, which leaves a Dim's value unspecified.
using Value = std::optional<std::int64_t>;

struct Sample {
  Dim dim;
  std::array<Value, points> values;
};

Sample number(std::int64_t value) {
  Sample sample{value, {}};
  sample.values.fill(value);
  return sample;
}

template <typename Operation>
Sample combine(Dim dim, const Sample& a, const Sample& b, Operation operation) {
  Sample result{std::move(dim), {}};
  for (std::size_t p = 0; p < points; ++p) {
    if (a.values[p] && b.values[p]) result.values[p] = operation(*a.values[p], *b.values[p]);
  }
  return result;
}

Value plain_quotient(std::int64_t a, std::int64_t b) {
  return b == 0 ? Value() : std::llround(std::floor(static_cast<long double>(a) / b));
}
Value plain_remainder(std::int64_t a, std::int64_t b) {
  return b == 0 ? Value() : a - b * *plain_quotient(a, b);
}

Sample operator+(const Sample& a, const Sample& b) { return combine(a.dim + b.dim, a, b, std::plus()); }
Sample operator-(const Sample& a, const Sample& b) { return combine(a.dim - b.dim, a, b, std::minus()); }
Sample operator*(const Sample& a, const Sample& b) { return combine(a.dim * b.dim, a, b, std::multiplies()); }
Sample operator/(const Sample& a, const Sample& b) {
  return combine(floordiv(a.dim, b.dim), a, b, plain_quotient);
}
Sample operator%(const Sample& a, const Sample& b) {
  return combine(mod(a.dim, b.dim), a, b, plain_remainder);
}

/// Some leaves, their values at each point, and the expressions made from them so far.
class World {
 public:
  explicit World(std::uint64_t seed) : random(seed) {
    const Sample n = add_leaf(Dim("n"), number(1), number(12));
    const Sample m = add_leaf(Dim("m"), number(1), number(5));
    add_leaf(Dim("z"), number(0), number(3));
    add_leaf(signed_symbol("s"), number(-20), number(20));
    extents = {n, m, n * m, n * number(4), n + number(2), (n + number(3)) / number(4)};
    for (const int extent : {1, 2, 3, 4, 8, 16}) extents.push_back(number(extent));
    for (const char* name : {"i", "j", "k", "l"})
      variables.push_back(add_variable(name, random.pick(extents)));
  }

  Sample add_variable(const char* name, const Sample& extent) {
    return add_leaf(make_variable(name, extent.dim), number(0), extent - number(1));
  }

  /// A new expression from earlier ones, small enough that more can be made from it.
  Sample grow() {
    for (;;) {
      const Sample sample = candidate();
      const auto is_large = [](Value value) { return value && std::abs(*value) > 100'000; };
      if (sample.dim.str().size() > 150 || std::ranges::any_of(sample.values, is_large)) continue;
      return made.emplace_back(sample);
    }
  }

  std::int64_t value_at(const Dim& dim, std::size_t point) const {
    return evaluate(dim, [&](const Atom& leaf) {
      const auto is_it = [&](const Sample& x) { return as_atom(x.dim)->name == leaf.name; };
      return *std::ranges::find_if(leaves_, is_it)->values[point];
    });
  }

  ::testing::AssertionResult agrees(const Sample& sample) const {
    for (std::size_t p = 0; p < points; ++p) {
      if (!sample.values[p] || value_at(sample.dim, p) == *sample.values[p]) continue;
      return ::testing::AssertionFailure() << sample.dim.str() << " is " << value_at(sample.dim, p)
                                           << ", not " << *sample.values[p] << describe(p);
    }
    return ::testing::AssertionSuccess();
  }

  std::string describe(std::size_t point) const {
    std::string text = ", at";
    for (const Sample& leaf : leaves_) {
      text += " " + leaf.dim.str() + "=" + std::to_string(*leaf.values[point]);
      if (has_variables(leaf.dim)) text += "<" + extent_of(leaf.dim).str();
    }
    return text;
  }

  Random random;
  std::vector<Sample> extents, variables, made;

 private:
  Sample add_leaf(const Dim& leaf, const Sample& low, const Sample& high) {
    leaves_.push_back(combine(leaf, low, high, [&](std::int64_t a, std::int64_t b) {
      return random.pick({a, b, random.between(a, b)});
    }));
    return made.emplace_back(leaves_.back());
  }

  Sample candidate() {
    const Sample a = random.pick(made), extent = random.pick(extents);
    const Sample b = random.pick({random.pick(made), extent, number(random.between(-9, 17))});
    switch (random.below(12)) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * b;
      case 3:
      case 4: return a / b;
      case 5:
      case 6: return a % b;
      case 7: return combine(min(a.dim, b.dim), a, b, [](auto x, auto y) { return std::min(x, y); });
      case 8: return combine(max(a.dim, b.dim), a, b, [](auto x, auto y) { return std::max(x, y); });
      case 9:
        return random.one_in(2) ? combine(is_equal(a.dim, b.dim), a, b, std::equal_to())
                                : combine(is_less_equal(a.dim, b.dim), a, b, std::less_equal());
      default: return a * extent + random.pick(variables);
    }
  }

  std::vector<Sample> leaves_;
};

/// Calls `check` with a new world for each seed, until one fails.
void for_each_world(FunctionRef<void(World&)> check) {
  const support::Seeds seeds(150);
  for (std::uint64_t seed = seeds.first; seed < seeds.end && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    World world(seed);
    check(world);
  }
}

TEST(RandomDims, HaveThePlainValueWithinTheirBounds) {
  for_each_world([](World& world) {
    for (int step = 0; step < 40; ++step) {
      const Sample x = world.grow();
      ASSERT_TRUE(world.agrees(x));
      const Interval range = range_of(x.dim);
      const std::optional<Dim> bound = upper_bound(x.dim);
      ASSERT_FALSE(bound && has_variables(*bound));
      for (std::size_t p = 0; p < points; ++p) {
        const std::int64_t value = world.value_at(x.dim, p);
        ASSERT_TRUE(range.low <= value && value <= range.high) << x.dim.str() << world.describe(p);
        if (!bound || !x.values[p]) continue;
        ASSERT_LE(value, world.value_at(*bound, p))
            << x.dim.str() << " <= " << bound->str() << world.describe(p);
      }
    }
  });
}

TEST(RandomDims, NoProofIsFalse) {
  int proofs = 0;
  for_each_world([&](World& world) {
    for (int step = 0; step < 120; ++step) {
      const Sample a = step < 40 ? world.grow() : world.random.pick(world.made);
      const Sample b = world.random.pick(world.random.one_in(3) ? world.extents : world.made) +
                       number(world.random.between(-1, 1));
      const bool at_most = provably_le(a.dim, b.dim), below = provably_lt(a.dim, b.dim);
      proofs += static_cast<int>(at_most);
      for (std::size_t p = 0; p < points && (at_most || below); ++p) {
        if (!a.values[p] || !b.values[p]) continue;
        ASSERT_LE(*a.values[p] + (below ? 1 : 0), *b.values[p])
            << a.dim.str() << (below ? " < " : " <= ") << b.dim.str() << world.describe(p);
      }
    }
  });
  EXPECT_GT(proofs, 0);
}

TEST(RandomDims, SubstitutionStridesAndExactDivisionAgreeWithEvaluation) {
  for_each_world([](World& world) {
    for (int step = 0; step < 30; ++step) {
      const Sample x = world.grow(), other = world.random.pick(world.made),
                   i = world.random.pick(world.variables);
      if (std::ranges::count(x.values, Value()) + std::ranges::count(other.values, Value()) > 0) continue;
      const Dim inside = mod(other.dim, extent_of(i.dim));
      Sample moved{substitute(x.dim, {{i.dim, inside}}), {}};
      for (std::size_t p = 0; p < points; ++p) {
        const auto leaf_value = [&](const Atom& leaf) {
          const bool replaced = leaf.name == as_atom(i.dim)->name;
          return world.value_at(replaced ? inside : to_dim(std::make_shared<const Atom>(leaf)), p);
        };
        bool defined = true;
        for_each_atom(x.dim, [&](const AtomPtr& atom) {
          const bool divides = atom->kind == AtomKind::floordiv || atom->kind == AtomKind::mod;
          defined = defined && !(divides && evaluate(atom->b, leaf_value) == 0);
        });
        if (defined) moved.values[p] = evaluate(x.dim, leaf_value);
      }
      ASSERT_TRUE(world.agrees(moved)) << x.dim.str() << " with " << i.dim.str() << " = " << inside.str();

      if (const auto stride = stride_of(x.dim, i.dim)) {
        ASSERT_FALSE(depends_on(*stride, i.dim));
        ASSERT_FALSE(depends_on(x.dim - *stride * i.dim, i.dim));
      }
      if (const auto quotient = divide_exactly(x.dim, other.dim)) {
        ASSERT_TRUE(world.agrees({*quotient * other.dim, x.values}));
      }
    }
  });
}

TEST(RandomDims, ChainsOfReshapesAndTransposesKeepEveryOffset) {
  for_each_world([](World& world) {
    std::vector<Sample> factors;
    Sample size = number(1);
    for (int i = 0; i < 4; ++i) size = size * factors.emplace_back(world.random.pick(world.extents));
    Sample offset = world.add_variable("offset", size);
    for (int step = 0; step < 3; ++step) {
      std::swap(factors[world.random.below(4)], factors[world.random.below(4)]);
      std::vector<Sample> shape = {factors[0]};
      for (std::size_t i = 1; i < factors.size(); ++i) {
        if (world.random.one_in(3))
          shape.back() = shape.back() * factors[i];
        else
          shape.push_back(factors[i]);
      }
      Shape extents;
      for (const Sample& extent : shape) extents.push_back(extent.dim);
      std::vector<Dim> indices = unflatten_index(offset.dim, extents);
      ASSERT_TRUE(world.agrees({flatten_index(indices, extents), offset.values}));

      std::vector<Sample> digits(shape.size());
      for (std::size_t i = shape.size(); i-- > 0;) {
        digits[i] = combine(indices[i], offset, shape[i], plain_remainder);
        offset = combine(0, offset, shape[i], plain_quotient);
        ASSERT_TRUE(world.agrees(digits[i]));
      }
      const std::size_t a = world.random.below(shape.size()), b = world.random.below(shape.size());
      std::swap(indices[a], indices[b]);
      std::swap(extents[a], extents[b]);
      std::swap(digits[a], digits[b]);
      std::swap(shape[a], shape[b]);
      for (std::size_t i = 0; i < shape.size(); ++i) offset = offset * shape[i] + digits[i];
      offset.dim = flatten_index(indices, extents);
      ASSERT_TRUE(world.agrees(offset));
    }
  });
}

}  // namespace
}  // namespace tensorkiln
