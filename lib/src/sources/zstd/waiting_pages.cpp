#include "sources/zstd/waiting_pages.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "sources/element_source.h"

namespace ckpt {

// A forked child shares the file with its parent, which goes on to use the old slots again.
std::unique_lock<std::mutex> WaitingPages::lock_own_pages() {
  std::unique_lock lock(mutex_);
  const int process = ::getpid();
  if (std::exchange(process_, process) != process) {
    pages_.clear();
    spent_.clear();
    free_.clear();
  }
  return lock;
}

bool WaitingPages::has_room(std::uint64_t bytes) {
  constexpr std::uint64_t kMostPages = 32768;
  const std::unique_lock lock = lock_own_pages();
  return pages_.size() + bytes / kScratchBytes < kMostPages;
}

void WaitingPages::put(Place place, std::span<const std::byte> data) {
  const std::unique_lock lock = lock_own_pages();
  const std::uint64_t slot = free_slot();
  spool_.file().write_at(data, slot);
  pages_.emplace(place, Page{slot, data.size(), data.size()});
}

std::size_t WaitingPages::take(Place place, std::span<std::byte> out) {
  const std::unique_lock lock = lock_own_pages();
  const auto after = pages_.upper_bound(place);
  if (after == pages_.begin()) return 0;
  auto& [start, page] = *std::prev(after);
  const std::uint64_t inside = place.second - start.second;
  if (start.first != place.first || inside >= page.size) return 0;
  const std::size_t count = std::min<std::uint64_t>(out.size(), page.size - inside);
  spool_.file().read_at(out.first(count), page.slot + inside);
  if (page.unread > 0 && count >= page.unread) spent_.push_back(start);
  page.unread -= std::min(page.unread, count);
  return count;
}

void WaitingPages::forget(std::uint64_t stream) {
  const std::unique_lock lock = lock_own_pages();
  const auto first = pages_.lower_bound({stream, 0});
  const auto last = pages_.lower_bound({stream + 1, 0});
  for (auto each = first; each != last; ++each) free_.push_back(each->second.slot);
  pages_.erase(first, last);
  std::erase_if(spent_, [&](const Place& place) { return place.first == stream; });
}

// A spent page stays for a while, since an element that two blocks share is read by both.
std::uint64_t WaitingPages::free_slot() {
  constexpr std::size_t kSpentKept = 256;
  if (spent_.size() > kSpentKept) {
    free_.push_back(pages_.extract(spent_.front()).mapped().slot);
    spent_.pop_front();
  }
  if (free_.empty()) return spool_.reserve(kScratchBytes);
  const std::uint64_t slot = free_.back();
  free_.pop_back();
  return slot;
}

}  // namespace ckpt
