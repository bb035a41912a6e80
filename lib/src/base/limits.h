#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace ckpt {

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
constexpr std::uint64_t kGiB = 1024 * kMiB;

// Each is far above real checkpoints, and keeps hostile ones from taking the machine.
namespace limits {
constexpr int kNesting = 1000;
constexpr std::size_t kNodes = 32'000'000;
constexpr std::size_t kRank = 64;
constexpr std::uint64_t kValueBytes = 2 * kGiB;
constexpr std::uint64_t kTextFileBytes = 512 * kMiB;
constexpr std::uint64_t kTensorBytes = std::uint64_t{1} << 50;
/// Of a view that is larger than its storage, as `expand` makes.
constexpr std::uint64_t kExpandedBytes = 4 * kGiB;

/// What is parsed into memory may be this many times its size in the file, plus the allowance. That
/// holds for inflating a pickle, and again for the copies that its shared values lead to.
constexpr std::uint64_t kGrowth = 64;
constexpr std::uint64_t kGrowthAllowance = 64 * kMiB;
constexpr std::uint64_t most_grown_from(std::uint64_t bytes) {
  return std::min(bytes, kTensorBytes) * kGrowth + kGrowthAllowance;
}

/// Shared nodes are named once per path to them. These bound that, for a graph of a given size.
constexpr std::uint64_t kNamesPerNode = 16;
constexpr std::uint64_t kNameBytesPerNode = 4 * kKiB;
constexpr std::uint64_t kNodeAllowance = 100'000;
/// Further names for plain values, which cost far less than tensors: many layers share one config.
constexpr std::uint64_t kPlainNameAllowance = 16'000'000;
}  // namespace limits

/// Counts one level of a recursion over values.
class DepthGuard {
 public:
  explicit DepthGuard(int& depth) : depth_(depth) {
    if (depth_ >= limits::kNesting) {
      fail(ErrorKind::limit, "values are nested more than {} levels deep", limits::kNesting);
    }
    ++depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace ckpt
