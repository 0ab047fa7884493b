#include "runtime/profile.h"

#include <fmt/core.h>

namespace tensorkiln::runtime {

Profile::Profile(std::span<const Launch* const> launches) : records_(launches.size()) {
  for (std::size_t i = 0; i < launches.size(); ++i) records_[i].launch = launches[i];
}

void Profile::record(std::size_t launch, std::chrono::nanoseconds time, std::int64_t cost) {
  Record& record = records_[launch];
  if (record.calls++ == 0 || time.count() < record.least_nanoseconds) record.least_nanoseconds = time.count();
  record.total_nanoseconds += time.count();
  record.cost = cost;
}

std::string Profile::table() const {
  const auto mean = [](const Record& record) {
    return static_cast<double>(record.total_nanoseconds) / 1e3 / static_cast<double>(record.calls);
  };
  const auto least = [](const Record& record) { return static_cast<double>(record.least_nanoseconds) / 1e3; };
  double all_means = 0, all_leasts = 0;
  for (const Record& record : records_) {
    if (record.calls == 0) continue;
    all_means += mean(record);
    all_leasts += least(record);
  }

  std::string text = "launch kernel    mean us   least us   share         cost   calls  origins\n";
  for (std::size_t i = 0; i < records_.size(); ++i) {
    const Record& record = records_[i];
    if (record.calls == 0) continue;
    text += fmt::format("{:6} {:6} {:10.1f} {:10.1f} {:6.1f}% {:12} {:7} ", i, record.launch->kernel,
                        mean(record), least(record), 100 * mean(record) / all_means, record.cost.load(),
                        record.calls.load());
    for (const std::string& origin : record.launch->origins) text += " " + origin;
    text += '\n';
  }
  return text + fmt::format("{:>13} {:10.1f} {:10.1f}\n", "total", all_means, all_leasts);
}

}  // namespace tensorkiln::runtime
