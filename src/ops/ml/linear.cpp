// Linear models and support vector machines.
#include <algorithm>
#include <numeric>

#include "expr/operation.h"
#include "ops/ml/ml.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::ops::ml {
namespace {

using Integers = std::vector<std::int64_t>;

/// An attribute with that many rows, each as long as a sample.
expr::Tensor rows_of(Call& call, std::string_view name, std::int64_t rows, const expr::Tensor& x) {
  const std::int64_t count = std::ssize(call.reals(name));
  if (rows < 1 || count % rows != 0)
    fail(ErrorKind::value, "the attribute '{}' has {} values, which do not make {} rows", name, count, rows);
  call.shape_env.require_equal(x.shape()[1], count / rows, "X has another number of features than the model");
  return floats(call, name, {rows, count / rows});
}

/// `finish(sum(term(x[i, k], rows[j, k])), j)` for each sample i and row j.
expr::Tensor pairwise(const expr::Tensor& x, const expr::Tensor& rows,
                      FunctionRef<PrimExpr(const PrimExpr&, const Dim&)> finish,
                      PrimExpr (*term)(const PrimExpr&, const PrimExpr&) = expr::operator*) {
  const auto element = [&](const Indices& i) {
    const Dim k = expr::reduce_axis(rows.shape()[1]);
    return finish(sum(term(x(i[0], k), rows(i[1], k)), {k}), i[1]);
  };
  return expr::compute({x.shape()[0], rows.shape()[0]}, element, "scores");
}

expr::Tensor linear_scores(Call& call, std::int64_t count) {
  const expr::Tensor x = samples(call), weights = rows_of(call, "coefficients", count, x);
  const expr::Tensor bias =
      call.reals("intercepts").empty() ? expr::Tensor() : floats(call, "intercepts", {count});
  return pairwise(x, weights,
                  [&](const PrimExpr& dot, const Dim& j) { return bias.defined() ? dot + bias(j) : dot; });
}

Integers class_labels(const Call& call) {
  Integers labels = call.integers("classlabels_ints");
  if (labels.empty()) fail(ErrorKind::value, "there are no class labels");
  return labels;
}

Tensors linear_classifier(Call& call) {
  const Integers labels = class_labels(call);
  const std::int64_t intercepts = std::ssize(call.reals("intercepts")),
                     count = intercepts > 0 ? intercepts : std::ssize(labels);
  if (std::ssize(labels) != std::max<std::int64_t>(count, 2))
    fail(ErrorKind::value, "there are {} class labels for {} scores", labels.size(), count);
  const expr::Tensor scores = linear_scores(call, count);
  if (count > 1) return {best_labels(labels, scores), transformed(transform_of(call), scores)};
  return {labels_by(labels, scores, [&](const Dim& row) { return gt(scores(row, 0), 0); }),
          for_two_classes(transform_of(call), scores, true)};
}

// Support vector machines, as LIBSVM defines them

expr::Tensor kernel_values(Call& call, const expr::Tensor& x, std::int64_t count) {
  const expr::Tensor vectors = rows_of(call, "support_vectors", count, x);
  std::vector<double> parameters = call.reals("kernel_params");
  if (!parameters.empty() && parameters.size() != 3)
    fail(ErrorKind::value, "kernel_params must have gamma, coef0 and the degree");
  parameters.resize(3);
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  const std::string_view kernel = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kernel == "RBF") {
    return pairwise(
        x, vectors, [&](const PrimExpr& distance, const Dim&) { return expr::exp(distance * -gamma); },
        [](const PrimExpr& a, const PrimExpr& b) { return (a - b) * (a - b); });
  }
  return pairwise(x, vectors, [&](const PrimExpr& dot, const Dim&) {
    const PrimExpr s = dot * gamma + offset;
    if (kernel != "POLY") return kernel == "LINEAR" ? dot : expr::tanh(s);
    return degree == 2 ? s * s : degree == 3 ? s * s * s : pow(s, degree);
  });
}

/// With no support vectors, each score has a row of coefficients.
expr::Tensor primal_scores(Call& call, const expr::Tensor& x, std::int64_t count) {
  const std::vector<double> rho = call.reals("rho");
  if (rho.empty()) fail(ErrorKind::value, "rho is empty");
  return pairwise(x, rows_of(call, "coefficients", count, x),
                  [&](const PrimExpr& dot, const Dim&) { return dot + rho[0]; });
}

expr::Tensor svm_regressor(Call& call) {
  const expr::Tensor x = samples(call);
  const std::int64_t vectors = call.integer("n_supports", 0);
  transform_of(call);  // ONNX Runtime applies none.
  expr::Tensor scores;
  if (vectors > 0) {
    const expr::Tensor rho = floats(call, "rho", {1});
    scores = pairwise(kernel_values(call, x, vectors), floats(call, "coefficients", {1, vectors}),
                      [&](const PrimExpr& dot, const Dim&) { return dot + rho(0); });
  } else {
    scores = primal_scores(call, x, 1);
  }
  if (!call.flag("one_class")) return scores;
  return map(scores, [](const PrimExpr& s) { return select(gt(s, 0), zero_like(s) + 1, -1); }, "side");
}

/// The pairs of classes, each with its lower one first.
struct Pairs {
  explicit Pairs(std::int64_t classes) {
    for (std::int64_t i = 0; i < classes; ++i) {
      for (std::int64_t j = i + 1; j < classes; ++j) {
        firsts.push_back(i);
        seconds.push_back(j);
      }
    }
  }

