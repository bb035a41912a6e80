#include "storage/remote/reading/read_plan.h"

#include <algorithm>
#include <bit>

#include "base/limits.h"
#include "storage/remote/reading/object_cache.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kSmallestPlan = 256 * kKiB;
// From this size on, a read that has nothing to take along goes past the cache.
constexpr std::uint64_t kDirectRead = kMiB;
constexpr std::uint64_t kWorkersPiece = 4 * kMiB;
constexpr std::uint64_t kLoneReadersPiece = 8 * kMiB;
constexpr std::size_t kMostParts = 8;

// Each new piece takes a share of what is free, so any number of readers settle on a fair size.
std::uint64_t affordable(std::uint64_t most, std::uint64_t room) {
  return std::min(most, std::bit_floor(room / 3));
}

std::size_t parts_of(std::uint64_t size, std::uint64_t smallest) {
  return std::clamp<std::size_t>(size / smallest, 1, kMostParts);
}

ByteRange unless_direct(ByteRange chosen, ByteRange needed) {
  return needed.size() >= kDirectRead && chosen.size() == needed.size() ? ByteRange{} : chosen;
}

RemoteRanges foretold(const Source& source, ByteRange range) {
  RemoteRanges ranges;
  if (has_remote_sources()) foretell(source, range, ranges);
  return ranges;
}

}  // namespace

class ReadPlan::Stretches {
 public:
  /// Planned bytes that lie close enough together for one request.
  struct Stretch {
    RemoteRange range;
    std::uint64_t reached = 0;  // The end of the last request.
    std::uint64_t fetched = 0;
    PieceHold hold = {};

    ByteRange widen(ByteRange needed, ByteRange gap, std::uint64_t most) {
      const std::uint64_t end =
          std::max(needed.end, std::min({range.bytes.end, gap.end, needed.begin + most}));
      // Backwards too, in case the reads come in another order.
      const std::uint64_t begin = std::max({range.bytes.begin, gap.begin, end - std::min(end, most),
                                            reached <= needed.begin ? reached : std::uint64_t{0}});
      const ByteRange chosen{std::min(begin, needed.begin), end};
      reached = end;
      fetched += chosen.size();
      return chosen;
    }
  };

  Stretches(const RemoteRanges& ranges, Company company) : company_(company) {
    stretches_.reserve(ranges.size());
    for (const RemoteRange& range : ranges) stretches_.push_back({range});
  }

  bool is_alone() const { return company_ == Company::alone; }

  Stretch* find(CachedObject& object, std::uint64_t offset) {
    const auto after = std::upper_bound(
        stretches_.begin(), stretches_.end(), RemoteRange{&object, {offset, offset}},
        [](const RemoteRange& place, const Stretch& stretch) { return place < stretch.range; });
    if (after == stretches_.begin()) return nullptr;
    Stretch& stretch = after[-1];
    // Reads that jump about in more than the cache holds would fetch it over and over.
    const bool is_of_use = stretch.fetched < 2 * stretch.range.bytes.size();
    return stretch.range.object == &object && offset < stretch.range.bytes.end && is_of_use
               ? &stretch
               : nullptr;
  }

  /// Fetches the new piece of `first`, and at the same time the short stretches that follow it.
  void fetch_from(Stretch& first, PieceHold& piece) {
    constexpr std::size_t kMostAtOnce = 32;
    if (is_alone() && piece.range().size() >= 2 * kMiB)
      return piece.fetch(parts_of(piece.range().size(), kMiB));
    std::vector<PieceHold*> pieces = {&piece};
    std::uint64_t total = piece.range().size();
    const std::span<Stretch> later =
        std::span(stretches_).subspan(static_cast<std::size_t>(&first - stretches_.data()) + 1);
    for (Stretch& next : later.first(std::min(later.size(), kMostAtOnce - 1))) {
      const ByteRange all = next.range.bytes;
      if (next.fetched > 0 || next.hold) continue;
      next.hold = next.range.object->piece_at(
          all.begin, [&](ByteRange gap, std::uint64_t room, ReadHistory&) {
            if (total + all.size() > affordable(kWorkersPiece, room)) return ByteRange{};
            return next.widen({all.begin, all.begin + 1}, gap, all.size());
          });
      if (!next.hold) break;
      total += next.hold.range().size();
      if (next.hold.must_fetch()) pieces.push_back(&next.hold);
    }
    try {
      request_together(pieces.size(), [&](std::size_t index) { pieces[index]->fetch(); });
    } catch (...) {
      // The caller may read on, and nobody must wait for a piece that was never asked for.
      for (Stretch& next : later) next.hold = {};
      throw;
    }
  }

 private:
  Company company_;
  std::vector<Stretch> stretches_;
};

thread_local ReadPlan::Stretches* ReadPlan::innermost_ = nullptr;

ReadPlan::ReadPlan(RemoteRanges ranges, Company company) : outer_(innermost_) {
  join_near_ranges(ranges, kRequestCostBytes);
  std::uint64_t total = 0;
  for (const RemoteRange& range : ranges) total += range.bytes.size();
  constexpr std::size_t kFewRequests = 2;
  if (total < kSmallestPlan && ranges.size() <= kFewRequests) return;
  stretches_ = std::make_unique<Stretches>(ranges, company);
  innermost_ = stretches_.get();
}

ReadPlan::ReadPlan(const Source& source, ByteRange range, Company company)
    : ReadPlan(foretold(source, range), company) {}

ReadPlan::~ReadPlan() {
  innermost_ = outer_;
}

void ReadPlan::read(CachedObject& object, std::uint64_t offset, std::span<std::byte> out) {
  Stretches* const plan = innermost_;
  const bool alone = plan == nullptr || plan->is_alone();
  while (!out.empty()) {
    Stretches::Stretch* const stretch = plan != nullptr ? plan->find(object, offset) : nullptr;
    ByteRange needed{offset, offset + out.size()};
    PieceHold piece =
        object.piece_at(offset, [&](ByteRange gap, std::uint64_t room, ReadHistory& history) {
          needed.end = std::min(needed.end, gap.end);
          const std::uint64_t most = affordable(alone                ? kLoneReadersPiece
                                                : stretch != nullptr ? kWorkersPiece
                                                                     : kMiB,
                                                room);
          return unless_direct(stretch != nullptr ? stretch->widen(needed, gap, most)
                                                  : history.widen(needed, gap, most),
                               needed);
        });
    if (!piece) {
      object.fetch(offset, out.first(needed.size()),
                   alone ? parts_of(needed.size(), kLoneReadersPiece) : 1);
    } else {
      if (piece.must_fetch() && stretch != nullptr) plan->fetch_from(*stretch, piece);
      if (piece.must_fetch()) piece.fetch(alone ? parts_of(piece.range().size(), kMiB) : 1);
      const std::uint64_t end = piece.range().end;
      needed.end = std::min(needed.end, end);
      if (!piece.copy(offset, out.first(needed.size()))) continue;
      if (stretch != nullptr) {
        const bool is_used_up = needed.end >= std::min(end, stretch->range.bytes.end);
        stretch->hold = is_used_up ? PieceHold() : std::move(piece);
      }
    }
    offset = needed.end;
    out = out.subspan(needed.size());
  }
}

}  // namespace ckpt
