#include "storage/remote/reading/prefetch.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "storage/opened_files.h"
#include "storage/path.h"
#include "storage/remote/reading/object_cache.h"
#include "storage/remote/remote_folder.h"

namespace ckpt {
namespace {

// These requests run at once, so only short gaps are worth their bytes.
constexpr std::uint64_t kBridgedGap = 32 * kKiB;
constexpr std::uint64_t kWindowBytes = 8 * kMiB;

void bring_in(const RemoteRange& range) {
  for (std::uint64_t at = range.bytes.begin; at < range.bytes.end;) {
    PieceHold piece =
        range.object->piece_at(at, [&](ByteRange gap, std::uint64_t room, ReadHistory&) {
          return ByteRange{at, std::min({range.bytes.end, gap.end, at + room / 4 * 3})};
        });
    if (!piece) return;
    if (piece.must_fetch()) piece.fetch();
    at = piece.range().end;
  }
}

std::uint64_t bytes_in(const RemoteRanges& ranges) {
  std::uint64_t bytes = 0;
  for (const RemoteRange& range : ranges) bytes += range.bytes.size();
  return bytes;
}

struct WantedItem {
  std::vector<SourcePtr> sources;
  RemoteRanges ranges;
};

RemoteRanges joined_ranges_of(std::span<const WantedItem> items) {
  RemoteRanges ranges;
  for (const WantedItem& item : items)
    ranges.insert(ranges.end(), item.ranges.begin(), item.ranges.end());
  join_near_ranges(ranges, kBridgedGap);
  return ranges;
}

}  // namespace

bool is_remote_folder(const Folder& folder) {
  return dynamic_cast<const RemoteFolder*>(&folder) != nullptr;
}

void prefetch(const Source& source, ByteRange range) {
  if (!has_remote_sources()) return;
  range.end = std::min(range.end, range.begin + kObjectCacheBudget / 4 * 3);
  RemoteRanges ranges;
  foretell(source, range, ranges);
  join_near_ranges(ranges, kBridgedGap);
  for (const RemoteRange& each : ranges) bring_in(each);
}

void Prefetcher::fetch_from(std::size_t first) {
  constexpr std::size_t kMostItems = 2048;
  std::vector<WantedItem> items(std::min(kMostItems, count_ - first));
  constexpr std::size_t kItemsPerTask = 8;
  request_together(divide_up(items.size(), kItemsPerTask), [&](std::size_t task) {
    const OpenedFiles hidden;  // Only what the loop opens is part of the checkpoint.
    const std::size_t end = std::min((task + 1) * kItemsPerTask, items.size());
    for (std::size_t index = task * kItemsPerTask; index < end; ++index) {
      damage_in([&] {
        wants_(first + index, [&](SourcePtr source, ByteRange range) {
          foretell(*source, range, items[index].ranges);
          items[index].sources.push_back(std::move(source));
        });
      });
    }
  });
  RemoteRanges ranges = joined_ranges_of(items);
  while (items.size() > 1 && bytes_in(ranges) > kWindowBytes) {
    items.resize(items.size() * 3 / 4);
    ranges = joined_ranges_of(items);
  }
  fetched_ = first + items.size();
  kept_.clear();
  for (const WantedItem& item : items)
    kept_.insert(kept_.end(), item.sources.begin(), item.sources.end());
  RemoteRanges requests;
  for (const RemoteRange& range : ranges) {
    const std::uint64_t end = std::min(range.bytes.end, range.bytes.begin + kWindowBytes);
    for (std::uint64_t at = range.bytes.begin; at < end; at += kMiB)
      requests.push_back({range.object, {at, std::min(at + kMiB, end)}});
  }
  request_together(requests.size(), [&](std::size_t index) { bring_in(requests[index]); });
}

Prefetcher prefetch_heads(const Folder& folder, std::size_t count,
                          std::function<std::string(std::size_t)> name_of, std::uint64_t size) {
  return {is_remote_folder(folder), count,
          [&folder, size, name_of = std::move(name_of)](std::size_t item,
                                                        const Prefetcher::Want& want) {
            const std::string name = name_of(item);
            if (stays_inside(name) && folder.has_file(name)) want(folder.open(name), {0, size});
          }};
}

}  // namespace ckpt
