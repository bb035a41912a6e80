#include "storage/remote/reading/foretelling.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/bytes.h"
#include "storage/file_place.h"
#include "storage/remote/reading/object_cache.h"

namespace ckpt {
namespace {

// The same share of an input, in whole elements of any dtype.
ByteRange share_of_input(ByteRange range, std::uint64_t size, std::uint64_t input_size) {
  if (input_size == size) return range;
  constexpr std::uint64_t kWidestElement = 16;
  __extension__ using Wide = unsigned __int128;
  const Wide begin = range.begin - range.begin % kWidestElement;
  const Wide end = std::min(round_up(range.end, kWidestElement), size);
  return {static_cast<std::uint64_t>(begin * input_size / size),
          static_cast<std::uint64_t>((end * input_size + size - 1) / size)};
}

bool leads_to_remote_object(const Source* source, std::unordered_set<const Source*>& seen_joins) {
  const auto* derived = dynamic_cast<const DerivedSource*>(source);
  if (derived == nullptr) {
    const auto* file = dynamic_cast<const WholeFile*>(source);
    return file != nullptr && file->object() != nullptr;
  }
  const DerivedSource::Inputs inputs = derived->inputs();
  if (inputs.size() > 1 && !seen_joins.insert(source).second) return false;
  return std::ranges::any_of(
      inputs, [&](const Source* input) { return leads_to_remote_object(input, seen_joins); });
}

}  // namespace

bool RemoteRange::operator<(const RemoteRange& other) const {
  return std::pair(object->serial(), bytes.begin) <
         std::pair(other.object->serial(), other.bytes.begin);
}

void foretell(const Source& source, ByteRange range, RemoteRanges& ranges) {
  range.end = std::min(range.end, source.size());
  if (range.begin >= range.end) return;
  if (const auto* foretelling = dynamic_cast<const Foretelling*>(&source))
    return foretelling->foretell(range, ranges);
  const auto* derived = dynamic_cast<const DerivedSource*>(&source);
  if (derived == nullptr) return;
  for (const Source* input : derived->inputs()) {
    if (input != nullptr)
      foretell(*input, share_of_input(range, source.size(), input->size()), ranges);
  }
}

bool has_remote_sources() {
  return CachedObject::any_is_open();
}

bool reads_remotely(const Source& source) {
  if (!has_remote_sources()) return false;
  std::unordered_set<const Source*> seen_joins;
  return leads_to_remote_object(&source, seen_joins);
}

void join_near_ranges(RemoteRanges& ranges, std::uint64_t gap) {
  std::sort(ranges.begin(), ranges.end());
  std::size_t kept = 0;
  for (const RemoteRange& range : ranges) {
    if (kept > 0 && ranges[kept - 1].object == range.object &&
        range.bytes.begin <= ranges[kept - 1].bytes.end + gap) {
      ranges[kept - 1].bytes.end = std::max(ranges[kept - 1].bytes.end, range.bytes.end);
    } else {
      ranges[kept++] = range;
    }
  }
  ranges.resize(kept);
}

}  // namespace ckpt
