// The logic above `Devices`, against simulated ones.
#include <algorithm>
#include <map>
#include <numeric>
#include <sstream>

#include "async/device_memory.h"
#include "async/saver.h"
#include "async/writing.h"
#include "base/error.h"
#include "base/limits.h"
#include "ckpt/inspect.h"
#include "ckpt/run.h"
#include "ckpt/transform.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

int own_stream;
int any_stream;
/// As with `cudaStreamPerThread`, this one handle means another stream on each thread.
void* const kOwnStream = &own_stream;
/// It waits for all of those.
void* const kAnyStream = &any_stream;

/// Devices whose memory is the host's, and whose work happens only when something waits for it.
class FakeDevices final : public Devices {
 public:
  /// What a kernel on the caller's stream would do.
  void queue_work(void* stream, std::function<void()> work) {
    pending_[key_of(stream)].push_back(std::move(work));
  }

  int count() override { return 2; }
  int device_of(const void* data) override {
    return std::prev(memory_.upper_bound(data))->second.first;
  }
  std::byte* allocate_pinned(int device, std::size_t size) override {
    const std::lock_guard lock(mutex_);
    ++pinning_attempts;
    if (pinned_bytes + size > most_pinned_bytes) fail(ErrorKind::io, "out of pinned memory");
    pinned_bytes += size;
    pinned_through.insert(device);
    return pinned_.emplace_back(size).data();
  }
  void free_pinned(int device, std::byte* /*data*/) noexcept override {
    const std::lock_guard lock(mutex_);
    pinned_through.insert(device);
  }
  void order_after(int device, void* stream) override {
    const std::lock_guard lock(mutex_);
    ordered_on.push_back(std::this_thread::get_id());
    for (auto& [key, queue] : pending_) {
      if (key != key_of(stream) && (stream != kAnyStream || key.first != kOwnStream)) continue;
      for (auto& work : std::exchange(queue, {})) side_[device].push_back(std::move(work));
    }
  }
  void* for_any_thread(void* stream) override { return stream == kOwnStream ? kAnyStream : stream; }
  void start_copy(int device, const std::byte* from, std::span<std::byte> to) override {
    const std::lock_guard lock(mutex_);
    if (copies_until_failure-- == 0) fail(ErrorKind::io, "the copy failed");
    copied_bytes += to.size();
    side_[device].emplace_back([=] { std::copy_n(from, to.size(), to.data()); });
  }
  void finish_copies(int device) override {
    const std::lock_guard lock(mutex_);
    for (const auto& work : std::exchange(side_[device], {})) work();
  }
  std::byte* allocate(int device, std::size_t size) override {
    std::vector<std::byte> bytes(size);
    std::byte* data = bytes.data();
    memory_.emplace(data, std::pair(device, std::move(bytes)));
    return data;
  }
  void free(int /*device*/, std::byte* /*data*/) noexcept override {}
  void upload(int /*device*/, std::span<const std::byte> from, std::byte* to) override {
    std::copy(from.begin(), from.end(), to);
  }

  bool idle() const {
    return std::all_of(side_.begin(), side_.end(),
                       [](const auto& entry) { return entry.second.empty(); });
  }

  std::size_t pinned_bytes = 0;
  std::size_t most_pinned_bytes = kGiB;
  int pinning_attempts = 0;
  std::set<int> pinned_through;
  std::size_t copied_bytes = 0;
  int copies_until_failure = -1;
  std::vector<std::thread::id> ordered_on;

 private:
  using Key = std::pair<void*, std::thread::id>;

  static Key key_of(void* stream) {
    return {stream, stream == kOwnStream ? std::this_thread::get_id() : std::thread::id()};
  }

  std::mutex mutex_;
  std::map<const void*, std::pair<int, std::vector<std::byte>>> memory_;
  std::vector<std::vector<std::byte>> pinned_;
  std::map<Key, std::vector<std::function<void()>>> pending_;
  std::map<int, std::vector<std::function<void()>>> side_;
};

