#include "async/saver.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <sstream>

#include "async/device_memory.h"
#include "base/error.h"
#include "base/limits.h"
#include "ckpt/tree.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

/// Devices whose memory is the host's, and whose work happens only when something waits for it.
class FakeDevices final : public Devices {
 public:
  /// What a kernel on the caller's stream would do.
  void queue_work(void* stream, std::function<void()> work) {
    pending_[stream].push_back(std::move(work));
  }

  int count() override { return 2; }
  int device_of(const void* data) override { return memory_.at(data).first; }
  std::byte* allocate_pinned(std::size_t size) override {
    const std::lock_guard lock(mutex_);
    if (out_of_pinned_memory) fail(ErrorKind::io, "out of pinned memory");
    pinned_bytes += size;
    return pinned_.emplace_back(size).data();
  }
  void free_pinned(std::byte* /*data*/) noexcept override {}
  void order_after(int device, void* stream) override {
    const std::lock_guard lock(mutex_);
    for (auto& work : std::exchange(pending_[stream], {})) side_[device].push_back(std::move(work));
  }
  void start_copy(int device, const std::byte* from, std::span<std::byte> to) override {
    const std::lock_guard lock(mutex_);
    if (copies_until_failure-- == 0) fail(ErrorKind::io, "the copy failed");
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
  void free(std::byte* /*data*/) noexcept override {}
  void upload(int /*device*/, std::span<const std::byte> from, std::byte* to) override {
    std::copy(from.begin(), from.end(), to);
  }

  bool idle() const {
    return std::all_of(side_.begin(), side_.end(),
                       [](const auto& entry) { return entry.second.empty(); });
  }

  std::size_t pinned_bytes = 0;
  bool out_of_pinned_memory = false;
  int copies_until_failure = -1;

 private:
  std::mutex mutex_;
  std::map<const void*, std::pair<int, std::vector<std::byte>>> memory_;
  std::vector<std::vector<std::byte>> pinned_;
  std::map<void*, std::vector<std::function<void()>>> pending_;
  std::map<int, std::vector<std::function<void()>>> side_;
};

/// Holds the background thread back until it is opened.
class Gate {
 public:
  BackgroundSaver::Write then(BackgroundSaver::Write write) const {
    return [opened = opened_, next = std::move(write)](const Checkpoint& checkpoint) {
      opened.wait();
      return next(checkpoint);
    };
  }
  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
  std::shared_future<void> opened_ = promise_.get_future();
};

Checkpoint over(const std::vector<float>& values) {
  Checkpoint checkpoint;
  checkpoint.add("w", make_tensor(DType::float32, {static_cast<std::int64_t>(values.size())},
                                  host_memory(values.data(), values.size() * 4)));
  return checkpoint;
}

BackgroundSaver::Write to(const std::string& path) {
  return [path](const Checkpoint& checkpoint) { return save(checkpoint, path, AsyncOptions()); };
}

SaveReport fail_to_write(const Checkpoint& /*checkpoint*/) {
  fail(ErrorKind::io, "the disk is full");
}

bool stays_blocked(const std::future<void>& call) {
  return call.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout;
}

}  // namespace

TEST_CASE("Changing a tensor after the call never changes the file", "[training]") {
  const Scratch scratch;
  std::vector<float> values(3'000'000);
  std::iota(values.begin(), values.end(), 0.0F);
  const Tensor whole =
      make_tensor(DType::float32, {1500, 2000}, host_memory(values.data(), values.size() * 4));
  Checkpoint live;
  live.add("whole", whole);
  live.add("tied", whole);
  live.add("turned", transposed(whole));
  live.add("column", Tensor{DType::float32, {1500}, {2000}, 7, whole.storage});
  live.add("empty", Tensor{DType::float32, {0}, {1}, 0, whole.storage});
  save(live, scratch / "before.npz");

  Gate gate;
  BackgroundSaver saver(64 * kMiB);
  const SaveHandle handle = saver.submit(live, gate.then(to(scratch / "a.pt")));
  CHECK_FALSE(handle.done());
  std::fill(values.begin(), values.end(), -1.0F);
  gate.open();
  CHECK(handle.wait().format == "torch");
  const Checkpoint saved = open(scratch / "a.pt");
  CHECK(differences(open(scratch / "before.npz"), saved).empty());
  CHECK(view_key(saved.tensor("whole")) == view_key(saved.tensor("tied")));
  CHECK(live.tensor("whole").storage == whole.storage);
}

