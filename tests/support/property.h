#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace ckpt::test {

/// Runs a RapidCheck property with a fixed seed, so that a failure can be repeated. The property
/// draws its input with `pick`, and uses `require` in place of Catch's macros.
void check_property(int runs, const std::function<void()>& property);

/// From `low` to `high`, both included. Shrinks towards `low`.
std::int64_t pick(std::int64_t low, std::int64_t high);

template <class List>
auto pick_from(const List& list) {
  return list[static_cast<std::size_t>(pick(0, static_cast<std::int64_t>(std::size(list)) - 1))];
}

void require(bool holds, const std::string& otherwise);

}  // namespace ckpt::test
