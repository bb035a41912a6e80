#include "storage/remote/reading/read_history.h"

#include <algorithm>

#include "base/limits.h"
#include "storage/remote/remote_file.h"

namespace ckpt {
namespace {

// Streaming over a skip of this size is quicker than another request.
constexpr std::uint64_t kShortSkip = 256 * kKiB;
// A tensor's header, and the small tensors that follow it.
constexpr std::uint64_t kAfterJump = 16 * kKiB;

std::uint64_t floored_difference(std::uint64_t from, std::uint64_t amount) {
  return from - std::min(from, amount);
}

}  // namespace

void ReadHistory::note(ByteRange fetched) {
  trails_[noted_++ % trails_.size()] = fetched;
}

ByteRange ReadHistory::widen(ByteRange needed, ByteRange gap, std::uint64_t most) {
  const auto fitted = [&](ByteRange wanted) {
    if (wanted.size() > most) wanted = {needed.begin, needed.begin + most};
    return ByteRange{std::clamp(wanted.begin, gap.begin, needed.begin),
                     std::clamp(wanted.end, needed.end, gap.end)};
  };
  const auto doubled = [&](ByteRange trail, std::uint64_t skip) {
    return std::min(std::max({2 * trail.size(), 4 * skip, kAfterJump}), most);
  };
  for (ByteRange& trail : trails_) {
    // A run that has met cached bytes goes on behind them.
    if (trail.size() == 0 || needed.begin < trail.end || needed.begin - trail.end > kShortSkip)
      continue;
    const std::uint64_t begin = std::max(trail.end, gap.begin);
    return trail = fitted({begin, begin + doubled(trail, needed.begin - begin)});
  }
  const auto after = std::ranges::find_if(trails_, [&](const ByteRange& trail) {
    return trail.size() > 0 && trail.begin == gap.end && gap.end - needed.end <= kAfterJump;
  });
  const ByteRange range = fitted(
      after == trails_.end() ? widen_after_jump(needed)
                             : ByteRange{floored_difference(gap.end, doubled(*after, 0)), gap.end});
  note(range);
  return range;
}

ByteRange ReadHistory::widen_after_jump(ByteRange needed) {
  // Jumping about in a small object soon costs more than fetching all of it.
  if (++jumps_ > 16 && object_size_ <= 16 * kMiB) {
    const std::uint64_t begin = needed.begin - needed.begin % kMiB;
    return {begin, begin + kMiB};
  }
  if (object_size_ <= 2 * kRemoteHeadSize) return {0, object_size_};
  if (needed.begin < kRemoteHeadSize) return {0, kRemoteHeadSize};
  // Indexes lie at either end.
  if (needed.end == object_size_) return {object_size_ - kRemoteHeadSize, object_size_};
  return {needed.begin, needed.begin + kAfterJump};
}

}  // namespace ckpt
