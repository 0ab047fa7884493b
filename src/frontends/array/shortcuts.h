// Repeating a call of an array function without its body.
//
// What a body does depends on its options, its operands' types and the values of those that have no axes, and
// on nothing else. So when a call with the same signature comes again, it is watched. If it turns out to give
// a view, a small constant or the result of one short kernel, later calls do only that. Each thread remembers
// a bounded number of them.
#pragma once

#include <memory>

#include "frontends/array/operands.h"
#include "runtime/executor.h"

namespace tensorkiln::array {

/// The arguments of `detail::call_function`.
struct Arguments {
  std::string_view function;
  std::span<const Operand> operands;
  const Attributes& options;
  std::span<const Dim> sizes;
};

/// The result, or an undefined tensor if no shortcut is known. It never blocks or compiles.
TENSORKILN_API Tensor take_shortcut(const Arguments& arguments);

/// Watches one call, if its signature has been seen before.
class ShortcutFinder {
 public:
  explicit ShortcutFinder(const Arguments& arguments);
  ShortcutFinder(const ShortcutFinder&) = delete;
  ShortcutFinder& operator=(const ShortcutFinder&) = delete;
  ~ShortcutFinder();

  /// `settled` are the operands as the body left them.
  void finish(const Operands& settled, const Operands& results);

  /// Every eager kernel reports here. `is_general` is false if it was compiled for some input's values.
  static void note_run(const std::shared_ptr<const runtime::Executor>& kernel, std::span<const Tensor> inputs,
                       std::span<const Tensor> outputs, bool is_general);

  struct Watch;

 private:
  std::unique_ptr<Watch> watch_;
};

}  // namespace tensorkiln::array
