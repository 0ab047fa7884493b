#include "kernels/registry.h"

#include <map>
#include <mutex>

#include "core/error.h"
#include "core/mapped_files.h"

namespace tensorkiln::kernels {
namespace {

void release_inputs(std::span<const Argument> inputs, std::span<const Argument>, const Attributes&) {
  for (const Argument& input : inputs) {
    std::int64_t bytes = itemsize(input.dtype);
    for (const std::int64_t size : input.shape) bytes *= size;
    release_mapped_pages(input.data, bytes);
  }
}

struct Registry {
  std::mutex mutex;
  std::map<std::string, HostKernel> kernels = {{release_pages, release_inputs}};
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

void define(const std::string& name, HostKernel kernel) {
  const std::scoped_lock lock(registry().mutex);
  registry().kernels[name] = std::move(kernel);
}

HostKernel find(const std::string& name) {
  const std::scoped_lock lock(registry().mutex);
  const auto& kernels = registry().kernels;
  if (const auto found = kernels.find(name); found != kernels.end()) return found->second;
  std::string known;
  for (const auto& entry : kernels) known += (known.empty() ? "'" : ", '") + entry.first + "'";
  fail(ErrorKind::unsupported, "no precompiled operator is named '{}'; those defined are: {}", name, known);
}

}  // namespace tensorkiln::kernels
