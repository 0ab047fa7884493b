#include "target/target.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <tuple>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "os/fork.h"

namespace tensorkiln {
namespace {

std::vector<Target> make_table() {
  using enum DType;
  using namespace feature;
  constexpr const char *x86 = "x86_64-unknown-linux-gnu", *arm = "aarch64-unknown-linux-gnu";
  constexpr Features v3 = avx2 | float16_casts, v4 = v3 | avx512;
  // A row's lines are: the instruction set; the vectors and caches; and the dot instructions.
  // The caches are each family's smallest in common use. With no FMA, each product needs a register beside
  // the broadcast; on Arm, LLVM loads every row's element ahead of its use.
  // clang-format off
  return {
      {"x86-64", Isa::x86_64, 0, {x86, "x86-64", ""},
       16, 16, 3, 32 << 10, 256 << 10,
       {{int16, int16, false, "pmaddwd", "llvm.x86.sse2.pmadd.wd"}}},
      {"avx2", Isa::x86_64, v3, {x86, "x86-64-v3", ""},
       32, 16, 1, 32 << 10, 256 << 10,
       {{int16, int16, false, "vpmaddwd", "llvm.x86.avx2.pmadd.wd"},
        {uint8, int8, false, "vpmaddubsw", "llvm.x86.avx2.pmadd.ub.sw", true}}},
      {"avx2-vnni", Isa::x86_64, v3 | avx_vnni, {x86, "x86-64-v3", "+avxvnni"},
       32, 16, 1, 32 << 10, 512 << 10,
       {{uint8, int8, true, "vpdpbusd", "llvm.x86.avx512.vpdpbusd.256"},
        {int16, int16, true, "vpdpwssd", "llvm.x86.avx512.vpdpwssd.256"}}},
      {"avx512", Isa::x86_64, v4, {x86, "x86-64-v4", ""},
       64, 32, 1, 32 << 10, 1024 << 10,
       {{int16, int16, false, "vpmaddwd", "llvm.x86.avx512.pmaddw.d.512"},
        {uint8, int8, false, "vpmaddubsw", "llvm.x86.avx512.pmaddubs.w.512", true}}},
      {"avx512-vnni", Isa::x86_64, v4 | avx512_vnni, {x86, "x86-64-v4", "+avx512vnni"},
       64, 32, 1, 32 << 10, 1024 << 10,
       {{uint8, int8, true, "vpdpbusd", "llvm.x86.avx512.vpdpbusd.512"},
        {int16, int16, true, "vpdpwssd", "llvm.x86.avx512.vpdpwssd.512"}}},
      {"neon", Isa::aarch64, float16_casts, {arm, "generic", ""},
       16, 32, 6, 32 << 10, 512 << 10,
       {}},
      {"neon-dot", Isa::aarch64, float16_casts | dotprod, {arm, "generic", "+dotprod"},
       16, 32, 6, 32 << 10, 512 << 10,
       {{int8, int8, true, "sdot", "llvm.aarch64.neon.sdot"},
        {uint8, uint8, true, "udot", "llvm.aarch64.neon.udot"}}},
  };
  // clang-format on
}

constexpr Features dot_extensions = feature::avx_vnni | feature::avx512_vnni | feature::dotprod;

const Target* find_target(std::string_view name) {
  const auto found = std::ranges::find(all_targets(), name, &Target::name);
  return found == all_targets().end() ? nullptr : &*found;
}

bool runs(const Target& target) { return target.isa == host_isa && host_cpu().has(target.features); }

bool differ_only_in_dots(const Target& a, const Target& b) {
  return a.isa == b.isa && ((a.features ^ b.features) & ~dot_extensions) == 0;
}

Target with_host_caches(Target target) {
  if (host_cpu().l1_bytes > 0) target.l1_bytes = host_cpu().l1_bytes;
  if (host_cpu().l2_bytes > 0) target.l2_bytes = host_cpu().l2_bytes;
  return target;
}

}  // namespace

const Dot* Target::find_dot(DType a, DType b, bool saturates) const {
  const auto found = std::ranges::find_if(dots, [&](const Dot& dot) {
    return std::minmax(dot.a, dot.b) == std::minmax(a, b) && dot.saturates == saturates;
  });
  return found == dots.end() ? nullptr : &*found;
}

std::span<const Target> all_targets() {
  return lazy([] { return new std::vector(make_table()); });
}

bool host_runs(std::string_view name) {
  const Target* target = find_target(name);
  return target != nullptr && runs(*target);
}

Target host_target() {
  // The first row of each instruction set needs nothing that a CPU may lack.
  return with_host_caches(*std::ranges::find_if(all_targets() | std::views::reverse, runs));
}

Target without_dot_extensions(const Target& target) {
  Target plain = *std::ranges::find_if(
      all_targets(), [&](const Target& other) { return differ_only_in_dots(other, target); });
  std::tie(plain.l1_bytes, plain.l2_bytes, plain.device) =
      std::tie(target.l1_bytes, target.l2_bytes, target.device);
  return plain;
}

Target choose_target(std::string_view name) {
  const bool is_for_here = name.empty();
  if (const char* variable = std::getenv("TENSORKILN_TARGET"); is_for_here && variable != nullptr)
    name = variable;
  if (name.empty()) return host_target();
  const Target* target = find_target(name);
  if (target == nullptr) {
    fail(ErrorKind::value, "unknown target '{}': the targets are {}", name,
         join(all_targets(), ", ", &Target::name));
  }
  // With the variable, the code is the same on every machine, so a cache that one warms serves the others.
  const bool is_hosts = !is_for_here && runs(*target) && differ_only_in_dots(*target, host_target());
  return is_hosts ? with_host_caches(*target) : *target;
}

bool is_default_target(std::string_view name, const Target& target) {
  const char* variable = std::getenv("TENSORKILN_TARGET");
  return name.empty() && (variable == nullptr || *variable == '\0') &&
         fingerprint(target) == fingerprint(host_target());
}

bool is_best_for_host(std::string_view name, bool has_dots) {
  const Target *target = find_target(name), best = choose_target("");
  return target != nullptr && runs(*target) && differ_only_in_dots(*target, best) &&
         (!has_dots || (best.features & ~target->features) == 0);
}

std::string fingerprint(const Target& target) {
  const auto& [name, isa, features, llvm, vector_bytes, vector_registers, broadcast_registers, l1_bytes,
               l2_bytes, dots, device] = target;
  const auto spell = [](const Dot& dot) {
    return fmt::format("{}({}, {})", dot.intrinsic, short_name(dot.a), short_name(dot.b));
  };
  return fmt::format("{} {:x} {} {} {} {} {} {} {} {} {}", name, features, vector_bytes, vector_registers,
                     broadcast_registers, l1_bytes, l2_bytes, llvm.triple, llvm.cpu, llvm.features,
                     join(dots, " ", spell));
}

}  // namespace tensorkiln
