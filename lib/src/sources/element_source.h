#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/limits.h"
#include "model/derived_source.h"

namespace ckpt {

/// What a source may use for one read. It stays in a core's own cache, and 32 workers with a few
/// layers of sources each stay inside the memory bound.
constexpr std::size_t kScratchBytes = 128 * kKiB;

inline std::unique_ptr<std::byte[]> make_scratch(std::size_t bytes) {
  return std::make_unique_for_overwrite<std::byte[]>(bytes);
}

/// A source that works in whole elements. Reads that begin or end inside one are handled here.
class ElementSource : public DerivedSource {
 public:
  ElementSource(std::uint64_t count, std::size_t item_size)
      : count_(count), item_size_(item_size) {}
  std::uint64_t size() const final { return count_ * item_size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const final;

 protected:
  std::size_t element_size() const { return item_size_; }
  /// `out` has any alignment.
  virtual void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const = 0;

 private:
  std::uint64_t count_;
  std::size_t item_size_;
};

}  // namespace ckpt
