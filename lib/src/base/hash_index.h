#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

namespace ckpt {

/// Finds items by their hashes. It holds only their positions, in one flat table, which for 100,000
/// names stays in the processor's cache where the nodes of a map do not.
class HashIndex {
 public:
  /// For at most so many items.
  explicit HashIndex(std::size_t count = 0) : slots_(std::bit_ceil(count * 3 / 2 + 1)) {}

  /// `is_wanted(position)` judges the items that have that hash.
  template <class Test>
  std::optional<std::size_t> find(std::size_t hash, Test&& is_wanted) const {
    const Slot& slot = slots_[slot_of(hash, is_wanted)];
    return slot.position == kFree ? std::nullopt : std::optional<std::size_t>(slot.position);
  }

  /// The position of the first item that `is_same`, which is `position` if this one is new.
  template <class Test>
  std::size_t add(std::size_t hash, std::size_t position, Test&& is_same) {
    Slot& slot = slots_[slot_of(hash, is_same)];
    if (slot.position == kFree) slot = {mark_of(hash), static_cast<std::uint32_t>(position)};
    return slot.position;
  }

 private:
  static constexpr std::uint32_t kFree = UINT32_MAX;

  struct Slot {
    std::uint32_t mark = 0;
    std::uint32_t position = kFree;
  };

  static std::uint32_t mark_of(std::uint64_t hash) {
    return static_cast<std::uint32_t>(hash >> 32);
  }

  template <class Test>
  std::size_t slot_of(std::size_t hash, Test&& test) const {
    for (std::size_t at = hash;; ++at) {
      const Slot& slot = slots_[at &= slots_.size() - 1];
      if (slot.position == kFree || (slot.mark == mark_of(hash) && test(slot.position))) return at;
    }
  }

  std::vector<Slot> slots_;
};

}  // namespace ckpt
