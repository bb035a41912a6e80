#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/bytes.h"
#include "engine/block_checksums.h"

namespace ckpt {

/// Lets the blocks of one file through a section in order.
class BlockOrder {
 public:
  /// False if an earlier block failed, so that this turn will never come.
  bool wait_for(std::uint64_t turn) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return next_ == turn || abandoned_; });
    return !abandoned_;
  }
  void pass() {
    change([&] { ++next_; });
  }
  void abandon() {
    change([&] { abandoned_ = true; });
  }

 private:
  template <class Change>
  void change(Change&& apply) {
    const std::lock_guard lock(mutex_);
    apply();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t next_ = 0;
  bool abandoned_ = false;
};

/// Produces the finished blocks of one file.
class BlockFiller {
 public:
  BlockFiller(const PlannedBytes& content, std::size_t block_size)
      : content_(content), block_size_(block_size), checksums_(content) {}

  static std::uint64_t block_count(const PlannedBytes& content, std::size_t block_size) {
    return std::max<std::uint64_t>(divide_up(content.size(), block_size), 1);
  }

  std::span<std::byte> block_in(std::byte* buffer, std::uint64_t index) const {
    return {buffer, std::min<std::uint64_t>(block_size_, content_.size() - index * block_size_)};
  }

  /// Runs `in_order`, if given, in block order. False if another block failed.
  bool fill(std::uint64_t index, std::span<std::byte> block,
            const std::function<void()>& in_order = {}) {
    try {
      const std::uint64_t offset = index * block_size_;
      content_.read(offset, block);
      if (!in_order && content_.checksum_ranges().empty()) return true;
      const auto pieces = checksums_.measure(offset, block);
      if (!order_.wait_for(index)) return false;
      checksums_.fill_in(offset, block, pieces);
      if (in_order) in_order();
      order_.pass();
      return true;
    } catch (...) {
      order_.abandon();
      throw;
    }
  }

 private:
  const PlannedBytes& content_;
  std::size_t block_size_;
  BlockChecksums checksums_;
  BlockOrder order_;
};

}  // namespace ckpt