  Integers firsts, seconds;
};

/// For each pair of classes, a score that is positive for the first.
expr::Tensor pair_scores(Call& call, const expr::Tensor& x, const Integers& per_class, const Pairs& pairs) {
  const std::int64_t classes = std::ssize(per_class),
                     vectors = std::reduce(per_class.begin(), per_class.end());
  const expr::Tensor values = kernel_values(call, x, vectors),
                     coefficients = floats(call, "coefficients", {classes - 1, vectors});
  // Each class's vectors give it a sum against each other class.
  Tensors sums;
  std::int64_t start = 0;
  for (const std::int64_t count : per_class) {
    sums.push_back(pairwise(slice_axis(values, 1, start, count), slice_axis(coefficients, 1, start, count),
                            [](const PrimExpr& dot, const Dim&) { return dot; }));
    start += count;
  }
  const std::int64_t count = std::ssize(pairs.firsts);
  const expr::Tensor all = stack(call, sums, 1), rho = floats(call, "rho", {count}),
                     first = constant_of(pairs.firsts, {count}, "first"),
                     second = constant_of(pairs.seconds, {count}, "second");
  const auto element = [&](const Indices& i) {
    const PrimExpr a = first(i[1]), b = second(i[1]);
    return all(i[0], a, b - 1) + all(i[0], b, a) + rho(i[1]);
  };
  return expr::compute({x.shape()[0], count}, element, "scores");
}

expr::Tensor votes_for(const expr::Tensor& scores, const Pairs& pairs, std::int64_t classes) {
  const std::int64_t count = std::ssize(pairs.firsts);
  const expr::Tensor first = constant_of(pairs.firsts, {count}, "first", DType::int32),
                     second = constant_of(pairs.seconds, {count}, "second", DType::int32);
  const auto element = [&](const Indices& i) {
    const Dim k = expr::reduce_axis(count);
    const PrimExpr winner = select(gt(scores(i[0], k), 0), first(k), second(k));
    return sum(cast(DType::int32, eq(winner, expr::cast(DType::int32, i[1]))), {k});
  };
  return expr::compute({scores.shape()[0], classes}, element, "votes");
}

expr::Tensor probabilities(Call& call, const expr::Tensor& scores, std::int64_t classes) {
  const std::int64_t count = scores.shape()[1].value();
  const expr::Tensor a = floats(call, "prob_a", {count}), b = floats(call, "prob_b", {count});
  const auto platt = [&](const Indices& i) {
    constexpr double least = 1e-7;
    return minimum(maximum(expr::sigmoid(-(scores(i) * a(i[1]) + b(i[1]))), least), 1 - least);
  };
  return expr::host_call({"couple_pairs"}, {expr::compute(scores.shape(), platt, "pairwise")},
                         {{DType::float32, {scores.shape()[0], classes}}})[0];
}

Tensors svm_classifier(Call& call) {
  const expr::Tensor x = samples(call);
  const Integers labels = class_labels(call), per_class = call.integers("vectors_per_class");
  const std::int64_t classes = std::ssize(labels);
  const Transform transform = transform_of(call);
  if (std::ranges::all_of(per_class, [](std::int64_t count) { return count == 0; })) {
    const expr::Tensor scores = primal_scores(call, x, classes), best = best_of(scores);
    const bool is_share = std::ranges::all_of(call.reals("coefficients"), [](double c) { return c >= 0; });
    const auto choose = [&](const Dim& row) {
      if (classes != 2 || call.has("prob_a")) return best(row, 0);
      const PrimExpr top = maximum(scores(row, 0), scores(row, 1));
      return select(is_share ? ge(top, 0.5) : gt(top, 0), 1, best(row, 0));
    };
    return {labels_by(labels, scores, choose), transformed(transform, scores)};
  }
  const std::int64_t values = std::ssize(call.reals("support_vectors"));
  const auto is_possible = [&](std::int64_t count) { return count >= 0 && count <= values; };
  if (classes < 2 || std::ssize(per_class) != classes || !std::ranges::all_of(per_class, is_possible))
    fail(ErrorKind::value, "vectors_per_class must have a count for each of two or more classes");
  if (std::ssize(call.reals("rho")) != classes * (classes - 1) / 2)
    fail(ErrorKind::value, "rho must have a value for each pair of classes");
  const Pairs pairs(classes);
  const expr::Tensor scores = pair_scores(call, x, per_class, pairs),
                     chosen = best_labels(labels, votes_for(scores, pairs, classes));
  if (!call.reals("prob_a").empty())
    return {chosen, transformed(transform, probabilities(call, scores, classes))};
  return {chosen, classes == 2 ? for_two_classes(transform, scores, transform != Transform::none)
                               : transformed(transform, scores)};
}

}  // namespace

void define_linear_models(Table& table) {
  table.add(row("LinearClassifier", 1, "X -> Y Z",
                "classlabels_ints coefficients intercepts multi_class post_transform"),
            linear_classifier);
  table.add(row("LinearRegressor", 1, "X -> Y", "coefficients intercepts post_transform targets"),
            [](Call& call) {
              return transformed(transform_of(call), linear_scores(call, call.integer("targets", 1)));
            });
  table.add(row("SVMClassifier", 1, "X -> Y Z",
                "classlabels_ints coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
                "support_vectors vectors_per_class"),
            svm_classifier);
  table.add(
      row("SVMRegressor", 1, "X -> Y",
          "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors"),
      svm_regressor);
}

}  // namespace tensorkiln::ops::ml
