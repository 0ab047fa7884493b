#include "compiler/folding_limits.h"

#include <string>

#include "base/error.h"
#include "ir/estimate.h"

namespace tensorkiln::compiler {
namespace {

using namespace ir;

/// A total that is held in floating point, since it may pass int64.
class Budget {
 public:
  Budget(double limit, const char* unit) : limit_(limit), unit_(unit) {}

  void spend(double amount, const std::string& origin) {
    spent_ += amount;
    if (spent_ <= limit_) return;
    fail(ErrorKind::memory,
         "compile: computing its constants would take {:.3g} {}, and the limit for weights of this size is "
         "{:.3g} (node '{}'); disable=['folding'] leaves that work to each run",
         spent_, unit_, limit_, origin);
  }

 private:
  double spent_ = 0, limit_;
  const char* unit_;
};

double value_of(const Dim& count) { return static_cast<double>(size_hint(count)); }

double bytes_of(const expr::Tensor& tensor) {
  return value_of(product(tensor.shape()) * itemsize(tensor.dtype()));
}

}  // namespace

void check_folding_limits(const ir::Module& folded, std::int64_t weight_bytes) {
  // Room for 2-bit weights to become floats, in a few steps; and for a product of two weight matrices.
  const auto weights = static_cast<double>(weight_bytes);
  Budget memory(0x1p30 + 64 * weights, "bytes"), time(0x1p34 + 4096 * weights, "operations");
  for (const Kernel* kernel : folded.kernels()) {
    const std::vector<std::string> origins = kernel->origins();
    const std::string& origin = origins.empty() ? kernel->root().tensor->name : origins.back();
    for (const Stage& output : kernel->outputs()) memory.spend(bytes_of(output.tensor), origin);
    for (const Stage& stage : kernel->stages) {
      time.spend(value_of(volume(stage.axes)) * value_of(operation_count(stage.body)), origin);
    }
  }
  for (const Step& step : folded.blocks[main_block].steps) {
    if (const auto* perform = std::get_if<Perform>(&step)) {
      for (const expr::Tensor& output : perform->outputs) memory.spend(bytes_of(output), output->origin);
    }
  }
}

}  // namespace tensorkiln::compiler
