#include "program/variants.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "compiler/pipeline.h"
#include "formats/kiln/kiln.h"
#include "os/cancellation.h"
#include "os/float_mode.h"
#include "program/port_descs.h"
#include "runtime/ports.h"
#include "runtime/release.h"
#include "runtime/serialize.h"

namespace tensorkiln::program {
namespace {

/// The variants that compute outputs, and the rest: those that compute a key, and those that failed.
constexpr int most_variants = 32, most_others = 1024;
/// For constants that variants do not share with the program. The last two are kept whatever their size.
constexpr std::int64_t most_own_bytes = std::int64_t{1} << 30;

/// What the graph's operators say of these values, which may be nothing but their names.
std::vector<TensorDesc> declared_outputs(const graph::Graph& graph, std::span<const std::string> names) {
  std::unordered_map<std::string_view, TensorDesc> declared;
  for (const graph::Input& input : graph.inputs) declared.emplace(input.desc.name, input.desc);
  for (const graph::Operator& op : graph.operators) {
    for (const TensorDesc& output : op.outputs) declared.emplace(output.name, output);
  }
  std::vector<TensorDesc> outputs;
  for (const std::string& name : names) outputs.emplace_back(declared[name]).name = name;
  return outputs;
}

std::vector<std::size_t> unranked_ports(const graph::Graph& graph) {
  std::vector<std::size_t> ports;
  for (std::size_t port = 0; port < graph.inputs.size(); ++port) {
    if (!graph.inputs[port].has_shape) ports.push_back(port);
  }
  return ports;
}

/// Whether a plan for the CPU has so little code that nobody would notice it being compiled again. One that
/// updates an input is kept, since with other sizes it might not.
bool is_small(const runtime::Plan& plan) {
  constexpr std::size_t most_kernels = 12;
  bool updates = false;
  runtime::for_each_update(plan.steps, [&](const runtime::Update&, bool) { updates = true; });
  return !updates && plan.device.is_cpu() && plan.code.entries.size() <= most_kernels;
}

/// The named sizes among the last few of a large input that are too short to fill a vector, as the
/// channels of a picture or the coordinates of a point are. So too for inputs that would make such a tensor
/// if they were broadcast together.
std::map<std::string, std::int64_t> short_last_sizes(const runtime::Plan& plan,
                                                     std::span<const Tensor> inputs) {
  constexpr std::int64_t least_elements = 1 << 16, longest = 4;
  const auto is_given = [&](std::size_t port) {
    return inputs[port].defined() && inputs[port].shape().size() == plan.inputs[port].desc.shape.size();
  };
  std::map<std::string, std::int64_t> sizes;
  const auto add = [&](std::size_t port, IntList whole) {
    const Shape& shape = plan.inputs[port].desc.shape;
    for (std::size_t k = 1; k <= shape.size() && whole[whole.size() - k] <= longest; ++k) {
      if (const Dim& size = shape[shape.size() - k]; !size.is_constant())
        sizes[size.str()] = inputs[port].shape()[shape.size() - k];
    }
  };
  AxisArray all;
  std::size_t rank = 0;
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    if (!is_given(port)) continue;
    const IntList shape = inputs[port].shape();
    if (inputs[port].numel() >= least_elements) add(port, shape);
    for (std::size_t k = 1; k <= shape.size(); ++k)
      all[all.size() - k] = std::max(k <= rank ? all[all.size() - k] : 0, shape[shape.size() - k]);
    rank = std::max(rank, shape.size());
  }
  const IntList broadcast = std::span(all).last(rank);
  if (std::accumulate(broadcast.begin(), broadcast.end(), 1.0, std::multiplies()) < least_elements)
    return sizes;
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    if (is_given(port)) add(port, broadcast);
  }
  return sizes;
}

