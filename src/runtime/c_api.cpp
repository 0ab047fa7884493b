#include "tensorkiln/c_api.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "base/error.h"
#include "kernels/extensions.h"
#include "tensor/dlpack.h"
#include "tensorkiln/program.h"
#include "tensorkiln/threads.h"

namespace tensorkiln {
namespace {

/// A `tk_port`, and what it points to. The `TensorDesc` must outlive it.
class Port {
 public:
  explicit Port(const TensorDesc& desc) : texts_(desc.shape.size()) {
    for (std::size_t axis = 0; axis < desc.shape.size(); ++axis) {
      const Dim& size = desc.shape[axis];
      texts_[axis] = size.str();
      shape_.push_back(size.is_constant() ? size.value() : -1);
      names_.push_back(size.is_constant() ? nullptr : texts_[axis].c_str());
    }
    dtype_ = dtype_name(desc.dtype);
    const dlpack::DataType type = dlpack::data_type(desc.dtype);
    view_ = {.name = desc.name.c_str(),
             .dtype = dtype_.c_str(),
             .dtype_code = type.code,
             .dtype_bits = type.bits,
             .ndim = static_cast<std::int32_t>(shape_.size()),
             .shape = shape_.data(),
             .dim_names = names_.data()};
  }
  Port(const Port&) = delete;

  const tk_port* view() const { return &view_; }

 private:
  std::string dtype_;
  std::vector<std::string> texts_;
  std::vector<std::int64_t> shape_;
  std::vector<const char*> names_;
  tk_port view_{};
};

}  // namespace
}  // namespace tensorkiln

using namespace tensorkiln;

struct tk_program {
  explicit tk_program(Program loaded)
      : program(std::move(loaded)),
        inputs(program.inputs().begin(), program.inputs().end()),
        outputs(program.outputs().begin(), program.outputs().end()) {}

  Program program;
  std::deque<Port> inputs, outputs;
};

struct tk_cancel_token {
  std::stop_source source;
};

namespace {

/// An Error and not a string, since copying an exception cannot fail when memory has run out.
thread_local std::optional<Error> last_error;

tk_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::value: return TK_ERROR_VALUE;
    case ErrorKind::type: return TK_ERROR_TYPE;
    case ErrorKind::index: return TK_ERROR_INDEX;
    case ErrorKind::overflow: return TK_ERROR_OVERFLOW;
    case ErrorKind::buffer: return TK_ERROR_BUFFER;
    case ErrorKind::memory: return TK_ERROR_MEMORY;
    case ErrorKind::file_not_found: return TK_ERROR_FILE_NOT_FOUND;
    case ErrorKind::io: return TK_ERROR_IO;
    case ErrorKind::unsupported: return TK_ERROR_UNSUPPORTED;
    case ErrorKind::runtime: return TK_ERROR_RUNTIME;
    case ErrorKind::cancelled: return TK_ERROR_CANCELLED;
    case ErrorKind::internal: break;
  }
  return TK_ERROR_INTERNAL;
}

tk_status guarded(FunctionRef<void()> body) noexcept {
  try {
    translating_exceptions(body);
    return TK_OK;
  } catch (const Error& error) {
    last_error = error;
    return status_of(error.kind());
  } catch (...) {
    // There was no memory even for the message.
    last_error.reset();
    return TK_ERROR_MEMORY;
  }
}

template <typename T>
T* not_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::value, "the argument '{}' is null", name);
  return pointer;
}

/// `first_size` is the struct's size in the first release that had it. Fields that the caller's header lacks
/// are zero.
template <typename Options>
Options read_options(const Options* given, std::size_t first_size, const char* type) {
  constexpr std::size_t most_size = 4096;
  Options options{};
  if (given == nullptr) return options;
  if (given->size < first_size || given->size > most_size)
    fail(ErrorKind::value, "the options' size is {}: set it to sizeof({})", given->size, type);
  const std::string_view bytes(reinterpret_cast<const char*>(given), given->size);
  if (bytes.find_first_not_of('\0', sizeof options) != std::string_view::npos)
    fail(ErrorKind::unsupported, "the {} sets a field from a later release than this library's", type);
  std::memcpy(&options, given, std::min(bytes.size(), sizeof options));
  return options;
}

tk_status load_with(const tk_load_options* given, tk_program** program,
                    FunctionRef<Program(const LoadOptions&)> read) {
  return guarded([&] {
    *not_null(program, "program") = nullptr;
    const auto known =
        read_options(given, offsetof(tk_load_options, no_cache) + sizeof(std::int32_t), "tk_load_options");
    LoadOptions options{.threads = known.threads, .cache = known.no_cache == 0};
    if (known.device != nullptr) options.device = Device(known.device);
    *program = new tk_program(read(options));
  });
}

Tensor borrow(const DLManagedTensorVersioned* tensor) {
  if (tensor == nullptr) fail(ErrorKind::value, "the tensor is null");
  const auto& managed = *reinterpret_cast<const dlpack::Versioned*>(tensor);
  if (managed.version.major != dlpack::version.major) {
    fail(ErrorKind::buffer, "the tensor's DLPack version is {}.{}, expected {}.x", managed.version.major,
         managed.version.minor, dlpack::version.major);
  }
  return dlpack::import_array(managed.array, managed.flags, [](void*) {}, nullptr);
}

