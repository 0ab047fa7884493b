#include "quantise/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "expr/build.h"
#include "expr/compute.h"
#include "expr/reduce.h"
#include "runtime/executor.h"

namespace tensorkiln::quantise {
namespace {

using namespace passes;

constexpr std::size_t most_samples = 2;

/// A layer stays in float if its share of the squared error is at least this,
constexpr double least_error_share = 0.04;
/// and this many times its share of the work,
constexpr double least_disproportion = 3;
/// as long as all such layers have no more than this share of the work, and of the weights.
constexpr double most_kept_share = 0.1;

expr::Tensor extreme_of(const expr::Tensor& x, PrimExpr (*fold)(const PrimExpr&, const Axes&)) {
  Axes axes;
  for (const Dim& extent : x.shape()) axes.push_back(expr::reduce_axis(extent));
  return expr::compute_over({}, fold(expr::cast(DType::float32, x(axes)), axes), x->name + ".extreme");
}

std::vector<Tensor> in_port_order(const expr::Function& function, Calibration::Inputs given) {
  std::vector<Tensor> inputs;
  const auto name_of = [](const expr::Input& input) { return input.tensor->name; };
  for (const expr::Input& input : function.inputs) {
    auto entry = given.extract(name_of(input));
    inputs.push_back(entry ? entry.mapped().to(Device()) : Tensor());
  }
  const auto is_missing = [&](std::size_t i) {
    return !inputs[i].defined() && !function.inputs[i].default_value.defined();
  };
  // Choosing outputs may leave inputs unused, so another name is a mistake only beside a missing one.
  for (std::size_t i = 0; i < inputs.size() && !given.empty(); ++i) {
    if (is_missing(i)) {
      fail(ErrorKind::value, "there is no input named '{}'; the inputs are {}", given.begin()->first,
           quoted_list(function.inputs, name_of));
    }
  }
  return inputs;
}

/// The squared relative error of a float output. For any other, the share of elements that differ.
double squared_error(const Tensor& actual, const Tensor& expected) {
  if (!std::ranges::equal(actual.shape(), expected.shape())) return 1;
  if (is_complex(expected.dtype())) return 0;
  const Tensor x = actual.to(DType::float64).contiguous(), y = expected.to(DType::float64).contiguous();
  const double *a = x.data<const double>(), *b = y.data<const double>();
  double difference = 0, size = 0;
  for (std::int64_t i = 0; i < y.numel(); ++i) {
    if (!std::isfinite(a[i] - b[i])) continue;
    difference += is_float(expected.dtype()) ? (a[i] - b[i]) * (a[i] - b[i]) : a[i] != b[i] ? 1 : 0;
    size += is_float(expected.dtype()) ? b[i] * b[i] : 1;
  }
  return size > 0 ? difference / size : 0;
}

/// The model with both forms of each layer, between which a last input chooses.
class Probe {
 public:
  Probe(expr::Function function, std::span<const Layer> layers, std::span<const expr::Tensor> quantised,
        const Observations& observations, compiler::Settings settings)
      : layers_(layers), quantised_(quantised), samples_(observations.samples) {
    switches_ = expr::placeholder({layers.size()}, DType::bool_, "quantised layers");
    function.inputs.push_back({switches_});
    settings.instrument = [&](Module& module) { add_switches(module); };
    executor_.emplace(compiler::compile(function, settings).plan, settings.threads);
    for (const std::vector<Tensor>& sample : samples_) expected_.push_back(run(sample, {}));
  }

  /// With just these layers quantised.
  double error(std::span<const std::size_t> chosen) const {
    double total = 0;
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      const std::vector<Tensor> outputs = run(samples_[i], chosen);
      for (std::size_t k = 0; k < outputs.size(); ++k) total += squared_error(outputs[k], expected_[i][k]);
    }
    return total;
  }

 private:
  std::vector<Tensor> run(std::vector<Tensor> inputs, std::span<const std::size_t> chosen) const {
    const Tensor& switches = inputs.emplace_back(zeros({std::ssize(layers_)}, DType::bool_));
    for (const std::size_t layer : chosen) switches.data<bool>()[layer] = true;
    return executor_.value().run(inputs);
  }

