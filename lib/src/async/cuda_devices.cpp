#include "async/devices.h"
#include "base/error.h"

#ifdef CKPT_WITH_CUDA
#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>

#include "async/saver.h"

namespace ckpt {
namespace {

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next call of this runtime would report it again.
  fail(ErrorKind::io, "CUDA cannot {}: {}", action, cudaGetErrorString(status));
}

/// The current device belongs to the caller, who gets it back.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    check(cudaGetDevice(&previous_), "find the current device");
    check(cudaSetDevice(device), "select the device");
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { cudaSetDevice(previous_); }

 private:
  int previous_ = 0;
};

class CudaDevices final : public Devices {
 public:
  int count() override {
    int devices = 0;
    const cudaError_t status = cudaGetDeviceCount(&devices);
    if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver ||
        status == cudaErrorStubLibrary) {
      fail_unsupported("there is no CUDA device to use: {}", cudaGetErrorString(status));
    }
    check(status, "count the devices");
    return devices;
  }

  int device_of(const void* data) override {
    count();
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, data), "look a pointer up");
    if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
      fail_usage("a pointer that was given as CUDA memory is not on a device");
    }
    return attributes.device;
  }

  std::byte* allocate_pinned(std::size_t size) override {
    void* data = nullptr;
    check(cudaHostAlloc(&data, size, cudaHostAllocPortable),
          "allocate pinned memory (lower the staging budget)");
    // The runtime frees pinned memory when the program exits.
    std::call_once(exit_handler_, finish_saves_at_exit);
    return static_cast<std::byte*>(data);
  }

  void free_pinned(std::byte* data) noexcept override { cudaFreeHost(data); }

  void order_after(int device, void* stream) override {
    const OnDevice on(device);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    // CUDA keeps a destroyed event for as long as a stream waits for it.
    const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);
    check(cudaEventRecord(event, static_cast<cudaStream_t>(stream)), "record an event");
    check(cudaStreamWaitEvent(side_stream(device), event, 0), "order the copy");
  }

  void start_copy(int device, const std::byte* from, std::span<std::byte> to) override {
    const OnDevice on(device);
    check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, side_stream(device)),
          "copy to the host");
  }

  void finish_copies(int device) override {
    const OnDevice on(device);
    check(cudaStreamSynchronize(side_stream(device)), "copy to the host");
  }

  std::byte* allocate(int device, std::size_t size) override {
    const OnDevice on(device);
    void* data = nullptr;
    check(cudaMalloc(&data, size), "allocate device memory");
    return static_cast<std::byte*>(data);
  }

  void free(std::byte* data) noexcept override { cudaFree(data); }

  void upload(int device, std::span<const std::byte> from, std::byte* to) override {
    const OnDevice on(device);
    check(cudaMemcpy(to, from.data(), from.size(), cudaMemcpyHostToDevice), "copy to the device");
  }

 private:
  // The device is current. The stream is non-blocking, so copies do not hold up the default one.
  cudaStream_t side_stream(int device) {
    const std::lock_guard lock(mutex_);
    cudaStream_t& stream = side_streams_[device];
    if (stream == nullptr)
      check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return stream;
  }

  std::once_flag exit_handler_;
  std::mutex mutex_;
  std::map<int, cudaStream_t> side_streams_;
};

}  // namespace

Devices& cuda_devices() {
  static auto* const devices = new CudaDevices;
  return *devices;
}

}  // namespace ckpt
#else
namespace ckpt {

Devices& cuda_devices() {
  fail_unsupported("there is no CUDA device to use: this ckpt was built without the CUDA Toolkit");
}

}  // namespace ckpt
#endif