/// `role` is "input" or "output", and `argument` the name of the array.
std::map<std::string, Tensor> borrow_all(const tk_binding* bindings, std::size_t count,
                                         const std::vector<TensorDesc>& ports, const char* role,
                                         const char* argument) {
  std::map<std::string, Tensor> tensors;
  for (std::size_t index = 0; index < count; ++index) {
    const tk_binding& binding = not_null(bindings, argument)[index];
    if (binding.name == nullptr && index >= ports.size())
      fail(ErrorKind::value, "there is no {} {}: the program has {}", role, index, ports.size());
    const auto [entry, is_new] = tensors.try_emplace(binding.name ? binding.name : ports[index].name);
    if (!is_new) fail(ErrorKind::value, "the {} '{}' is given twice", role, entry->first);
    try {
      entry->second = borrow(binding.tensor);
    } catch (const Error& error) {
      fail(error.kind(), "{} '{}': {}", role, entry->first, error.what());
    }
  }
  return tensors;
}

/// Fills all of `outputs`, or none.
void hand_over(const Outputs& results, std::span<DLManagedTensorVersioned*> outputs) {
  using Owned = std::unique_ptr<dlpack::Versioned, void (*)(dlpack::Versioned*)>;
  std::vector<Owned> exported;
  exported.reserve(outputs.size());
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor result = results[index];
    // No other library can reach memory in our OpenCL context.
    const bool is_copied = result.device().type() == DeviceType::opencl;
    dlpack::Versioned* managed =
        dlpack::export_versioned(is_copied ? result.to(Device()) : result, is_copied);
    exported.emplace_back(managed, managed->deleter);
  }
  std::ranges::transform(exported, outputs.begin(), [](Owned& managed) {
    return reinterpret_cast<DLManagedTensorVersioned*>(managed.release());
  });
}

}  // namespace

const char* tk_last_error() { return last_error ? last_error->what() : ""; }

tk_status tk_program_load(const char* path, const tk_load_options* options, tk_program** program) {
  return load_with(options, program, [&](const LoadOptions& known) {
    return load(std::filesystem::path(not_null(path, "path")), known);
  });
}

tk_status tk_program_load_bytes(const void* bytes, size_t size, const tk_load_options* options,
                                tk_program** program) {
  return load_with(options, program, [&](const LoadOptions& known) {
    return load(std::span(static_cast<const std::byte*>(not_null(bytes, "bytes")), size), known);
  });
}

void tk_program_free(tk_program* program) { delete program; }

size_t tk_program_input_count(const tk_program* program) { return program ? program->inputs.size() : 0; }
size_t tk_program_output_count(const tk_program* program) { return program ? program->outputs.size() : 0; }

const tk_port* tk_program_input(const tk_program* program, size_t index) {
  return index < tk_program_input_count(program) ? program->inputs[index].view() : nullptr;
}

const tk_port* tk_program_output(const tk_program* program, size_t index) {
  return index < tk_program_output_count(program) ? program->outputs[index].view() : nullptr;
}

const char* tk_program_metadata(const tk_program* program, const char* key) {
  if (program == nullptr || key == nullptr) return nullptr;
  for (const auto& [name, value] : program->program.metadata()) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}

const char* tk_program_string(const tk_program* program, int64_t code) {
  if (program == nullptr || code < 0 || code >= std::ssize(program->program.strings())) return nullptr;
  return program->program.strings()[code].c_str();
}

tk_status tk_cancel_token_create(tk_cancel_token** token) {
  return guarded([&] {
    *not_null(token, "token") = nullptr;
    *token = new tk_cancel_token;
  });
}

tk_status tk_cancel_token_cancel(tk_cancel_token* token) {
  return guarded([&] { not_null(token, "token")->source.request_stop(); });
}

void tk_cancel_token_free(tk_cancel_token* token) { delete token; }

tk_status tk_program_run(const tk_program* program, const tk_binding* inputs, size_t input_count,
                         const tk_run_options* options, DLManagedTensorVersioned** outputs,
                         size_t output_count) {
  return guarded([&] {
    if (output_count != 0) std::fill_n(not_null(outputs, "outputs"), output_count, nullptr);
    const Program& model = not_null(program, "program")->program;
    if (output_count != 0 && output_count != model.outputs().size())
      fail(ErrorKind::value, "output_count is {}, but the program has {}", output_count,
           model.outputs().size());
    const auto known =
        read_options(options, offsetof(tk_run_options, out_count) + sizeof(size_t), "tk_run_options");
    const Outputs results =
        model.run(borrow_all(inputs, input_count, model.inputs(), "input", "inputs"),
                  {borrow_all(known.out, known.out_count, model.outputs(), "output", "out"),
                   known.cancel != nullptr ? known.cancel->source.get_token() : std::stop_token()});
    hand_over(results, {outputs, output_count});
  });
}

tk_status tk_program_release_memory(const tk_program* program) {
  return guarded([&] { not_null(program, "program")->program.release_memory(); });
}

tk_status tk_load_extension(const char* path) {
  return guarded([&] { load_extension(not_null(path, "path")); });
}

tk_status tk_set_num_threads(int32_t count) {
  return guarded([&] { set_num_threads(count); });
}

tk_status tk_get_num_threads(int32_t* count) {
  return guarded([&] { *not_null(count, "count") = get_num_threads(); });
}
