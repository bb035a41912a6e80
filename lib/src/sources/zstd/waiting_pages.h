#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "sources/inflated.h"

namespace ckpt {

/// Parts of streams that were decoded before their reader came. They wait in a temporary file, and
/// their space is used again soon after all their bytes have been read.
class WaitingPages {
 public:
  /// A stream's number, and an offset in it.
  using Place = std::pair<std::uint64_t, std::uint64_t>;

  /// False if so many are waiting that the list of them would take much memory.
  bool has_room(std::uint64_t bytes);
  /// At most `kScratchBytes`, none of which are here yet.
  void put(Place place, std::span<const std::byte> data);
  /// Copies from the page that has this place, and returns how much. 0 if none has it.
  std::size_t take(Place place, std::span<std::byte> out);
  void forget(std::uint64_t stream);

 private:
  struct Page {
    std::uint64_t slot;
    std::size_t size;
    std::size_t unread;
  };

  std::unique_lock<std::mutex> lock_own_pages();
  std::uint64_t free_slot();

  std::mutex mutex_;
  int process_ = 0;
  InflationSpool spool_;
  std::map<Place, Page> pages_;
  std::deque<Place> spent_;  // Oldest first.
  std::vector<std::uint64_t> free_;
};

}  // namespace ckpt
