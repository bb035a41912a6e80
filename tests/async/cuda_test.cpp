// These need a GPU. They are also built against the stand-in for CUDA, which needs none.
#include <algorithm>
#include <future>

#include "async/cuda_driver.h"
#include "async/device_memory.h"
#include "async/saver.h"
#include "async/writing.h"
#include "base/error.h"
#include "base/limits.h"
#include "ckpt/run.h"
#include "support/helpers.h"

#define SKIP_WITHOUT_GPU()                                                \
  const std::string absence = error_from([] { cuda_devices().count(); }); \
  SKIP_UNLESS(absence == "no error", absence.c_str())

namespace ckpt::test {
namespace {

// The arguments must have the driver's own types, since its header is not at hand.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(driver_function(name));
  if (const int status = function != nullptr ? function(arguments...) : -1; status != 0)
    fail(ErrorKind::io, "{} gave {}", name, status);
}

void* current_context() {
  void* context = nullptr;
  call_driver("cuCtxGetCurrent", &context);
  return context;
}

void make_current(int device) {
  void* context = nullptr;
  call_driver("cuDevicePrimaryCtxRetain", &context, device);
  call_driver("cuCtxSetCurrent", context);
}

std::set<int> devices_with_a_context() {
  std::set<int> found;
  for (int device = 0; device < cuda_devices().count(); ++device) {
    unsigned flags = 0;
    int active = 0;
    call_driver("cuDevicePrimaryCtxGetState", device, &flags, &active);
    if (active != 0) found.insert(device);
  }
  return found;
}

int last_device() {
  return cuda_devices().count() - 1;
}

template <class Work>
auto on_new_thread(Work work) {
  return std::async(std::launch::async, work).get();
}

/// CUDA's devices, with a count of what is copied, and a way to make pinning fail.
class WatchedDevices final : public Devices {
 public:
  int count() override { return cuda_.count(); }
  int device_of(const void* data) override { return cuda_.device_of(data); }
  std::byte* allocate_pinned(int device, std::size_t size) override {
    std::byte* data = cuda_.allocate_pinned(device, overreaches ? std::size_t{1} << 60 : size);
    pinned_bytes += size;
    return data;
  }
  void free_pinned(int device, std::byte* data) noexcept override {
    cuda_.free_pinned(device, data);
  }
  void order_after(int device, void* stream) override { cuda_.order_after(device, stream); }
  void* for_any_thread(void* stream) override { return cuda_.for_any_thread(stream); }
  void start_copy(int device, const std::byte* from, std::span<std::byte> to) override {
    copied_bytes += to.size();
    cuda_.start_copy(device, from, to);
  }
  void finish_copies(int device) override { cuda_.finish_copies(device); }
  std::byte* allocate(int device, std::size_t size) override {
    return cuda_.allocate(device, size);
  }
  void free(int device, std::byte* data) noexcept override { cuda_.free(device, data); }
  void upload(int device, std::span<const std::byte> from, std::byte* to) override {
    cuda_.upload(device, from, to);
  }

  bool overreaches = false;
  std::size_t pinned_bytes = 0;
  std::atomic<std::size_t> copied_bytes = 0;

 private:
  Devices& cuda_ = cuda_devices();
};

}  // namespace

// First, while no device has a context yet.
TEST_CASE("CUDA: a save sets up no other device and leaves the thread as it was",
          "[training][gpu]") {
  SKIP_WITHOUT_GPU();
  const Scratch scratch;
  std::set<int> expected = devices_with_a_context();
  expected.insert(last_device());
  const Checkpoint original = checkpoint_of(R"({"w": "float32:3000000"})");
  const auto save_in_every_way = [&] {
    const Checkpoint live = copied_to_device(original, last_device());
    save(live, scratch / "plain.pt", AsyncOptions(), {.threads = 4});
    BackgroundSaver(kMiB).submit(live, to(scratch / "unstaged.pt")).wait();
    // Its pinned memory is freed on this thread.
    BackgroundSaver(kGiB).submit(live, to(scratch / "staged.pt")).wait();
  };
  CHECK(on_new_thread([&] {
    save_in_every_way();
    return current_context() == nullptr;
  }));
  CHECK(devices_with_a_context() == expected);
  for (const char* name : {"plain.pt", "unstaged.pt", "staged.pt"})
    CHECK(differences(original, open(scratch / name)).empty());
  CHECK(on_new_thread([&] {
    make_current(0);
    const void* before = current_context();
    save_in_every_way();
    return current_context() == before;
  }));
}

