#include "core/cache_folder.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace tensorkiln {

std::optional<std::filesystem::path> cache_folder(std::string_view name) {
  using std::filesystem::path;
  constexpr const char* below_home = ".cache/tensorkiln";
  for (const auto& [variable, below] :
       {std::pair("TENSORKILN_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "tensorkiln"),
        std::pair("HOME", below_home)}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != 0)
      return path(value) / below / name;
  }
  passwd entry{}, *user = nullptr;
  std::array<char, 4096> text{};
  getpwuid_r(geteuid(), &entry, text.data(), text.size(), &user);
  if (user == nullptr) return std::nullopt;
  return path(user->pw_dir) / below_home / name;
}

}  // namespace tensorkiln
