#include "commands/rank_paths.h"

#include <fmt/format.h>

#include "storage/location.h"
#include "storage/remote/address.h"

namespace ckpt::commands {
namespace {

std::string filled(std::string path, unsigned rank) {
  constexpr int kWidest = 9;
  for (int width = 1; width <= kWidest && path.find("{rank") != std::string::npos; ++width) {
    const std::string field = width == 1 ? "{rank}" : fmt::format("{{rank:0{}}}", width);
    for (std::size_t at = path.find(field); at != std::string::npos; at = path.find(field))
      path.replace(at, field.size(), fmt::format("{:0{}}", rank, width));
  }
  return path;
}

}  // namespace

bool has_rank(const std::string& path) {
  // A store is not asked: that would be a request each time, which it may refuse.
  return filled(path, 0) != path && (is_remote(path) || !exists_at(path));
}

std::string for_rank(const std::string& path, unsigned rank) {
  return has_rank(path) ? filled(path, rank) : path;
}

}  // namespace ckpt::commands
