#include "kernels/extensions.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "os/cancellation.h"
#include "os/fork.h"
#include "os/library.h"
#include "os/mapped_files.h"
#include "os/thread_pool.h"
#include "tensor/tensor_impl.h"
#include "tensorkiln/check.h"
#include "tensorkiln/dispatch.h"
#include "tensorkiln/parallel.h"

namespace tensorkiln {
namespace {

/// The version that TENSORKILN_EXTENSION left in the file, or nothing. It is read from the bytes, because
/// loading a stale binary would already run its constructors, or fail on a symbol that has since changed.
std::string interface_version(std::string_view bytes) {
  constexpr std::string_view prefix = "<tensorkiln extension interface ";
  const std::size_t start = bytes.find(prefix);
  if (start == std::string_view::npos) return {};
  const std::string_view rest = bytes.substr(start + prefix.size(), 16);
  return std::string(rest.substr(0, rest.find('>')));
}

/// Asked for a path again, `dlopen` would give the old code whatever is there now.
void check_unchanged(const std::string& file, std::size_t hash, std::string_view name) {
  static constinit ForkSafeMutex mutex;
  auto& hashes = lazy([] { return new std::map<std::string, std::size_t>; });
  const bool is_loaded = Library::if_loaded(file).has_value();
  const std::scoped_lock lock(mutex);
  if (!is_loaded) hashes.erase(file);
  if (hashes.try_emplace(file, hash).first->second == hash) return;
  fail(ErrorKind::runtime,
       "the extension '{}' has changed since this process loaded it; load the new build from another path",
       name);
}

/// Drops an extension's functions, which only Python can call.
class OperatorsOnly final : public Module {
  void add(const char*, const char*, int, detail::Function* function) override { delete function; }
};

}  // namespace

void open_extension(const std::string& path, std::string_view name, Module& module) {
  const auto [version, hash] = FileWatch().during([&] {
    const Bytes bytes = map_file(path, "an extension's shared library");
    return std::pair(interface_version(bytes.view), std::hash<std::string_view>()(bytes.view));
  });
  if (version.empty()) {
    fail(
        ErrorKind::value,
        "the extension '{}' does not say what it offers. Add this to one of its sources, with a def for each "
        "function:\n\n    TENSORKILN_EXTENSION(m) {{ m.def(\"my_function\", my_function); }}",
        name);
  }
  if (version != TENSORKILN_EXTENSION_VERSION) {
    fail(ErrorKind::runtime,
         "the extension '{}' ({}) was built for version {} of the extension interface, but this Tensorkiln "
         "has version {}: build it again",
         name, path, version, TENSORKILN_EXTENSION_VERSION);
  }
  // Given a relative path, dlopen could find some other file.
  const std::string file = std::filesystem::absolute(path);
  check_unchanged(file, hash, name);
  // An extension names no library of ours, so that one binary serves the full library and the small runtime.
  share_own_symbols();
  const std::string failure = fmt::format("cannot load the extension '{}'", name);
  void (*const define)(Module&) = Library(std::span(&file, 1), failure).find("tensorkiln_extension_define");
  if (define == nullptr)
    fail(ErrorKind::runtime, "{}: it does not export tensorkiln_extension_define", failure);
  define(module);
}

void load_extension(const std::string& path) {
  OperatorsOnly module;
  translating_exceptions([&] { open_extension(path, path, module); });
}

void translating_exceptions(FunctionRef<void()> body) {
  try {
    body();
  } catch (const Error&) {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const std::bad_alloc& error) {
    throw Error(ErrorKind::memory, error.what());
  } catch (const std::out_of_range& error) {
    throw Error(ErrorKind::index, error.what());
  } catch (const std::overflow_error& error) {
    throw Error(ErrorKind::overflow, error.what());
  } catch (const std::exception& error) {
    const bool is_value = dynamic_cast<const std::invalid_argument*>(&error) != nullptr ||
                          dynamic_cast<const std::domain_error*>(&error) != nullptr ||
                          dynamic_cast<const std::length_error*>(&error) != nullptr ||
                          dynamic_cast<const std::range_error*>(&error) != nullptr;
    throw Error(is_value ? ErrorKind::value : ErrorKind::runtime, error.what());
  } catch (...) {
    throw Error(ErrorKind::runtime, "the extension threw something that is not a std::exception");
  }
}

// The compiled halves of the templates that extensions use.
namespace detail {

void parallel_for(std::int64_t begin, std::int64_t end, std::int64_t grain, RangeFunction function,
                  void* context) {
  if (grain < 0) fail(ErrorKind::value, "parallel_for: the grain is {}, but cannot be negative", grain);
  if (end <= begin) return;
  std::int64_t length = 0;
  if (__builtin_sub_overflow(end, begin, &length)) {
    fail(ErrorKind::overflow, "parallel_for: the length of [{}, {}) does not fit in int64", begin, end);
  }
  grain = std::max<std::int64_t>(grain, 1);
  const std::int64_t chunks = (length - 1) / grain + 1;
  const auto cover = [&](std::int64_t first, std::int64_t last, int /*worker*/) {
    function(context, begin + first * grain, last == chunks ? end : begin + last * grain);
  };
  // What a chunk costs is unknown, so cancellation is polled after a fixed share of them.
  run_chunks(chunks, ThreadLimit::current(), cover, chunks / 256 + 1);
}

void throw_unhandled_dtype(DType dtype, const DType* handled, int count) {
  const std::string names = join(std::span(handled, handled + count), ", ", dtype_name);
  fail(ErrorKind::type, "dispatch: got {}, but the dtypes handled here are {}", dtype_name(dtype), names);
}

std::string text_of(double value) { return fmt::format("{}", value); }
std::string text_of(IntList values) { return list_text(values); }

void throw_failed_check(const char* condition, const char* file, int line, const std::string& message) {
  fail(ErrorKind::value, "{}{}`{}` is false at {}:{}", message, message.empty() ? "" : ": ", condition, file,
       line);
}

}  // namespace detail
}  // namespace tensorkiln
