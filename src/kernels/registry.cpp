#include "kernels/registry.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "kernels/built_in.h"
#include "kernels/custom_operator.h"
#include "os/fork.h"
#include "os/mapped_files.h"

namespace tensorkiln::kernels {
namespace {

void release_inputs(Arguments inputs, Arguments, const Attributes&) {
  for (const Argument& input : inputs)
    release_mapped_pages(input.data, count_of(input.shape) * itemsize(input.dtype));
}

constinit std::mutex registry_mutex;
[[maybe_unused]] const bool is_fork_safe = hold_across_fork(registry_mutex);

struct Registry {
  /// A saved expression calls these by name, so their names, operands and attributes are part of the .kiln
  /// format.
  Registry() {
    const auto define = [this](const std::string& name, HostKernel kernel) { add(name, std::move(kernel)); };
    define(release_pages, release_inputs);
    for (const auto family : {define_concat, define_determinant, define_fourier, define_ngrams,
                              define_ordering, define_products, define_random, define_scatters,
                              define_sorting, define_suppression, define_coupling, define_trees}) {
      family(define);
    }
    watch_custom_operators([define](const CustomOperator& op) {
      define(op.kernel_name(), op.kernel());
      define(op.sizes_kernel_name(), op.sizes_kernel());
    });
  }

  void add(const std::string& name, HostKernel kernel) {
    const std::scoped_lock lock(registry_mutex);
    kernels[name] = std::move(kernel);
  }

  std::map<std::string, HostKernel> kernels;
};

Registry& registry() {
  return lazy([] { return new Registry; });
}

}  // namespace

void define(const std::string& name, HostKernel kernel) { registry().add(name, std::move(kernel)); }

HostKernel find(const std::string& name) {
  const auto& kernels = registry().kernels;
  const std::scoped_lock lock(registry_mutex);
  if (const auto found = kernels.find(name); found != kernels.end()) return found->second;
  fail(ErrorKind::unsupported,
       "no precompiled operator is named '{}'; if an extension defines it, call load_extension first. Those "
       "defined are: {}",
       name, quoted_list(kernels, [](const auto& entry) { return entry.first; }));
}

}  // namespace tensorkiln::kernels