/// Gives each later use of a dimension name a new name, with the same range.
void separate_dims(std::span<const detail::SharedDim> shared_dims, graph::Graph& graph) {
  std::unordered_set<std::string> taken;
  for (const graph::Input& input : graph.inputs) {
    for (const Dim& size : input.desc.shape) taken.insert(size.str());
  }
  for (const auto& [first, later] : shared_dims) {
    TensorDesc& desc = graph.inputs[later.port].desc;
    const std::string shared = desc.shape[later.index].str();
    std::string name = fmt::format("{}.{}", desc.name, later.index);
    while (!taken.insert(name).second) name += '\'';
    desc.shape[later.index] = Dim(name);
    const auto range = std::ranges::find(desc.ranges, shared, &decltype(desc.ranges)::value_type::first);
    if (range != desc.ranges.end()) desc.ranges.emplace_back(name, DimRange(range->second));
  }
  for (graph::Input& input : graph.inputs) {
    std::erase_if(input.desc.ranges, [&](const auto& range) {
      return std::ranges::count(input.desc.shape, Dim(range.first)) == 0;
    });
  }
}

/// Whether the graph and the key alone caused the error, so that compiling again would only repeat it.
bool is_permanent(ErrorKind kind) {
  return kind == ErrorKind::value || kind == ErrorKind::type || kind == ErrorKind::index ||
         kind == ErrorKind::overflow || kind == ErrorKind::unsupported;
}

void warn_of_no_code(const SaveOptions& options, std::string_view reason) {
  const std::string message = fmt::format(
      "the file will hold no code, so it needs the compiler, and libtensorkiln_runtime will refuse it: {}",
      reason);
  options.warn ? options.warn(message) : fmt::print(stderr, "tensorkiln: warning: {}\n", message);
}

}  // namespace

graph::LowerOptions lower_options(const CompileOptions& options) {
  graph::LowerOptions result{.shapes = options.shapes, .outputs = options.outputs};
  for (const auto& [name, range] : options.dims) result.dims[name] = {range.low, range.high};
  return result;
}

compiler::Settings settings_for(const CompileOptions& options) {
  return {.disable = options.disable,
          .threads = options.threads,
          .cache = options.cache,
          .device = options.device};
}

runtime::SavedCode compile_code(const graph::Graph& graph, const graph::LowerOptions& options,
                                const compiler::Settings& settings, std::string& needs) {
  const FloatMode mode;
  graph::Specialisation specialisation{.takes_defaults = true};
  const expr::Function function = graph::lower(graph, options, specialisation);
  const bool is_complete = specialisation.needs.empty();
  compiler::Compiled compiled =
      compiler::compile(is_complete ? function : expr::Function{function.inputs}, settings);
  describe_ports(graph, options.dims, compiled.plan);
  if (!is_complete) {
    needs = "its structure depends on " + specialisation.needs;
    compiled.plan.outputs = declared_outputs(graph, graph::output_names(graph, options));
    compiled.report = {.deferred_because = needs};
    specialisation.defaults_taken.clear();
  }
  return {.plan = std::move(compiled.plan),
          .packing = std::move(compiled.packing),
          .metadata = {graph.metadata.begin(), graph.metadata.end()},
          .report = std::move(compiled.report),
          .defaults_taken = std::move(specialisation.defaults_taken),
          .has_assumed = specialisation.has_assumed};
}

Variants::Variants(const detail::ProgramState& program, graph::Graph graph, runtime::SavedCode code,
                   compiler::Settings settings)
    : program_(program),
      settings_(std::move(settings)),
      unranked_(unranked_ports(graph)),
      is_quick_to_compile_(is_small(program.executor.plan()) && unranked_.empty()),
      store_(std::move(graph), std::move(code.graph_ids), program.executor.plan(), std::move(code.packing)) {}

const Variants& Variants::of(const Program& program) {
  const auto* variants =
      dynamic_cast<const Variants*>(detail::ProgramAccess::state(program).recompiler.get());
  if (variants == nullptr)
    fail(ErrorKind::unsupported, "libtensorkiln_runtime loaded this program, with no graph");
  return *variants;
}