TEST_CASE("Saves from many threads land in the order of their calls", "[training]") {
  const Scratch scratch;
  std::mutex calling;
  float last = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 10; ++i) {
          std::unique_lock lock(calling);
          const SaveHandle handle =
              async_save(over(std::vector<float>(50'000, ++last)), scratch / "a.safetensors");
          lock.unlock();
          if (i % 3 == 0) handle.wait();
        }
      });
    }
  }
  wait_for_saves();
  CHECK(values_in<float>(open(scratch / "a.safetensors").tensor("w")).back() == 40);
}

TEST_CASE("A full budget makes the call wait and so does sync_other_task", "[training]") {
  const Scratch scratch;
  const std::vector<float> values(150'000);
  for (const bool after_others : {false, true}) {
    Gate gate;
    BackgroundSaver saver(after_others ? 64 * kMiB : kMiB);
    const SaveHandle first = saver.submit(over(values), gate.then(to(scratch / "a.pt")));
    auto second = std::async(std::launch::async, [&] {
      saver.submit(over(values), to(scratch / "b.pt"), after_others);
    });
    CHECK(stays_blocked(second));
    gate.open();
    second.get();
    first.wait();
  }
}

TEST_CASE("What exceeds the whole budget is written before the call returns", "[training]") {
  const Scratch scratch;
  BackgroundSaver saver(kMiB);
  CHECK(saver.submit(over(std::vector<float>(300'000, 5)), to(scratch / "a.pt")).done());
  CHECK(values_in<float>(open(scratch / "a.pt").tensor("w")).back() == 5);
}

TEST_CASE("A failure surfaces once at whatever comes first", "[training]") {
  const std::vector<float> values(1);
  BackgroundSaver saver(kMiB);
  const SaveHandle waited = saver.submit(over(values), fail_to_write);
  CHECK_FAILS(waited.wait(), "the disk is full");
  CHECK(error_from([&] { saver.drain(); }) == "no error");

  saver.submit(over(values), fail_to_write);
  CHECK_FAILS(saver.drain(), "the disk is full");
  CHECK(error_from([&] { saver.drain(); }) == "no error");

  const SaveHandle forgotten = saver.submit(over(values), fail_to_write);
  while (!forgotten.done()) std::this_thread::yield();
  CHECK_FAILS(saver.submit(over(values), fail_to_write), "the disk is full");
  CHECK(error_from([&] { saver.drain(); }) == "no error");
}

TEST_CASE("A tree of values goes to a stream and comes back", "[training]") {
  Tree::Dict dict;
  dict.keys = {{std::int64_t{7}}, {std::string("w")}};
  dict.values = {{Tree::Tuple{{{0.5}, {Tree::BigInteger{"99999999999999999999"}}}}},
                 {Tree::Array{floats({2}, {1, 2})}}};
  std::ostringstream out;
  AsyncOptions options;
  options.format = "torch";
  async_save(from_tree({dict}), out, options).wait();
  const Checkpoint copy = from_tree(to_tree(open_bytes(out.str())));
  CHECK(json_of(copy) == R"({"7": [0.5, 99999999999999999999], "w": "<tensor float32 [2]>"})");
  out.setstate(std::ios::badbit);
  CHECK_FAILS(async_save(copy, out, options).wait(), "cannot write to the stream");
}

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
  devices.out_of_pinned_memory = true;
  CHECK_FAILS(saver.submit(live, to(scratch / "a.pt")), "out of pinned memory");
  devices.out_of_pinned_memory = false;
  devices.copies_until_failure = 2;
  CHECK_FAILS(saver.submit(live, to(scratch / "a.pt")), "the copy failed");
  CHECK(devices.idle());
  for (int i = 0; i < 5; ++i) saver.submit(live, to(scratch / "a.pt")).wait();
  CHECK(devices.pinned_bytes < 500'000);
  CHECK(differences(original, open(scratch / "a.pt")).empty());
}

TEST_CASE("Tensors on a real GPU survive every format", "[training][gpu]") {
  const std::string absence = error_from([] { cuda_devices().count(); });
  SKIP_UNLESS(absence == "no error", absence.c_str());
  Checkpoint checkpoint = checkpoint_of(R"({"w": "float32:3000x4001", "n": "int64:"})");
  checkpoint.add("turned", transposed(checkpoint.tensor("w")));
  for (int device = 0; device < cuda_devices().count(); ++device) {
    for (const std::uint64_t budget : {kMiB, kGiB}) {
      set_staging_budget(budget);
      const RoundTripOptions options{
          {"torch", "paddle", "oneflow-dir"}, "", fmt::format("cuda:{}", device)};
      for (const RoundTrip& trip : round_trip(checkpoint, options))
        CHECK(trip.status + trip.reason == "passed");
    }
  }
}

}  // namespace ckpt::test
