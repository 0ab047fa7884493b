#include "program/specialiser.h"

#include <algorithm>

#include "base/error.h"
#include "lower/lower.h"
#include "os/cancellation.h"
#include "os/float_mode.h"
#include "runtime/ports.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::api {
namespace {

constexpr int most_cases = 32, most_questions = 1024;
/// Each case has its own packed weights. The two last used are kept whatever their size.
constexpr std::int64_t most_weight_bytes = std::int64_t{1} << 30;

}  // namespace

Specialiser::Specialiser(const KeptGraph& source, const runtime::Plan& ports, compiler::Settings settings,
                         std::span<const std::string> unranked, std::span<const std::string> defaults_taken,
                         bool assumes)
    : source_(source),
      ports_(ports),
      settings_(std::move(settings)),
      unranked_(runtime::ports_named(ports, unranked)),
      defaults_taken_(runtime::ports_named(ports, defaults_taken)),
      assumes_(assumes) {}

bool Specialiser::applies_to(std::span<const Tensor> inputs) const {
  return defaults_taken_.empty() ||
         std::ranges::any_of(defaults_taken_, [&](std::size_t port) { return inputs[port].defined(); });
}

void Specialiser::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                      runtime::Profile* profile) const {
  Key key;
  for (const std::size_t port : unranked_) key.push_back(runtime::chosen_input(ports_, inputs, port).ndim());
  for (;;) {
    CasePtr next = find(key);
    if (!next) next = compile(key);
    if (!next->is_question) return next->executor.run(inputs, outputs, profile);
    const Tensor answers = next->executor.run(inputs)[0].to(Device());
    key.insert(key.end(), answers.data<std::int64_t>(), answers.data<std::int64_t>() + answers.numel());
  }
}

Specialiser::CasePtr Specialiser::find(const Key& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(cases_, [&](const CasePtr& known) { return known->key == key; });
  if (found == cases_.end()) return nullptr;
  cases_.splice(cases_.begin(), cases_, found);
  return cases_.front();
}

Specialiser::CasePtr Specialiser::compile(const Key& key) const {
  std::unique_lock lock(compiling_, std::defer_lock);
  if (getpid() == process_) {
    poll_until([&] { return lock.try_lock(); });
    if (!lock.owns_lock()) lock.lock();
  }
  if (CasePtr meanwhile = find(key)) return meanwhile;
  const FloatMode mode;
  graph::Specialisation late{.key = {key.begin() + std::ssize(unranked_), key.end()}, .assumes = assumes_};
  for (std::size_t k = 0; k < unranked_.size(); ++k)
    late.ranks[ports_.inputs[unranked_[k]].desc.name] = key[k];
  const std::shared_ptr<const graph::Graph> graph = source_.restore();
  compiler::Compiled compiled = compiler::compile(graph::lower(*graph, {}, late), settings_);
  std::int64_t bytes = 0;
  for (const Tensor& constant : compiled.plan.constants) bytes += constant.nbytes();
  auto added =
      std::make_shared<const Case>(Case{key, runtime::Executor(std::move(compiled.plan), settings_.threads),
                                        !late.needs.empty(), std::move(compiled.report), bytes});
  keep(added);
  return added;
}

void Specialiser::keep(const CasePtr& added) const {
  const std::scoped_lock lock(mutex_);
  compiled_ += added->is_question ? 0 : 1;
  cases_.push_front(added);
  int cases = 0, questions = 0;
  std::int64_t bytes = 0;
  cases_.remove_if([&](const CasePtr& known) {
    bytes += known->weight_bytes;
    const bool is_too_many = known->is_question ? ++questions > most_questions : ++cases > most_cases;
    return is_too_many || (cases > 2 && bytes > most_weight_bytes && known->weight_bytes > 0);
  });
}

void Specialiser::add_to(runtime::VariantsReport& report) const {
  const std::scoped_lock lock(mutex_);
  report.compiled += compiled_;
  for (const CasePtr& known : cases_) {
    if (!known->is_question) report.kept.push_back({false, !assumes_, known->key, known->report});
  }
}

bool Specialiser::is_unused() const {
  const std::scoped_lock lock(mutex_);
  return cases_.empty();
}

void Specialiser::release_memory() const {
  const std::scoped_lock lock(mutex_);
  for (const CasePtr& known : cases_) known->executor.release_memory();
}

}  // namespace tensorkiln::api
