#include "runtime/saved_program.h"

#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "base/protobuf.h"
#include "base/rounding.h"
#include "runtime/program_state.h"
#include "runtime/release.h"
#include "runtime/serialize.h"
#include "target/target.h"
#include "tensor/packed_elements.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln {
namespace runtime {
namespace {

constexpr std::string_view needs_compiler = "needs the compiler, which libtensorkiln_runtime lacks";

ProgramNotes read_notes(std::string_view message) {
  ProgramNotes notes;
  try {
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: notes.release = fields.bytes(); break;
        case 2: notes.target = fields.bytes(); break;
        case 3: notes.needs = fields.bytes(); break;
        case 4: notes.device = fields.bytes(); break;
        case 5: notes.disable.emplace_back(fields.bytes()); break;
        case 6: notes.unused_inputs.emplace_back(fields.bytes()); break;
        case 7: notes.names_are_hints = fields.integer() != 0; break;
        case 8: notes.has_dots = fields.integer() != 0; break;
        default: break;
      }
    }
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "its section 'program' is not a well-formed protobuf message");
  }
  return notes;
}

class NoCompiler final : public detail::Recompiler {
 public:
  explicit NoCompiler(const detail::ProgramState& program) : program_(program) {}

  void run(const detail::FailedGuards& failed, std::span<const Tensor> inputs, std::span<Tensor>,
           Profile*) const override {
    if (failed.assumption)
      fail(ErrorKind::unsupported, "{}; this case {}", failed.assumption->what(), needs_compiler);
    if (failed.fed_default != nullptr) {
      fail(ErrorKind::unsupported, "the code was compiled for the default value of '{}'; feeding it {}",
           failed.fed_default->name, needs_compiler);
    }
    // This one is usually the caller's mistake, so it is a ValueError.
    fail(ErrorKind::value, "{}; if the model lets sizes with one name differ, that {}",
         program_.describe_conflict(*failed.shared_dim, inputs), needs_compiler);
  }

  std::vector<Section> save(const SaveOptions&) const override {
    fail(ErrorKind::unsupported, "saving a program {}", needs_compiler);
  }

 private:
  const detail::ProgramState& program_;
};

Program load_without_compiler(const ProgramFile& file, const LoadOptions& options) {
  if (const std::string obstacle = file.obstacle(options.device.value_or(Device())); !obstacle.empty())
    fail(ErrorKind::unsupported, "it {}: {}", needs_compiler, obstacle);
  SavedCode code = file.load_code(options.threads);
  auto state = std::make_shared<detail::ProgramState>(code, file.notes, options.threads);
  state->recompiler = std::make_unique<const NoCompiler>(*state);
  return Program(std::move(state));
}

constinit Loader current_loader = load_without_compiler;

Program load_file(const Bytes& bytes, std::string_view subject, const LoadOptions& options) {
  detail::check_threads(options.threads, "load");
  ProgramFile file{read_container(bytes, subject)};
  try {
    if (const auto notes = file.sections.find(program_section); notes != file.sections.end())
      file.notes = read_notes(notes->second.view);
    return current_loader(file, options);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", subject, error.what());
  }
}

}  // namespace

std::string write_notes(const ProgramNotes& notes) {
  std::string message;
  protozero::pbf_writer out(message);
  out.add_string(1, notes.release);
  out.add_string(2, notes.target);
  out.add_string(3, notes.needs);
  out.add_string(4, notes.device);
  for (const std::string& pass : notes.disable) out.add_string(5, pass);
  for (const std::string& input : notes.unused_inputs) out.add_string(6, input);
  out.add_bool(7, notes.names_are_hints);
  out.add_bool(8, notes.has_dots);
  return message;
}

std::string ProgramFile::obstacle(Device device) const {
  if (!notes.needs.empty()) return notes.needs;
  if (!sections.contains(code_section) || !sections.contains(weights_section))
    return "it holds a graph and no code; write it with Program.save or 'tensorkiln compile'";
  if (!device.is_cpu()) return fmt::format("its code is for a CPU, not for {}", device.str());
  if (notes.release != release())
    return fmt::format("its code is for release {}, and this is {}", notes.release, release());
  if (!host_runs(notes.target))
    return fmt::format("its code is for the target '{}', which this CPU cannot run", notes.target);
  return {};
}

// Weights of a few megabytes would have small pages, which take longer to fault in, and miss the TLB in every
// run.
std::vector<Tensor> WeightPacking::run(int threads) const {
  if (plan.outputs.empty()) return {};
  constexpr std::int64_t alignment = 64, least = 16 << 10, most = 16 << 20;
  const auto shape_of = [](const TensorDesc& output) {
    std::vector<std::int64_t> shape;
    shape.reserve(output.shape.size());
    for (const Dim& size : output.shape) shape.push_back(size.is_constant() ? size.value() : 0);
    return shape;
  };
  std::vector<std::int64_t> offsets = {0};
  for (const TensorDesc& output : plan.outputs) {
    const std::int64_t bytes = checked_numel(shape_of(output), output.dtype) * itemsize(output.dtype);
    offsets.push_back(offsets.back() + (bytes < least || bytes > most ? 0 : round_up(bytes, alignment)));
  }
  const Tensor block = empty({offsets.back()}, DType::uint8);
  std::vector<Tensor> results(plan.outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (offsets[i + 1] == offsets[i]) continue;
    results[i] = from_blob(block.data<std::uint8_t>() + offsets[i], shape_of(plan.outputs[i]),
                           plan.outputs[i].dtype, [block](void*) {});
  }
  Executor(plan, threads).run({}, results);
  return results;
}

void SavedCode::drop_packed() {
  for (std::size_t i = 0; i < packing.outputs.size(); ++i) {
    if (packing.outputs[i] >= 0) plan.constants[i] = {};
  }
}

void SavedCode::pack(int threads) {
  std::vector<Tensor>& constants = plan.constants;
  // First, since each is in memory twice while it is copied.
  for (Tensor& constant : constants) {
    if (constant.defined()) constant = detached(constant);
  }
  for (Plan::Input& input : plan.inputs) {
    if (input.default_value.defined()) input.default_value = detached(input.default_value);
  }
  const std::vector<Tensor> packed = packing.run(threads);
  for (std::size_t i = 0; i < constants.size(); ++i) {
    if (constants[i].defined()) continue;
    if (i >= packing.outputs.size() || static_cast<std::size_t>(packing.outputs[i]) >= packed.size())
      fail(ErrorKind::value, "its code reads a constant that it does not have");
    constants[i] = packed[packing.outputs[i]];
  }
}

SavedCode ProgramFile::load_code(int threads) const {
  SavedCode code = deserialize_code(sections.at(code_section).view, sections.at(weights_section).view);
  code.pack(threads);
  return code;
}

void set_loader(Loader loader) { current_loader = loader; }

}  // namespace runtime

Program load(const std::filesystem::path& path, const LoadOptions& options) {
  return FileWatch().during([&] {
    return runtime::load_file(map_file(path.string(), "a .kiln file"), fmt::format("'{}'", path.string()),
                              options);
  });
}

Program load(std::span<const std::byte> bytes, const LoadOptions& options) {
  return runtime::load_file({{reinterpret_cast<const char*>(bytes.data()), bytes.size()}},
                            "the program's data", options);
}

}  // namespace tensorkiln
