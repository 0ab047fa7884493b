#include "devices/nvrtc.h"

#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "core/error.h"
#include "devices/library.h"

namespace tensorkiln::drivers {
namespace {

std::vector<std::filesystem::path>& package_directories() {
  static auto* directories = new std::vector<std::filesystem::path>;
  return *directories;
}

/// The newest major version whose code runs here. With no driver loaded, any will do.
int newest_major_version() {
  constexpr int newest_known = 13;
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return newest_known;
  int (*const get_version)(int*) = Library::Symbol{dlsym(driver, "cuDriverGetVersion")};
  int version = 0;
  return get_version != nullptr && get_version(&version) == 0 && version >= 12'000 ? version / 1000 : 12;
}

std::vector<std::string> candidates() {
  std::vector<std::string> paths;
  for (int major = newest_major_version(); major >= 12; --major) {
    const std::string file = fmt::format("libnvrtc.so.{}", major);
    paths.push_back(file);
    for (const char* const variable : {"CUDA_HOME", "CUDA_PATH"}) {
      if (const char* const root = std::getenv(variable))
        paths.push_back(fmt::format("{}/lib64/{}", root, file));
    }
    const std::string package = major == 12 ? "cuda_nvrtc" : fmt::format("cu{}", major);
    for (const auto& directory : package_directories())
      paths.push_back(directory / "nvidia" / package / "lib" / file);
    paths.push_back("/usr/local/cuda/lib64/" + file);
  }
  return paths;
}

struct Program;

/// Every function returns 0 for success.
struct Nvrtc {
  Library library{candidates(),
                  "compiling for CUDA needs NVRTC 12 or later, no newer than the driver: install NVIDIA's "
                  "nvidia-cuda-nvrtc package, or set CUDA_HOME to a CUDA toolkit"};
  const char* (*error_string)(int) = library["nvrtcGetErrorString"];
  int (*version)(int* major, int* minor) = library["nvrtcVersion"];
  int (*create)(Program**, const char* source, const char* name, int headers, const char* const* texts,
                const char* const* names) = library["nvrtcCreateProgram"];
  int (*destroy)(Program**) = library["nvrtcDestroyProgram"];
  int (*compile)(Program*, int count, const char* const* options) = library["nvrtcCompileProgram"];
  int (*log_size)(Program*, std::size_t*) = library["nvrtcGetProgramLogSize"];
  int (*log)(Program*, char*) = library["nvrtcGetProgramLog"];
  int (*cubin_size)(Program*, std::size_t*) = library["nvrtcGetCUBINSize"];
  int (*cubin)(Program*, char*) = library["nvrtcGetCUBIN"];
};

constexpr int out_of_memory = 1, invalid_option = 5;

const Nvrtc& nvrtc() {
  static const auto* instance = new Nvrtc;
  return *instance;
}

void check(int result) {
  if (result == 0) return;
  fail(result == out_of_memory ? ErrorKind::memory : ErrorKind::runtime, "NVRTC failed with {}",
       nvrtc().error_string(result));
}

std::string fetch(Program* program, int (*get_size)(Program*, std::size_t*), int (*get)(Program*, char*)) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::pair<int, int> version_numbers() {
  int major = 0, minor = 0;
  check(nvrtc().version(&major, &minor));
  return {major, minor};
}

}  // namespace

Cubin compile_cuda(const std::string& source, int architecture, std::span<const std::string> options) {
  const Nvrtc& api = nvrtc();
  Program* program = nullptr;
  check(api.create(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr));
  const std::unique_ptr<Program*, decltype(api.destroy)> owner(&program, api.destroy);

  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  std::vector<const char*> arguments = {target.c_str(), "--std=c++17", "--ptxas-options=-v"};
  // From 12.9 it would start the driver, and take code from the driver's cache, which has no report.
  if (version_numbers() >= std::pair(12, 9)) arguments.push_back("--no-cache");
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const int result = api.compile(program, static_cast<int>(arguments.size()), arguments.data());

  std::string log = fetch(program, api.log_size, api.log);
  std::erase(log, '\0');
  if (result == invalid_option) {
    fail(ErrorKind::unsupported, "NVRTC {} cannot compile for sm_{}: {}", nvrtc_version(), architecture, log);
  }
  if (result != 0 && result != out_of_memory) {
    fail(ErrorKind::internal, "NVRTC could not compile a generated kernel ({}):\n{}",
         api.error_string(result), log);
  }
  check(result);
  return {fetch(program, api.cubin_size, api.cubin), std::move(log)};
}

std::string nvrtc_version() {
  const auto [major, minor] = version_numbers();
  return fmt::format("{}.{}", major, minor);
}

void set_package_directories(std::vector<std::filesystem::path> directories) {
  package_directories() = std::move(directories);
}

}  // namespace tensorkiln::drivers
