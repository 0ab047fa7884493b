#include "kernels/registry.h"

#include <map>
#include <mutex>

#include "core/error.h"

namespace tensorkiln::kernels {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, HostKernel> kernels;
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
  fail(ErrorKind::unsupported, "no precompiled operator is named '{}'; those defined are: {}", name,
       known.empty() ? "none" : known);
}

}  // namespace tensorkiln::kernels
