#include "devices/nvrtc.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "os/exit.h"
#include "os/fork.h"
#include "os/library.h"

namespace tensorkiln::drivers {
namespace {

namespace fs = std::filesystem;

/// Major and minor.
using Version = std::pair<int, int>;
constexpr int oldest_major = 12, newest_major = 13;

std::vector<fs::path>& package_directories() {
  return lazy([] { return new std::vector<fs::path>; });
}

/// With no driver loaded, any code will do.
Version driver_version() {
  const std::optional<Library> driver = Library::if_loaded("libcuda.so.1");
  if (!driver) return {newest_major, 99};
  int (*const get_version)(int*) = driver->find("cuDriverGetVersion");
  int version = 0;
  if (get_version == nullptr || get_version(&version) != 0) version = 0;
  return std::max(Version(version / 1000, version % 1000 / 10), Version(oldest_major, 0));
}

/// /usr/local/cuda, and then the toolkits beside it.
std::vector<fs::path> installed_toolkits() {
  std::vector<fs::path> roots;
  std::error_code error;
  for (fs::directory_iterator entry("/usr/local", error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name == "cuda" || name.starts_with("cuda-")) roots.push_back(entry->path());
  }
  std::ranges::sort(roots);
  return roots;
}

/// A driver loads no code from a later major version.
std::vector<std::string> candidates(Version driver) {
  const std::vector<fs::path> toolkits = installed_toolkits();
  std::vector<std::string> paths;
  for (int major = driver.first; major >= oldest_major; --major) {
    const std::string file = fmt::format("libnvrtc.so.{}", major);
    const auto add_toolkit = [&](const fs::path& root) {
      for (const char* const folder : {"lib64", "lib"}) paths.push_back(root / folder / file);
    };
    paths.push_back(file);
    for (const char* const variable : {"CUDA_HOME", "CUDA_PATH"}) {
      if (const char* const root = std::getenv(variable); root != nullptr && *root != '\0') add_toolkit(root);
    }
    const std::string package = major == 12 ? "cuda_nvrtc" : fmt::format("cu{}", major);
    for (const fs::path& directory : package_directories())
      paths.push_back(directory / "nvidia" / package / "lib" / file);
    std::ranges::for_each(toolkits, add_toolkit);
  }
  return paths;
}

constexpr int out_of_memory = 1, invalid_option = 5;

struct Program;

/// Every function returns 0 for success.
struct Nvrtc {
  Library library;
  const char* (*error_string)(int) = library["nvrtcGetErrorString"];
  int (*get_version)(int* major, int* minor) = library["nvrtcVersion"];
  int (*count_architectures)(int*) = library["nvrtcGetNumSupportedArchs"];
  int (*get_architectures)(int*) = library["nvrtcGetSupportedArchs"];
  int (*create)(Program**, const char* source, const char* name, int headers, const char* const* texts,
                const char* const* names) = library["nvrtcCreateProgram"];
  int (*destroy)(Program**) = library["nvrtcDestroyProgram"];
  int (*compile)(Program*, int count, const char* const* options) = library["nvrtcCompileProgram"];

  void check(int result) const {
    if (result == 0) return;
    fail(result == out_of_memory ? ErrorKind::memory : ErrorKind::runtime, "NVRTC failed with {}",
         error_string(result));
  }

  Version version() const {
    Version numbers;
    check(get_version(&numbers.first, &numbers.second));
    return numbers;
  }

  std::string release() const { return fmt::format("{}.{}", version().first, version().second); }

  std::vector<int> architectures() const {
    int count = 0;
    check(count_architectures(&count));
    std::vector<int> known(count);
    if (count > 0) check(get_architectures(known.data()));
    return known;
  }

  /// `product` is "ProgramLog", "CUBIN" or "PTX".
  std::string fetch(Program* program, std::string_view product) const {
    int (*const get_size)(Program*, std::size_t*) = library[fmt::format("nvrtcGet{}Size", product).c_str()];
    int (*const get)(Program*, char*) = library[fmt::format("nvrtcGet{}", product).c_str()];
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }
};

/// One NVRTC, and what to ask of it.
struct Route {
  Nvrtc nvrtc;
  int architecture;
  bool is_cubin;

