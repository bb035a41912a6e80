#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "async/devices.h"
#include "ckpt/tensor.h"

namespace ckpt {

class SnapshotPool;

/// The device through which staging memory is pinned. It then serves all of `devices`.
struct Pinning {
  Devices* devices = nullptr;
  int device = 0;
};

/// Staging memory on loan from a pool: equal blocks, which act as one run of bytes.
class SnapshotBuffer final : public Source {
 public:
  struct Block {
    std::shared_ptr<std::byte> memory;
    std::size_t size = 0;
    Devices* pinned_for = nullptr;
  };

  SnapshotBuffer(SnapshotPool& pool, std::size_t block_size, std::uint64_t size);
  SnapshotBuffer(const SnapshotBuffer&) = delete;
  SnapshotBuffer& operator=(const SnapshotBuffer&) = delete;
  ~SnapshotBuffer() override;

  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override;
  /// From `offset` to the end of its block, and at most `most` bytes.
  std::span<std::byte> span_at(std::uint64_t offset, std::uint64_t most) const;

 private:
  friend SnapshotPool;

  SnapshotPool& pool_;
  std::size_t block_size_;
  std::uint64_t size_;
  std::uint64_t reserved_ = 0;
  std::vector<Block> blocks_;
};

/// Keeps staging memory between saves, since copying into fresh pages is many times slower than
/// into touched ones. What is on loan and what is kept together stay within the budget.
class SnapshotPool {
 public:
  explicit SnapshotPool(std::uint64_t budget) : budget_(budget) {}

  void set_budget(std::uint64_t bytes);
  /// Waits until there is room. Null if `size` is more than the whole budget.
  /// If `pinning` has devices, as much of the memory is pinned as they allow.
  std::shared_ptr<SnapshotBuffer> borrow(std::uint64_t size, Pinning pinning);

 private:
  friend SnapshotBuffer;

  std::size_t block_size() const;
  void take_back(SnapshotBuffer& buffer);
  void trim_kept();

  std::mutex mutex_;
  std::condition_variable returned_;
  std::uint64_t budget_;
  std::uint64_t on_loan_ = 0;
  std::vector<SnapshotBuffer::Block> kept_;
};

}  // namespace ckpt
