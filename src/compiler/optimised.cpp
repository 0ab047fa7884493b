#include "compiler/optimised.h"

#include "base/error.h"

namespace tensorkiln::compiler {

void arrange(Optimised& code) {
  using passes::Outline;
  std::vector<Outline::Block>& blocks = code.outline.blocks;
  std::vector<std::vector<std::size_t>> units_in(blocks.size());
  for (std::size_t i = 0; i < code.units.size(); ++i) units_in[code.units[i].block].push_back(i);

  for (std::size_t block = 0; block < blocks.size(); ++block) {
    std::vector<Outline::Step>& steps = blocks[block].steps;
    auto next = units_in[block].begin();
    const auto end = units_in[block].end();
    for (Outline::Step& step : std::exchange(steps, {})) {
      const auto* compute = std::get_if<Outline::Compute>(&step);
      if (compute == nullptr) steps.push_back(std::move(step));
      for (bool reached = compute == nullptr; !reached; ++next) {
        TK_ASSERT(next != end);
        steps.emplace_back(Outline::Launch{*next});
        reached = code.units[*next].result == compute->result;
      }
    }
    for (; next != end; ++next) steps.emplace_back(Outline::Launch{*next});
  }
  std::vector<Outline::Step>&constants = blocks[passes::constant_block].steps,
  &main = blocks[passes::main_block].steps;
  main.insert(main.begin(), constants.begin(), constants.end());
  constants.clear();
}

}  // namespace tensorkiln::compiler