/// A source of a user's own, which does not tell what it reads from.
class Wrapper final : public Source {
 public:
  explicit Wrapper(SourcePtr inner) : inner_(std::move(inner)) {}
  std::uint64_t size() const override { return inner_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    inner_->read(offset, out);
  }

 private:
  SourcePtr inner_;
};

// Zeros, until the work that this queues on the thread's own stream has made them sevens.
Tensor sevens_to_be(FakeDevices& devices, std::int64_t count) {
  const auto size = static_cast<std::size_t>(4 * count);
  std::byte* data = devices.allocate(1, size);
  devices.queue_work(kOwnStream, [=] { std::fill_n(reinterpret_cast<float*>(data), count, 7.0F); });
  return make_tensor(DType::float32, {count},
                     std::make_shared<DeviceMemory>(devices, data, size, kOwnStream));
}

bool holds_sevens(const Checkpoint& checkpoint) {
  const Statistics found = statistics(checkpoint).at(0).value();
  return found.min == 7 && found.max == 7;
}

}  // namespace

TEST_CASE("Device copies come after the work on each caller's stream", "[training]") {
  const Scratch scratch;
  for (const std::uint64_t budget : {64 * kMiB, 4 * kKiB}) {
    FakeDevices devices;
    int streams[2] = {};
    Checkpoint live;
    for (const int device : {0, 1}) {
      std::byte* data = devices.allocate(device, 60'000);
      devices.queue_work(&streams[device], [=] {
        std::iota(reinterpret_cast<float*>(data), reinterpret_cast<float*>(data + 60'000),
                  static_cast<float>(device));
      });
      live.add(std::to_string(device),
               Tensor{DType::float32,
                      {2, 2},
                      {1, 10'000},
                      3,
                      std::make_shared<DeviceMemory>(devices, data, 60'000, &streams[device])});
    }
    live.add("host", floats({1}, {9}));
    BackgroundSaver saver(budget);
    const SaveHandle handle = saver.submit(live, to(scratch / "a.npz"));
    CHECK(devices.idle());
    handle.wait();
    CHECK(values_in<float>(open(scratch / "a.npz").tensor("0")) ==
          std::vector<float>{3, 10'003, 4, 10'004});
    CHECK(values_in<float>(open(scratch / "a.npz").tensor("1")) ==
          std::vector<float>{4, 10'004, 5, 10'005});
  }
}

TEST_CASE("Pinned memory is reused and survives failures", "[training]") {
  const Scratch scratch;
  FakeDevices devices;
  const Checkpoint original = checkpoint_of(R"({"a": "float32:100000", "b": "int8:50000"})");
  const Checkpoint live = copied_to_device(original, 1, devices);
  CHECK_FAILS(copied_to_device(original, 2, devices), "there is no device cuda:2");
  BackgroundSaver saver(kMiB);
  devices.copies_until_failure = 2;
  CHECK_FAILS(saver.submit(live, to(scratch / "a.pt")), "the copy failed");
  CHECK(devices.idle());
  for (int i = 0; i < 5; ++i) saver.submit(live, to(scratch / "a.pt")).wait();
  CHECK(devices.pinned_bytes < 500'000);
  saver.set_budget(0);
  CHECK(devices.pinned_through == std::set{1});
  CHECK(differences(original, open(scratch / "a.pt")).empty());
}

TEST_CASE("Every entry point orders once and on the caller's thread", "[training]") {
  const Scratch scratch;
  const Runtime runtime{.threads = 4};
  const std::string path = scratch / "a.pt";
  const auto in_background = [&](std::uint64_t budget) {
    return [&, budget](const Checkpoint& live) {
      return open(BackgroundSaver(budget).submit(live, to(path)).wait().path);
    };
  };
  const std::map<std::string, std::function<Checkpoint(const Checkpoint&)>> entry_points = {
      {"save",
       [&](const auto& live) { return open(save(live, path, AsyncOptions(), runtime).path); }},
      {"stream",
       [&](const auto& live) {
         std::ostringstream out;
         save(live, out, to_format("torch"), runtime);
         return open_bytes(out.str());
       }},
      {"run",
       [&](const auto& live) {
         return open(Run(scratch / "run").save(live, {"1"}, AsyncOptions(), runtime).path);
       }},
      {"staged", in_background(64 * kMiB)},
      {"over the budget", in_background(4 * kKiB)},
      {"statistics", [](const auto& live) { return live; }},
  };
  for (const auto& [name, saved_from] : entry_points) {
    for (const bool cast : {false, true}) {
      INFO(name + (cast ? ", through a cast" : ""));
      FakeDevices devices;
      Checkpoint live;
      live.add("a", sevens_to_be(devices, 1'200'000));
      live.add("b", sevens_to_be(devices, 10));
      Transforms transforms;
      transforms.casts = {{DType::float64}};
      if (cast) transform(live, transforms);
      CHECK(holds_sevens(saved_from(live)));
      CHECK(devices.ordered_on == std::vector{std::this_thread::get_id()});
    }
  }
}

TEST_CASE("A device's memory behind a user's own source is not read stale", "[training]") {
  const Scratch scratch;
  FakeDevices devices;
  Tensor tensor = sevens_to_be(devices, 10'000);
  tensor.storage = std::make_shared<Wrapper>(tensor.storage);
  Checkpoint live;
  live.add("w", tensor);
  BackgroundSaver(4 * kKiB).submit(live, to(scratch / "a.pt")).wait();
  CHECK(holds_sevens(open(scratch / "a.pt")));
}

TEST_CASE("Memory that cannot be pinned is replaced by ordinary memory", "[training]") {
  const Scratch scratch;
  const Checkpoint original = checkpoint_of(R"({"a": "float32:100000", "b": "int8:50000"})");
  for (const std::size_t most : {0U, 100'000U}) {
    FakeDevices devices;
    const Checkpoint live = copied_to_device(original, 1, devices);
    BackgroundSaver saver(kMiB);
    devices.most_pinned_bytes = most;
    saver.submit(live, to(scratch / "a.pt")).wait();
    CHECK(differences(original, open(scratch / "a.pt")).empty());
    // A refusal can be slow, so each save asks only until the first.
    devices.pinning_attempts = 0;
    saver.submit(live, to(scratch / "a.pt")).wait();
    CHECK(devices.pinning_attempts == 1);
    devices.most_pinned_bytes = kGiB;
    saver.submit(live, to(scratch / "b.pt")).wait();
    CHECK(devices.pinned_bytes >= 450'000);
    CHECK(differences(original, open(scratch / "b.pt")).empty());
  }
}

TEST_CASE("Views that overlap on a device are copied once", "[training]") {
  const Scratch scratch;
  FakeDevices devices;
  constexpr std::size_t kSize = 4 * 100 * 300;
  std::byte* data = devices.allocate(0, kSize);
  std::iota(reinterpret_cast<float*>(data), reinterpret_cast<float*>(data + kSize), 0.0F);
  const auto from = [&](std::size_t byte) {
    return std::make_shared<DeviceMemory>(devices, data + byte, kSize - byte, nullptr);
  };
  const SourcePtr whole = from(0);
  for (const bool one_source : {true, false}) {
    Checkpoint live;
    for (const int column : {200, 0, 100}) {
      live.add(std::to_string(column),
               Tensor{DType::float32,
                      {100, 100},
                      {300, 1},
                      one_source ? column : 0,
                      one_source ? whole : from(4 * static_cast<std::size_t>(column))});
    }
    live.add("odd", make_tensor(DType::int16, {5}, from(1001)));
    live.add("host", floats({1}, {9}));
    save(live, scratch / "expected.pt", AsyncOptions());
    devices.copied_bytes = 0;
    BackgroundSaver(kMiB).submit(live, to(scratch / "a.pt")).wait();
    CHECK(devices.copied_bytes == kSize);
    CHECK(differences(open(scratch / "expected.pt"), open(scratch / "a.pt")).empty());
    CHECK(values_in<float>(open(scratch / "a.pt").tensor("100")).back() == 29'899);
  }
}

}  // namespace ckpt::test
