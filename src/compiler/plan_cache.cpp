#include "compiler/plan_cache.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "compiler/kernel_cache.h"
#include "tensor/packed_elements.h"

namespace tensorkiln::compiler {
namespace {

constexpr std::int64_t most_bytes = std::int64_t{512} << 20;
/// Of the constants that are in no file, and so are part of an entry.
constexpr std::uint64_t most_own_bytes = 4 << 20;

std::string elements_of(const runtime::Section& section) {
  std::string bytes(section.size(), '\0');
  for (const auto& [offset, tensor] : section.parts()) {
    const Bytes part = stored_elements(tensor);
    part.view.copy(&bytes[offset], part.view.size());
  }
  return bytes;
}

}  // namespace

void with_cached_plan(const FileWatch& files, const Target& target, FunctionRef<runtime::SavedCode()> compile,
                      FunctionRef<void(runtime::SavedCode)> use) {
  const std::optional<DiskCache> disk = DiskCache::open("plans", most_bytes);
  if (!disk) return use(compile());
  const std::string key = compiler_fingerprint(target) + files.fingerprint();
  const std::vector<std::string_view> sources = files.contents();
  if (const std::optional<std::string> entry = disk->find(key)) {
    protozero::pbf_reader in(*entry);
    const auto next = [&] { return in.next() ? in.get_string() : std::string(); };
    const std::string bytes = next(), elements = next();
    return use(runtime::deserialize_code(bytes, elements, sources));
  }
  runtime::SavedCode code = compile();
  runtime::Section own("own");
  std::string entry;
  protozero::pbf_writer out(entry);
  out.add_string(1, runtime::serialize(code, own, sources));
  if (own.size() <= most_own_bytes) {
    out.add_string(2, elements_of(own));
    disk->add(key, entry);
  }
  use(std::move(code));
}

}  // namespace tensorkiln::compiler
