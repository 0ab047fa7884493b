#include "runtime/load.h"

#include "base/error.h"
#include "runtime/ports.h"
#include "runtime/program_state.h"
#include "runtime/release.h"
#include "runtime/serialize.h"
#include "runtime/shared_dims.h"
#include "target/target.h"

namespace tensorkiln {
namespace runtime {
namespace {

constexpr std::string_view needs_compiler = "needs the compiler, which libtensorkiln_runtime lacks";

class NoCompiler final : public detail::Recompiler {
 public:
  NoCompiler(const SavedCode& code, const ProgramNotes& notes)
      : defaults_taken_(ports_named(code.plan, code.defaults_taken)), has_assumed_(code.has_assumed) {
    if (notes.names_are_hints) ties_ = ties_of(code.plan);
  }

  void run(const Executor& usual, std::span<const Tensor> inputs, std::span<Tensor> outputs,
           Profile* profile) const override {
    for (const std::size_t port : defaults_taken_) {
      if (!inputs[port].defined()) continue;
      fail(ErrorKind::unsupported, "the code was compiled for the default value of '{}'; feeding it {}",
           usual.plan().inputs[port].desc.name, needs_compiler);
    }
    try {
      usual.run(inputs, outputs, profile);
    } catch (const Error& error) {
      // That is usually the caller's mistake, so it stays an error of the value.
      if (error.kind() == ErrorKind::value && find_broken(ties_, usual.plan(), inputs) != nullptr) {
        fail(ErrorKind::value, "{}; if the model lets sizes with one name differ, that {}", error.what(),
             needs_compiler);
      }
      if (error.kind() != ErrorKind::unsupported || !has_assumed_) throw;
      fail(ErrorKind::unsupported, "{}; this case {}", error.what(), needs_compiler);
    }
  }

  std::vector<Section> save(const SaveOptions&) const override {
    fail(ErrorKind::unsupported, "saving a program {}", needs_compiler);
  }

 private:
  std::vector<std::size_t> defaults_taken_;  ///< Ports.
  std::vector<SharedDim> ties_;
  bool has_assumed_;
};

Program load_without_compiler(const ProgramFile& file, const LoadOptions& options) {
  if (const std::string obstacle = file.obstacle(options.device.value_or(Device())); !obstacle.empty())
    fail(ErrorKind::unsupported, "it {}: {}", needs_compiler, obstacle);
  SavedCode code = file.code();
  auto recompiler = std::make_unique<const NoCompiler>(code, file.notes);
  auto state = std::make_shared<detail::ProgramState>(take_plan(code, options.threads), options.threads);
  state->recompiler = std::move(recompiler);
  state->unused_inputs = {file.notes.unused_inputs.begin(), file.notes.unused_inputs.end()};
  state->metadata = {code.metadata.begin(), code.metadata.end()};
  state->report = std::move(code.report);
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

SavedCode ProgramFile::code() const {
  return deserialize_code(sections.at(code_section).view, sections.at(weights_section));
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