  std::string target() const { return fmt::format("{}_{}", is_cubin ? "sm" : "compute", architecture); }
  std::string str() const { return fmt::format("NVRTC {} for {}", nvrtc.release(), target()); }
  /// Machine code needs no compile in the driver, and a later architecture suits the GPU better.
  std::pair<bool, int> merit() const { return {is_cubin, architecture}; }
};

/// A cubin also runs on the later GPUs of its major version. PTX runs on every later GPU, but only a driver
/// that is as new as the NVRTC can read it.
std::optional<Route> route_to(int gpu, const Nvrtc& nvrtc, Version driver) {
  int best = 0;
  for (const int known : nvrtc.architectures()) best = known <= gpu ? std::max(best, known) : best;
  const bool is_cubin = best / 10 == gpu / 10;
  if (best == 0 || (!is_cubin && nvrtc.version() > driver)) return std::nullopt;
  return Route{nvrtc, best, is_cubin};
}

/// Opens one library after another, until one knows the GPU itself.
Route choose_route(int gpu, Version driver) {
  std::optional<Route> best;
  std::vector<std::string> unsuitable;
  std::string first_failure;
  for (const std::string& path : candidates(driver)) {
    try {
      const Nvrtc nvrtc{Library(std::span(&path, 1), "it is not installed")};
      const std::optional<Route> route = route_to(gpu, nvrtc, driver);
      if (route && (!best || route->merit() > best->merit())) best = route;
      if (best && best->architecture == gpu) break;
      if (std::ranges::count(unsuitable, nvrtc.release()) == 0) unsuitable.push_back(nvrtc.release());
    } catch (const Error& error) {
      if (first_failure.empty()) first_failure = error.what();
    }
  }
  if (best) return *best;
  const std::string advice = fmt::format(
      "install an NVRTC {} that knows the GPU, as NVIDIA's nvidia-cuda-nvrtc package or as a CUDA toolkit in "
      "CUDA_HOME",
      driver.first > oldest_major ? fmt::format("{} to {}", oldest_major, driver.first)
                                  : std::to_string(oldest_major));
  if (unsuitable.empty())
    fail(ErrorKind::runtime, "compiling for CUDA needs NVRTC, and {}; {}", first_failure, advice);
  fail(ErrorKind::unsupported, "NVRTC {} cannot compile for sm_{}: {}", join(unsuitable), gpu, advice);
}

const Route& route_for(int gpu) {
  static constinit ForkSafeMutex mutex;
  auto& routes = lazy([] { return new std::map<std::pair<int, Version>, Route>; });
  const std::pair key(gpu, driver_version());
  const std::lock_guard lock(mutex);
  const auto found = routes.find(key);
  return found != routes.end() ? found->second
                               : routes.emplace(key, choose_route(gpu, key.second)).first->second;
}

}  // namespace

CudaCode compile_cuda(const std::string& source, int architecture, std::span<const std::string> options) {
  const CompilerCall call;
  const Route& route = route_for(architecture);
  const Nvrtc& api = route.nvrtc;
  Program* program = nullptr;
  api.check(api.create(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Program*, decltype(api.destroy)> owner(&program, api.destroy);

  const std::string target = "--gpu-architecture=" + route.target();
  std::vector<const char*> arguments = {target.c_str(), "--std=c++17"};
  if (route.is_cubin) arguments.push_back("--ptxas-options=-v");
  // From 12.9 it would start the driver, and take code from the driver's cache, which has no report.
  if (api.version() >= Version(12, 9)) arguments.push_back("--no-cache");
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const int result = api.compile(program, static_cast<int>(arguments.size()), arguments.data());

  std::string log = api.fetch(program, "ProgramLog");
  std::erase(log, '\0');
  if (result == invalid_option) fail(ErrorKind::unsupported, "{} refuses an option: {}", route.str(), log);
  if (result != 0 && result != out_of_memory) {
    fail(ErrorKind::internal, "NVRTC could not compile a generated kernel ({}):\n{}",
         api.error_string(result), log);
  }
  api.check(result);
  return {api.fetch(program, route.is_cubin ? "CUBIN" : "PTX"), route.is_cubin, std::move(log)};
}

std::string describe_nvrtc(int architecture) {
  const CompilerCall call;
  return route_for(architecture).str();
}

void set_package_directories(std::vector<std::filesystem::path> directories) {
  package_directories() = std::move(directories);
}

}  // namespace tensorkiln::drivers