void Variants::run(const detail::FailedGuards& failed, std::span<const Tensor> inputs,
                   std::span<Tensor> outputs, runtime::Profile* profile) const {
  Key key{.separates_dims = failed.shared_dim != nullptr, .is_general = failed.assumption.has_value()};
  for (const std::size_t port : unranked_)
    key.values.push_back(runtime::chosen_input(program_.executor.plan(), inputs, port).ndim());
  try {
    run(std::move(key), inputs, outputs, profile);
  } catch (const Error& error) {
    const bool is_about_sizes = error.kind() == ErrorKind::value || error.kind() == ErrorKind::unsupported;
    if (failed.shared_dim == nullptr || !is_about_sizes) throw;
    fail(ErrorKind::value, "{}; taken as it is, {}", program_.describe_conflict(*failed.shared_dim, inputs),
         error.what());
  }
}

bool Variants::try_quicker(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                           runtime::Profile* profile) const {
  if (!is_quick_to_compile_) return false;
  const Key key{.fixed = short_last_sizes(program_.executor.plan(), inputs)};
  if (key.fixed.empty()) return false;
  // If these sizes are wrong, the program's own plan says so in its own terms.
  const VariantPtr variant = find_or_compile(key, inputs);
  return !variant->error && variant->computes_outputs &&
         !variant->executor->try_run(inputs, outputs, profile);
}

void Variants::run(Key key, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   runtime::Profile* profile) const {
  for (;;) {
    const VariantPtr variant = find_or_compile(key, inputs);
    Tensor values;
    const std::optional<Error> stopped = variant->error ? variant->error
                                         : variant->computes_outputs
                                             ? variant->executor->try_run(inputs, outputs, profile)
                                             : variant->executor->try_run(inputs, {&values, 1});
    if (stopped) {
      if (stopped->kind() != ErrorKind::unsupported || key.is_general) throw Error(*stopped);
      // The general lowering may need other values.
      key.is_general = true;
      key.values.resize(unranked_.size());
    } else if (variant->computes_outputs) {
      return;
    } else {
      values = values.to(Device());
      std::copy_n(values.data<std::int64_t>(), values.numel(), std::back_inserter(key.values));
    }
  }
}

Variants::VariantPtr Variants::find(const Key& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(table_, key, &Variant::key);
  if (found == table_.end()) return nullptr;
  table_.splice(table_.begin(), table_, found);
  return table_.front();
}

Variants::VariantPtr Variants::find_or_compile(const Key& key, std::span<const Tensor> inputs) const {
  if (VariantPtr known = find(key)) return known;
  std::unique_lock lock(compiling_, std::defer_lock);
  if (fork_count() == fork_count_) {
    poll_until([&] { return lock.try_lock(); });
    if (!lock.owns_lock()) lock.lock();
  }
  if (VariantPtr meanwhile = find(key)) return meanwhile;
  VariantPtr added;
  try {
    added = std::make_shared<const Variant>(compile(key, inputs));
  } catch (const Error& error) {
    if (!is_permanent(error.kind())) throw;
    added = std::make_shared<const Variant>(Variant{.key = key, .error = error});
  }
  insert(added);
  store_.trim();
  return added;
}

Variants::Variant Variants::compile(const Key& key, std::span<const Tensor> inputs) const {
  const FloatMode mode;
  auto [graph, known, packing] = store_.snapshot();
  if (key.separates_dims) separate_dims(program_.shared_dims, graph);
  graph::Specialisation specialisation{.key = {key.values.begin() + std::ssize(unranked_), key.values.end()},
                                       .assumes = !key.is_general};
  for (std::size_t i = 0; i < unranked_.size(); ++i)
    specialisation.ranks[graph.inputs[unranked_[i]].desc.name] = key.values[i];
  compiler::Settings settings = settings_;
  settings.weights = &known;
  graph::LowerOptions options;
  for (const auto& [name, size] : key.fixed) options.dims[name] = {size, size};
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    if (!inputs[port].defined()) continue;
    const IntList shape = inputs[port].shape();
    options.example_shapes[program_.executor.plan().inputs[port].desc.name].assign(shape.begin(),
                                                                                   shape.end());
  }
  compiler::Compiled compiled = compiler::compile(graph::lower(graph, options, specialisation), settings);

  Variant variant{
      .key = key, .computes_outputs = specialisation.needs.empty(), .report = std::move(compiled.report)};
  if (variant.computes_outputs) describe_ports(graph, {}, compiled.plan);
  const runtime::Executor& executor = variant.executor.emplace(std::move(compiled.plan), settings.threads);
  variant.own_bytes = std::max<std::int64_t>(store_.add(executor.plan(), compiled.packing), 0);
  return variant;
}

