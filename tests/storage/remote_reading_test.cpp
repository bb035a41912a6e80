#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <random>
#include <thread>

#include "base/error.h"
#include "base/limits.h"
#include "engine/write_engine.h"
#include "model/tensor.h"
#include "runtime/job.h"
#include "sources/remote/located_later.h"
#include "sources/views.h"
#include "storage/remote/reading/bulk_reads.h"
#include "storage/remote/reading/object_cache.h"
#include "storage/remote/reading/prefetch.h"
#include "storage/remote/reading/read_plan.h"
#include "storage/remote/remote_file.h"
#include "support/helpers.h"
#include "support/property.h"

namespace ckpt::test {
namespace {

// Every object repeats these. Their number is a prime, so that no misplaced block looks right.
const std::string& pattern() {
  static const std::string bytes = [] {
    std::string made(100'003, '\0');
    std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
    for (char& byte : made) byte = static_cast<char>(random());
    return made;
  }();
  return bytes;
}

std::string pattern_at(std::uint64_t offset, std::size_t size) {
  std::string bytes;
  bytes.reserve(size);
  while (bytes.size() < size)
    bytes.append(pattern(), (offset + bytes.size()) % pattern().size(), size - bytes.size());
  return bytes;
}

class CountingStore final : public ObjectStore {
 public:
  std::string url_of(const std::string& key) const override { return "counted://" + key; }
  std::optional<ListPage> list(const std::string&, ListDepth, const std::string&) const override {
    return std::nullopt;
  }
  FirstRead first_read(const std::string&, std::size_t) const override { return {}; }
  void read(const ObjectInfo& object, std::uint64_t offset,
            std::span<std::byte> out) const override {
    if (out.empty() || offset + out.size() > object.size) fail_usage("a read lies outside");
    ++requests;
    bytes += out.size();
    if (before_read) before_read();
    std::memcpy(out.data(), pattern_at(offset, out.size()).data(), out.size());
  }

  mutable std::atomic<std::uint64_t> requests = 0;
  mutable std::atomic<std::uint64_t> bytes = 0;
  std::function<void()> before_read;
};

struct Counted {
  SourcePtr open(std::uint64_t size, std::string key = "file", std::string version = "1") const {
    return open_object(store, {std::move(key), size, std::move(version)});
  }

  std::shared_ptr<CountingStore> store = std::make_shared<CountingStore>();
};

bool reads_right(const Source& source, std::uint64_t offset, std::size_t size) {
  return read_string(source, offset, size) == pattern_at(offset, size);
}

std::string streamed(const PlannedBytes& content) {
  std::string all;
  const auto append = [&](std::span<const std::byte> block) {
    all.append(reinterpret_cast<const char*>(block.data()), block.size());
  };
  write_stream(content, append, {}, [] {});
  return all;
}

/// Holds requests back until it is opened, or until so many are waiting.
class Gate {
 public:
  explicit Gate(int enough = 1000) : enough_(enough) {}

  void pass() {
    std::unique_lock lock(mutex_);
    ++arrived_;
    changed_.notify_all();
    const auto is_open = [&] { return arrived_ >= enough_; };
    if (!changed_.wait_for(lock, std::chrono::seconds(30), is_open)) fail_usage("too few came");
  }
  void await_first() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return arrived_ > 0; });
  }
  void open() {
    const std::lock_guard lock(mutex_);
    enough_ = 0;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int enough_;
  int arrived_ = 0;
};

// Walks, jumps and goes back, with plans that are right, wrong or absent.
bool wanders_right(const std::vector<SourcePtr>& files, unsigned seed) {
  std::mt19937_64 random(seed);
  for (int walk = 0; walk < 4; ++walk) {
    const Source& file = *files[random() % files.size()];
    std::uint64_t at = random() % file.size();
    RemoteRanges ranges;
    for (std::uint64_t left = random() % 5; left > 0; --left) {
      const std::uint64_t begin = left == 1 ? at : random() % file.size();
      foretell(file, {begin, begin + random() % (4 * kMiB)}, ranges);
    }
    const ReadPlan plan(ranges,
                        walk % 2 == 0 ? ReadPlan::Company::workers : ReadPlan::Company::alone);
    if (random() % 4 == 0) prefetch(file, {at, at + random() % kMiB});
    for (int step = 0; step < 8; ++step) {
      const std::uint64_t size = std::min(random() % (2U << random() % 21), file.size() - at);
      if (!reads_right(file, at, size)) return false;
      const std::uint64_t skip = random() % (1U << random() % 19);
      at = (random() % 4 == 0 ? at - std::min(at, skip) : at + size + skip) % file.size();
    }
  }
  return true;
}

}  // namespace

