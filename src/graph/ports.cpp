#include "graph/ports.h"

#include <algorithm>

#include "base/error.h"

namespace tensorkiln::graph {

std::size_t Side::size() const {
  const auto is_single = [](const Port& port) { return port.kind != Port::Kind::dynamic; };
  return std::max<std::size_t>(values_.size(), std::ranges::count_if(ports_, is_single));
}

bool Side::is_connected(std::size_t position) const {
  return position < values_.size() && !values_[position].name.empty();
}

std::size_t Side::position(std::string_view port) const {
  for (std::size_t i = 0; i < size(); ++i) {
    if (port_label(ports_, i) == port) return i;
  }
  if (!ports_.empty() && ports_.back().name == port) {
    refuse(ErrorKind::value, fmt::format("has the dynamic {} '{}', which needs an index", word_, port));
  }
  refuse(ErrorKind::value, fmt::format("has no {} '{}'", word_, port));
}

std::size_t Side::position(std::size_t index) const {
  if (index >= size()) {
    refuse(ErrorKind::index, fmt::format("has no {} {}", word_, static_cast<std::int64_t>(index)));
  }
  return index;
}

std::size_t Side::position(std::string_view port, std::size_t index) const {
  if (!has_dynamic_port(ports_) || ports_.back().name != port) {
    refuse(ErrorKind::value, fmt::format("has no dynamic {} '{}'", word_, port));
  }
  const std::size_t first = ports_.size() - 1;
  if (index >= size() - first) {
    refuse(ErrorKind::index,
           fmt::format("has no {} '{}[{}]'", word_, port, static_cast<std::int64_t>(index)));
  }
  return first + index;
}

const std::string& Side::value(std::size_t position) const {
  if (!is_connected(position)) {
    refuse(ErrorKind::value, fmt::format("has nothing on its {} '{}'", word_, port_label(ports_, position)));
  }
  return values_[position].name;
}

void Side::refuse(ErrorKind kind, const std::string& fault) const {
  constexpr std::size_t most = 32;
  std::vector<std::string> real;
  for (std::size_t i = 0; i < std::min(size(), most); ++i) {
    real.push_back(port_label(ports_, i) + (is_connected(i) ? "" : " (left out)"));
  }
  if (size() > most) real.push_back(fmt::format("and {} more", size() - most));
  fail(kind, "{} {}; its {}s are {} (node '{}')", op_.definition->type, fault, word_,
       real.empty() ? "none" : join(real), op_.name);
}

}  // namespace tensorkiln::graph