void Variants::insert(const VariantPtr& added) const {
  const std::scoped_lock lock(mutex_);
  compiled_ += added->computes_outputs ? 1 : 0;
  table_.push_front(added);
  int variants = 0, others = 0;
  std::int64_t bytes = 0;
  table_.remove_if([&](const VariantPtr& known) {
    bytes += known->own_bytes;
    const bool is_too_many = known->computes_outputs ? ++variants > most_variants : ++others > most_others;
    return is_too_many || (variants > 2 && bytes > most_own_bytes && known->own_bytes > 0);
  });
}

std::vector<runtime::Section> Variants::save(const SaveOptions& options) const {
  const runtime::Plan& plan = program_.executor.plan();
  const std::string target = choose_target(options.target).name;
  runtime::ProgramNotes notes = program_.notes;
  if (!plan.device.is_cpu()) {
    notes.needs = "it runs on " + notes.device;
    if (!options.target.empty())
      fail(ErrorKind::value, "save: the target '{}' is a CPU, but the program runs on {}", target,
           notes.device);
  }
  auto [graph, known, packing] = store_.snapshot();
  std::vector<runtime::Section> sections = kiln::graph_sections(graph, {});
  if (!notes.needs.empty()) {
    warn_of_no_code(options, notes.needs);
    sections.emplace_back(runtime::program_section, runtime::write_notes(notes));
    return sections;
  }

  runtime::SavedCode code;
  if (options.target.empty() ? is_best_for_host(plan.code.target, program_.report.has_dots)
                             : target == plan.code.target) {
    code = {.plan = plan,
            .packing = std::move(packing),
            .metadata = {graph.metadata.begin(), graph.metadata.end()},
            .report = program_.report,
            .has_assumed = program_.has_assumed};
    for (const std::size_t port : program_.defaults_taken)
      code.defaults_taken.push_back(plan.inputs[port].desc.name);
  } else {
    compiler::Settings settings = settings_;
    settings.target = options.target;
    settings.defers_packing = true;
    known.forms.clear();
    known.panel_widths.clear();
    settings.weights = &known;
    code = compile_code(graph, {}, settings, notes.needs);
  }
  code.graph_ids = store_.ids();
  code.drop_packed();
  std::string bytes = runtime::serialize(code, sections.back());
  notes.release = release();
  notes.target = code.plan.code.target;
  notes.has_dots = code.report.has_dots;
  sections.emplace_back(runtime::program_section, runtime::write_notes(notes));
  sections.emplace_back(runtime::code_section, std::move(bytes));
  return sections;
}

std::optional<runtime::VariantsReport> Variants::report() const {
  const std::scoped_lock lock(mutex_);
  if (compiled_ == 0 && program_.notes.needs.empty() && program_.defaults_taken.empty()) return std::nullopt;
  runtime::VariantsReport result{.compiled = compiled_};
  for (const VariantPtr& known : table_) {
    const Key& key = known->key;
    if (known->computes_outputs)
      result.kept.push_back({key.separates_dims, key.is_general, key.values, known->report});
  }
  return result;
}

void Variants::release_memory() const {
  const std::scoped_lock lock(mutex_);
  for (const VariantPtr& known : table_) {
    if (known->executor) known->executor->release_memory();
  }
}

}  // namespace tensorkiln::program
