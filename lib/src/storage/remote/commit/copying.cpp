#include "storage/remote/commit/copying.h"

#include <algorithm>
#include <deque>

#include "base/bytes.h"
#include "base/limits.h"
#include "runtime/workers.h"
#include "storage/remote/commit/lease.h"
#include "storage/remote/commit/open_upload.h"
#include "storage/staging.h"

// The store's one-step copy is not used: some stores ignore its condition, and it ends at 5 GiB.

namespace ckpt {
namespace {

// Up to here, reading and writing it takes fewer requests than a copy by parts.
constexpr std::uint64_t kSmallCopy = kMiB;

std::uint64_t copied_part_size(std::uint64_t size) {
  return std::max<std::uint64_t>(64 * kMiB, divide_up(size, Bucket::kMostParts));
}

std::uint64_t copied_parts(std::uint64_t size) {
  return std::max<std::uint64_t>(divide_up(size, copied_part_size(size)), 1);
}

/// One large object. Whoever has a part first begins it; whoever is done last completes it.
struct CopyUnderWay {
  std::mutex mutex;
  std::unique_ptr<OpenUpload> upload;
  std::atomic<std::uint64_t> parts_done = 0;
};

void make_appear(const Copier& copier, const std::string& key, const std::function<bool()>& write) {
  const auto checked = [&] {
    if (!write()) fail_target_exists(copier.home.bucket->url_of(key));
  };
  copier.lease != nullptr ? copier.lease->guard(checked) : checked();
}

std::uint64_t copy_small(const Copier& copier, const ObjectCopy& copy) {
  const Bucket& bucket = *copier.home.bucket;
  std::string bytes(copy.from.size, '\0');
  if (!bytes.empty()) bucket.read(copy.from, 0, writable_bytes(bytes));
  make_appear(copier, copy.to, [&] {
    return bucket.put(copy.to, bytes_of(bytes), copier.writer, copier.condition).has_value();
  });
  return bytes.size();
}

std::uint64_t copy_one_part(const Copier& copier, const ObjectCopy& copy, std::uint64_t part,
                            CopyUnderWay& state) {
  const std::uint64_t parts = copied_parts(copy.from.size);
  {
    const std::lock_guard lock(state.mutex);
    if (!state.upload)
      state.upload = std::make_unique<OpenUpload>(copier.home, copier.writer, copy.to, parts);
  }
  const std::uint64_t offset = part * copied_part_size(copy.from.size);
  const std::uint64_t size = std::min(copied_part_size(copy.from.size), copy.from.size - offset);
  state.upload->copy_part(part, {*copier.home.bucket, copy.from, {offset, offset + size}});
  if (++state.parts_done == parts) {
    make_appear(copier, copy.to, [&] { return state.upload->complete(copier.condition); });
    state.upload.reset();
  }
  return size;
}

}  // namespace

void Copier::copy(const std::vector<ObjectCopy>& copies) const {
  std::vector<std::pair<std::size_t, std::uint64_t>> tasks;
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    total += copies[i].from.size;
    for (std::uint64_t part = 0; part < copied_parts(copies[i].from.size); ++part)
      tasks.emplace_back(i, part);
  }
  std::deque<CopyUnderWay> states(copies.size());
  Progress progress(runtime, "moving", total);
  parallel_for({.threads = kRequestsAtOnce}, tasks.size(), [&](std::size_t task, unsigned) {
    const auto [i, part] = tasks[task];
    progress.advance(copies[i].from.size <= kSmallCopy
                         ? copy_small(*this, copies[i])
                         : copy_one_part(*this, copies[i], part, states[i]));
  });
}

}  // namespace ckpt