  void add_switches(Module& module) const {
    std::map<MemoryIdentity, std::size_t> positions;
    std::vector<Stage> weights;
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      if (!quantised_[i].defined()) continue;
      positions[identity_of(layers_[i].weight->data())] = i;
      for (const expr::Tensor& part : expr::topological_order(quantised_.subspan(i, 1))) {
        if (part->is_computed())
          weights.emplace_back(Stage{{part->axes(), part->body()}, part}).block = constant_block;
      }
    }
    module.stages.insert(module.stages.begin(), weights.begin(), weights.end());
    isolate_reductions(module, host_target());
    StageList::rewrite_all(module, [&](StageList& stages, Stage& stage) {
      const auto operands = operands_of(stages, stage);
      const auto found =
          operands ? positions.find(identity_of(operands->second->tensor->data())) : positions.end();
      if (found == positions.end()) return;
      const PrimExpr w =
          expr::cast(DType::float32, expr::make_read(quantised_[found->second], operands->second->args));
      const PrimExpr rounded =
          stages.add(".int8", stage.axes, expr::sum(operands->first * w, stage.body->axes));
      stage.body =
          expr::select(switches_(found->second), rounded, stages.add(".float", stage.axes, stage.body));
    });
  }

  std::span<const Layer> layers_;
  std::span<const expr::Tensor> quantised_;
  std::span<const std::vector<Tensor>> samples_;
  expr::Tensor switches_;
  std::optional<runtime::Executor> executor_;
  std::vector<std::vector<Tensor>> expected_;
};

}  // namespace

Observations observe(const expr::Function& function, std::span<const Layer> layers,
                     const std::vector<bool>& wanted, Calibration inputs,
                     const compiler::Settings& settings) {
  expr::Function measuring = function;
  measuring.outputs.clear();
  std::vector<std::size_t> owners;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const Layer::Product& product : wanted[i] ? layers[i].products : std::vector<Layer::Product>()) {
      owners.push_back(i);
      for (const auto fold : {expr::reduce_min, expr::reduce_max})
        measuring.outputs.push_back(
            {std::to_string(measuring.outputs.size()), extreme_of(product.activations, fold)});
    }
  }
  // With nothing to measure, the inputs are still checked.
  const runtime::Executor executor(compiler::compile(measuring, settings).plan, settings.threads);

  Observations observations{.ranges = std::vector<Range>(layers.size())};
  std::int64_t runs = 0;
  for (; auto given = inputs.next(); ++runs) {
    if (settings.progress) settings.progress("calibrating", runs, runs + 1);
    try {
      std::vector<Tensor> sample = in_port_order(function, std::move(*given));
      const std::vector<Tensor> extremes = executor.run(sample);
      for (std::size_t i = 0; i < owners.size(); ++i) {
        auto& [low, high] = observations.ranges[owners[i]];
        const float least = *extremes[2 * i].data<const float>(),
                    most = *extremes[2 * i + 1].data<const float>();
        if (least < low || std::isnan(least)) low = least;
        high = std::max(high, most);
      }
      if (observations.samples.size() == most_samples) continue;
      for (Tensor& input : sample) input = input.defined() ? input.clone() : input;
      observations.samples.push_back(std::move(sample));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::value && error.kind() != ErrorKind::type &&
          error.kind() != ErrorKind::index)
        throw;
      fail(error.kind(), "calibration: item {}: {}", runs, error.what());
    }
  }
  if (runs == 0) fail(ErrorKind::value, "calibration: it has no inputs");
  return observations;
}

// The layers' squared errors nearly add up, so halving a set of layers finds the few that matter in few runs.
std::vector<bool> find_sensitive(const expr::Function& function, std::span<const Layer> layers,
                                 std::span<const expr::Tensor> quantised, const Observations& observations,
                                 compiler::Settings settings) {
  std::vector<std::size_t> all;
  double work = 0, size = 0;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    size += static_cast<double>(layers[i].size());
    work += layers[i].work;
    if (quantised[i].defined()) all.push_back(i);
  }
  std::vector<bool> is_kept(layers.size());
  if (all.size() < 2) return is_kept;
  const Probe probe(function, layers, quantised, observations, std::move(settings));
  const double total = probe.error(all);

  std::vector<std::pair<double, std::size_t>> found;  // Each with the disproportion of its error.
  const auto search = [&](const auto& self, std::span<const std::size_t> set, double share) -> void {
    double least_work = work;
    for (const std::size_t i : set) least_work = std::min(least_work, layers[i].work);
    if (!(share >= least_error_share) || share < least_disproportion * least_work / work) return;
    if (set.size() == 1) return found.push_back({share * work / least_work, set[0]});
    for (const auto half : {set.first(set.size() / 2), set.subspan(set.size() / 2)})
      self(self, half, probe.error(half) / total);
  };
  if (total > 0) search(search, all, 1);

  std::ranges::sort(found, std::greater());
  double spare_work = most_kept_share * work, spare_size = most_kept_share * size;
  for (const auto& [disproportion, i] : found) {
    if (layers[i].work > spare_work || static_cast<double>(layers[i].size()) > spare_size) continue;
    spare_work -= layers[i].work;
    spare_size -= static_cast<double>(layers[i].size());
    is_kept[i] = true;
  }
  return is_kept;
}

}  // namespace tensorkiln::quantise
