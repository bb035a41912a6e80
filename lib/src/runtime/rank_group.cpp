#include "runtime/rank_group.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "base/crc32.h"

namespace ckpt {

bool leads(const Runtime& runtime) {
  return runtime.crew == nullptr || runtime.crew->leader() == runtime.crew->world().rank;
}

Runtime without_ranks(Runtime runtime) {
  runtime.crew = nullptr;
  return runtime;
}

std::string from_leader(const Runtime& runtime, std::string_view step, std::string own) {
  if (runtime.crew == nullptr) return own;
  return runtime.crew->exchange(step, std::move(own))[runtime.crew->leader()];
}

// The largest job goes first, each to whoever has least so far.
std::vector<unsigned> balanced_owners(std::span<const std::uint64_t> sizes, unsigned ranks) {
  std::vector<std::size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return sizes[a] > sizes[b]; });
  using Load = std::pair<std::uint64_t, unsigned>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (unsigned rank = 0; rank < ranks; ++rank) loads.emplace(0, rank);
  std::vector<unsigned> owners(sizes.size());
  for (const std::size_t job : order) {
    const auto [load, rank] = loads.top();
    loads.pop();
    owners[job] = rank;
    loads.emplace(load + sizes[job] + 1, rank);
  }
  return owners;
}

std::string step_over(std::string_view step, std::span<const std::uint64_t> sizes) {
  return fmt::format("{} {} {:08x}", step, sizes.size(), crc32_of(std::as_bytes(sizes)));
}

}  // namespace ckpt
