#include "async/snapshot_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "base/bytes.h"
#include "base/limits.h"
#include "ckpt/error.h"
#include "runtime/workers.h"

namespace ckpt {
namespace {

// Unset if no more can be pinned. Devices copy to ordinary memory too, only more slowly.
std::optional<SnapshotBuffer::Block> pinned_block(std::size_t size, Pinning pinning) {
  try {
    return {{{pinning.devices->allocate_pinned(pinning.device, size),
              [pinning](std::byte* data) { pinning.devices->free_pinned(pinning.device, data); }},
             size,
             pinning.devices}};
  } catch (const Error&) {
    return std::nullopt;
  }
}

SnapshotBuffer::Block ordinary_block(std::size_t size) {
  const auto buffer = std::make_shared<Buffer>(size);
  // Otherwise each fork, as for a data loader's workers, makes the next copy fault on every page.
  ::madvise(buffer->data(), size, MADV_DONTFORK);
  return {{buffer, buffer->data()}, size, nullptr};
}

}  // namespace

SnapshotBuffer::SnapshotBuffer(SnapshotPool& pool, std::size_t block_size, std::uint64_t size)
    : pool_(pool), block_size_(block_size), size_(size) {}

SnapshotBuffer::~SnapshotBuffer() {
  pool_.take_back(*this);
}

std::span<std::byte> SnapshotBuffer::span_at(std::uint64_t offset, std::uint64_t most) const {
  const std::size_t inside = offset % block_size_;
  return {blocks_[offset / block_size_].memory.get() + inside,
          std::min<std::uint64_t>(most, block_size_ - inside)};
}

void SnapshotBuffer::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const std::span<const std::byte> part = span_at(offset, out.size());
    std::copy(part.begin(), part.end(), out.begin());
    offset += part.size();
    out = out.subspan(part.size());
  }
}

// Small beside the budget, so that rounding up to blocks wastes little of it.
std::size_t SnapshotPool::block_size() const {
  return std::clamp<std::uint64_t>(std::bit_floor(budget_ / 64), 4 * kKiB, 32 * kMiB);
}

void SnapshotPool::set_budget(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  budget_ = bytes;
  trim_kept();
  returned_.notify_all();
}

// The caller holds the mutex.
void SnapshotPool::trim_kept() {
  std::erase_if(kept_,
                [&](const SnapshotBuffer::Block& block) { return block.size != block_size(); });
  kept_.resize(
      std::min<std::size_t>(kept_.size(), (budget_ - std::min(budget_, on_loan_)) / block_size()));
}

std::shared_ptr<SnapshotBuffer> SnapshotPool::borrow(std::uint64_t size, Pinning pinning) {
  std::shared_ptr<SnapshotBuffer> buffer;
  {
    std::unique_lock lock(mutex_);
    const auto needed = [&] { return round_up(size, block_size()); };
    returned_.wait(lock, [&] { return needed() > budget_ || on_loan_ + needed() <= budget_; });
    if (needed() > budget_) return nullptr;
    buffer = std::make_shared<SnapshotBuffer>(*this, block_size(), size);
    on_loan_ += buffer->reserved_ = needed();
    // The best first. Pinned memory serves host tensors just as well.
    std::partition(kept_.begin(), kept_.end(), [&](const SnapshotBuffer::Block& block) {
      return block.pinned_for == pinning.devices;
    });
    const auto rest = kept_.begin() + static_cast<std::ptrdiff_t>(std::min<std::size_t>(
                                          needed() / block_size(), kept_.size()));
    buffer->blocks_.assign(kept_.begin(), rest);
    kept_.erase(kept_.begin(), rest);
    trim_kept();
  }
  buffer->blocks_.resize(divide_up(size, buffer->block_size_));
  bool may_pin = pinning.devices != nullptr;
  for (SnapshotBuffer::Block& block : buffer->blocks_) {
    if (may_pin && block.pinned_for != pinning.devices) {
      std::optional<SnapshotBuffer::Block> pinned = pinned_block(buffer->block_size_, pinning);
      may_pin = pinned.has_value();
      if (pinned) block = std::move(*pinned);
    }
    if (!block.memory) block = ordinary_block(buffer->block_size_);
  }
  return buffer;
}

void SnapshotPool::take_back(SnapshotBuffer& buffer) {
  const std::lock_guard lock(mutex_);
  on_loan_ -= buffer.reserved_;
  kept_.insert(kept_.end(), buffer.blocks_.begin(), buffer.blocks_.end());
  buffer.blocks_.clear();
  trim_kept();
  returned_.notify_all();
}

}  // namespace ckpt
