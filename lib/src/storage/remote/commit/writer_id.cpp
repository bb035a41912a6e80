#include "storage/remote/commit/writer_id.h"

#include <fmt/format.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/entropy.h"
#include "base/text.h"
#include "storage/local/process/process_space.h"

namespace ckpt {
namespace {

constexpr std::string_view kUnknownSpace = "0";

// A digest, since others can read the id.
std::string space_digest() {
  const std::string space = process_space();
  if (space.empty()) return std::string(kUnknownSpace);
  return fmt::format("{:016x}", XXH3_64bits(space.data(), space.size()));
}

}  // namespace

std::string new_writer_id() {
  return fmt::format("{:016x}-{}-{}", random_number(), space_digest(), ::getpid());
}

bool writer_has_died(std::string_view id) {
  const auto parts = split(id, '-');
  return parts.size() == 3 && parts[1] != kUnknownSpace && parts[1] == space_digest() &&
         process_has_ended(parse_integer(parts[2]).value_or(0));
}

}  // namespace ckpt
