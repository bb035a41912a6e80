#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "sources/gather.h"
#include "storage/local/descriptor.h"

namespace ckpt {

/// Room for the numbers of many `LazyNumbers`: the first few megabytes in memory, and the rest in
/// one temporary file.
class NumberStore {
 public:
  /// The position of `count` new places.
  std::uint64_t reserve(std::uint64_t count);
  /// Each takes places of one reservation.
  void write(std::uint64_t position, std::span<const double> numbers);
  void read(std::uint64_t position, std::span<double> numbers);

 private:
  std::mutex mutex_;
  std::vector<double> in_memory_;
  std::uint64_t reserved_in_file_ = 0;
  std::optional<Descriptor> file_;
};

/// A list of numbers that is computed block by block, each when it is first needed. Threads that
/// need the same blocks share the work.
class LazyNumbers {
 public:
  using Compute = std::function<std::vector<double>(Positions)>;

  LazyNumbers(std::shared_ptr<NumberStore> store, std::uint64_t count, std::uint64_t block_size,
              Compute compute);

  /// Makes sure that these are computed.
  void prepare(Positions range);
  /// They must be prepared.
  std::vector<double> read(Positions range) const;

 private:
  enum class State : std::uint8_t { missing, begun, done };

  void compute_block(std::uint64_t block, std::unique_lock<std::mutex>& lock);

  std::shared_ptr<NumberStore> store_;
  std::uint64_t start_;
  std::uint64_t count_;
  std::uint64_t block_size_;
  Compute compute_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<State> states_;
};

}  // namespace ckpt
