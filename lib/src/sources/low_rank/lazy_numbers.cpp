#include "sources/low_rank/lazy_numbers.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/limits.h"
#include "storage/local/temporary_file.h"

namespace ckpt {
namespace {

// Positions from here on are in the file.
constexpr std::uint64_t kNumbersInMemory = 4 * kMiB / sizeof(double);

}  // namespace

std::uint64_t NumberStore::reserve(std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t position = in_memory_.size();
  if (count > kNumbersInMemory - position)
    return kNumbersInMemory + std::exchange(reserved_in_file_, reserved_in_file_ + count);
  in_memory_.resize(position + count);
  return position;
}

void NumberStore::write(std::uint64_t position, std::span<const double> numbers) {
  const std::lock_guard lock(mutex_);
  if (position < kNumbersInMemory) {
    std::ranges::copy(numbers, in_memory_.data() + position);
    return;
  }
  if (!file_) file_ = make_temporary_file();
  file_->write_at(std::as_bytes(numbers), (position - kNumbersInMemory) * sizeof(double));
}

void NumberStore::read(std::uint64_t position, std::span<double> numbers) {
  const std::lock_guard lock(mutex_);
  if (position < kNumbersInMemory) {
    std::copy_n(in_memory_.data() + position, numbers.size(), numbers.data());
    return;
  }
  file_.value().read_at(std::as_writable_bytes(numbers),
                        (position - kNumbersInMemory) * sizeof(double));
}

LazyNumbers::LazyNumbers(std::shared_ptr<NumberStore> store, std::uint64_t count,
                         std::uint64_t block_size, Compute compute)
    : store_(std::move(store)),
      start_(store_->reserve(count)),
      count_(count),
      block_size_(block_size),
      compute_(std::move(compute)),
      states_(divide_up(count, block_size), State::missing) {}

void LazyNumbers::compute_block(std::uint64_t block, std::unique_lock<std::mutex>& lock) {
  const auto end_as = [&](State state) {
    lock.lock();
    states_[block] = state;
    changed_.notify_all();
  };
  states_[block] = State::begun;
  lock.unlock();
  try {
    const std::uint64_t first = block * block_size_;
    store_->write(start_ + first, compute_({first, std::min(first + block_size_, count_)}));
  } catch (...) {
    end_as(State::missing);
    throw;
  }
  end_as(State::done);
}

void LazyNumbers::prepare(Positions range) {
  const Positions blocks{range.begin / block_size_, divide_up(range.end, block_size_)};
  std::unique_lock lock(mutex_);
  // A thread waits for others only once nothing is left for it to do.
  for (const bool waits : {false, true}) {
    for (std::uint64_t block = blocks.begin; block < blocks.end; ++block) {
      if (waits) changed_.wait(lock, [&] { return states_[block] != State::begun; });
      if (states_[block] == State::missing) compute_block(block, lock);
    }
  }
}

std::vector<double> LazyNumbers::read(Positions range) const {
  std::vector<double> numbers(range.size());
  store_->read(start_ + range.begin, numbers);
  return numbers;
}

}  // namespace ckpt