TEST_CASE("CUDA: every save waits for the calling thread's own stream", "[training][gpu]") {
  SKIP_WITHOUT_GPU();
  const Scratch scratch;
  constexpr std::size_t kSize = 12 * kMiB;
  void* const own_stream = reinterpret_cast<void*>(2);  // NOLINT: cudaStreamPerThread
  make_current(last_device());
  std::byte* data = cuda_devices().allocate(last_device(), kSize);
  Checkpoint live;
  live.add("w", make_tensor(DType::uint8, {kSize}, cuda_memory(data, kSize, own_stream)));
  const std::string path = scratch / "a.pt";
  const auto saved = [](const SaveReport& report) {
    return bytes_in(open(report.path).tensor("w"));
  };
  BackgroundSaver roomy(kGiB);
  const std::vector<std::function<std::string()>> readers = {
      [&] { return saved(save(live, path, AsyncOptions(), {.threads = 4})); },
      [&] { return saved(Run(scratch / "run").save(live, {"1"}, {}, {.threads = 4})); },
      [&] { return saved(BackgroundSaver(kMiB).submit(live, to(path)).wait()); },
      [&] { return saved(roomy.submit(live, to(path)).wait()); },
      // Again, since pinning memory may itself wait for the device.
      [&] { return saved(roomy.submit(live, to(path)).wait()); },
      [&] { return on_new_thread([&] { return bytes_in(live.tensor("w")); }); },
  };
  unsigned char value = 0;
  for (const auto& read : readers) {
    ++value;
    INFO("reader " << int{value});
    // In place of a long kernel, which a copy that is not ordered would overtake.
    const auto linger = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); };
    call_driver("cuLaunchHostFunc", own_stream, +linger, static_cast<void*>(nullptr));
    call_driver("cuMemsetD8Async", reinterpret_cast<unsigned long long>(data), value, kSize,
                own_stream);
    const bool is_current = read() == std::string(kSize, static_cast<char>(value));
    CHECK(is_current);
  }
  cuda_devices().free(last_device(), data);
}

TEST_CASE("CUDA: a save goes on when no memory can be pinned", "[training][gpu]") {
  SKIP_WITHOUT_GPU();
  const Scratch scratch;
  WatchedDevices devices;
  const Checkpoint original = checkpoint_of(R"({"w": "float32:3000000"})");
  const Checkpoint live = copied_to_device(original, last_device(), devices);
  BackgroundSaver saver(64 * kMiB);
  for (const bool overreaches : {true, false}) {
    devices.overreaches = overreaches;
    saver.submit(live, to(scratch / "a.pt")).wait();
    CHECK(differences(original, open(scratch / "a.pt")).empty());
    CHECK((devices.pinned_bytes == 0) == overreaches);
  }
}

TEST_CASE("CUDA: the column blocks of a matrix are transferred once", "[training][gpu]") {
  SKIP_WITHOUT_GPU();
  const Scratch scratch;
  const auto blocks_of = [](const Checkpoint& fused) {
    Checkpoint blocks;
    for (const int column : {0, 512, 1024})
      blocks.add(std::to_string(column),
                 Tensor{DType::float32, {512, 512}, {1536, 1}, column, fused.tensor("w").storage});
    return blocks;
  };
  WatchedDevices devices;
  const Checkpoint original = checkpoint_of(R"({"w": "float32:512x1536"})");
  const Checkpoint live = blocks_of(copied_to_device(original, last_device(), devices));
  BackgroundSaver(64 * kMiB).submit(live, to(scratch / "a.pt")).wait();
  CHECK(devices.copied_bytes == 3 * kMiB);
  CHECK(devices.pinned_bytes == 3 * kMiB);
  CHECK(differences(blocks_of(original), open(scratch / "a.pt")).empty());
}

TEST_CASE("CUDA: memory that is on no device is refused", "[training][gpu]") {
  SKIP_WITHOUT_GPU();
  const int on_host = 0;
  // The Python package tells by this kind of error that the runtime works.
  CHECK_FAILS(cuda_memory(&on_host, 4), "usage: a pointer that was given as CUDA memory");
}

TEST_CASE("CUDA: tensors on a device survive every format", "[training][gpu]") {
  SKIP_WITHOUT_GPU();
  Checkpoint checkpoint = checkpoint_of(R"({"w": "float32:1000x2001", "n": "int64:"})");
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