TEST_CASE("any reads of remote objects, from several threads, give their bytes") {
  check_property(25, [] {
    const Counted counted;
    std::vector<SourcePtr> files;
    for (std::int64_t left = pick(1, 3); left > 0; --left) {
      const auto size = static_cast<std::uint64_t>(pick(1, std::int64_t{1} << pick(0, 27)));
      const auto head = std::min(size, static_cast<std::uint64_t>(pick(0, 70'000)));
      files.push_back(
          open_object(counted.store, {std::to_string(left), size, "1"}, pattern_at(0, head)));
    }
    const auto seed = static_cast<unsigned>(pick(0, 1'000'000));
    std::atomic<bool> right = true;
    parallel_for({.threads = 6}, 6, [&](std::size_t task, unsigned) {
      if (!wanders_right(files, seed + static_cast<unsigned>(task))) right = false;
    });
    require(right, "a read gave other bytes");
  });
}

TEST_CASE("small remote reads take the head, the tail, or little after a jump") {
  const Counted counted;
  const SourcePtr file = counted.open(kGiB);
  CHECK(reads_right(*file, 0, 8));
  CHECK(reads_right(*file, 8, 60'000));
  CHECK(reads_right(*file, kGiB - 22, 22));
  CHECK(reads_right(*file, kGiB - 30'000, 100));
  CHECK(counted.store->requests == 2);
  for (std::uint64_t at = 1; at <= 100; ++at) CHECK(reads_right(*file, at * 5 * kMiB, 512));
  CHECK(counted.store->bytes == 2 * kRemoteHeadSize + 100 * (16 * kKiB));
}

TEST_CASE("remote reads that adjoin take ever more along, in either direction") {
  constexpr std::uint64_t kSize = 40 * kMiB;
  for (const bool backwards : {false, true}) {
    const Counted counted;
    const SourcePtr file = counted.open(kSize);
    bool right = true;
    for (std::uint64_t at = 0; at < kSize; at += 8 * kKiB)
      right = right && reads_right(*file, backwards ? kSize - at - 8 * kKiB : at, 8 * kKiB);
    CHECK(right);
    CHECK(counted.store->requests < 50);
    CHECK(counted.store->bytes == kSize);
  }
}

TEST_CASE("all remote objects share one budget, and only one version shares its bytes") {
  const Counted counted;
  std::vector<SourcePtr> files;
  constexpr std::size_t kCount = kObjectCacheBudget / kRemoteHeadSize + 1;
  for (std::size_t i = 0; i < kCount; ++i)
    read_string(*files.emplace_back(counted.open(kGiB, std::to_string(i))), 0, 1);
  const auto requests_for = [&](std::size_t key, const std::string& version) {
    counted.store->requests = 0;
    read_string(*counted.open(kGiB, std::to_string(key), version), 0, 1);
    return counted.store->requests.load();
  };
  CHECK(requests_for(kCount - 1, "1") == 0);
  CHECK(requests_for(kCount - 1, "2") == 1);
  CHECK(requests_for(0, "1") == 1);
  files.clear();
  CHECK(!has_remote_sources());
}

TEST_CASE("a bulk read keeps eight ranges in flight, and fetches each byte once") {
  const Counted counted;
  Gate gate(8);
  counted.store->before_read = [&] { gate.pass(); };
  CHECK((streamed(PlannedBytes(counted.open(40 * kMiB))) == pattern_at(0, 40 * kMiB)));
  CHECK(counted.store->requests == 10);
  CHECK(counted.store->bytes == 40 * kMiB);
}

TEST_CASE("small remote tensors are fetched together, in whatever order they are written") {
  constexpr std::uint64_t kEach = 1024;
  std::vector<std::uint64_t> order(20'000);
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = i * 7919 % order.size();
  const Counted counted;
  const SourcePtr file = counted.open(order.size() * kEach);
  PlannedBytes content;
  std::string expected;
  for (const std::uint64_t index : order) {
    content.append(slice(file, index * kEach, kEach));
    expected += pattern_at(index * kEach, kEach);
  }
  CHECK((streamed(content) == expected));
  CHECK(counted.store->requests < 40);
  CHECK(counted.store->bytes <= file->size());
}

TEST_CASE("any view of a remote storage has the elements of a local one, in few requests") {
  check_property(25, [] {
    const Shape shape{pick(1, 12), pick(1, 300), pick(1, 300)};
    const std::uint64_t size = byte_size(DType::int32, shape);
    const Counted counted;
    Tensor view = make_tensor(DType::int32, shape, counted.open(size));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t start = pick(0, shape[axis] - 1);
      if (pick(0, 1) == 1) view = slice_along(view, axis, start, pick(1, shape[axis] - start));
    }
    std::vector<std::size_t> order = {0, 1, 2};
    for (std::int64_t turns = pick(0, 5); turns > 0; --turns) std::ranges::next_permutation(order);
    view = permute(view, order);
    Tensor local = view;
    local.storage = memory_source(pattern_at(0, size));
    require(streamed(PlannedBytes(dense_bytes(view))) == bytes_in(local), "the elements differ");
    require(counted.store->requests <= 16, "it took many requests");
    require(counted.store->bytes <= size, "it fetched bytes twice");
  });
}

TEST_CASE("data that is located later is right even if it was thought to lie elsewhere") {
  const Counted counted;
  const SourcePtr file = counted.open(kMiB);
  CHECK(read_string(*located_later(file, {0, 64, 1000}, [](const Source&) { return 72; }), 5, 9) ==
        pattern_at(77, 9));
  const SourcePtr damaged = located_later(
      file, {0, 64, 1000}, [](const Source&) -> std::uint64_t { fail_damaged("bad header"); });
  CHECK_FAILS(read_string(*damaged, 5, 9), "bad header");
  CHECK_FAILS(read_string(*damaged, 0, 9), "bad header");
}

TEST_CASE("a failed request leaves nothing in the cache") {
  const Counted counted;
  const SourcePtr file = counted.open(kGiB);
  counted.store->before_read = [] { fail(ErrorKind::io, "no answer"); };
  CHECK_FAILS(read_string(*file, 0, 8), "no answer");
  counted.store->before_read = {};
  CHECK(reads_right(*file, 0, 8));
}

TEST_CASE("a request that hangs holds up neither a cancelled job nor a forked child") {
  const Counted counted;
  const SourcePtr file = counted.open(kGiB);
  Gate gate;
  const pid_t parent = getpid();
  counted.store->before_read = [&] {
    if (getpid() == parent) gate.pass();
  };
  auto first = std::async(std::launch::async, [&] { return reads_right(*file, 0, 8); });
  gate.await_first();
  {
    const std::atomic<bool> cancelled = true;
    const JobScope scope(Runtime{.cancelled = &cancelled});
    CHECK_FAILS(read_string(*file, 0, 8), "interrupted");
  }
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(reads_right(*file, 0, 8) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  gate.open();
  CHECK(first.get());
  CHECK(counted.store->requests == 1);
}

}  // namespace ckpt::test
