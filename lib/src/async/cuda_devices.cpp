#include "async/devices.h"
#include "base/error.h"

#ifdef CKPT_WITH_CUDA
#include <cuda.h>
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

// "13.0" for 13000.
std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string versions() {
  int driver = 0;
  int runtime = 0;
  cudaDriverGetVersion(&driver);
  cudaRuntimeGetVersion(&runtime);
  return fmt::format(
      "{}, and this ckpt has the runtime of CUDA {}",
      driver == 0 ? "no driver is installed" : "the driver is for CUDA " + version_text(driver),
      version_text(runtime));
}

/// The driver's calls that the runtime has no equal of: these create no context unasked. They come
/// through the runtime, so that nothing links the driver.
class Driver {
 public:
  Driver() {
    find("cuGetErrorString", error_string_);
    find("cuDeviceGet", get_device);
    find("cuDevicePrimaryCtxRetain", retain_primary_context);
    find("cuCtxPushCurrent", push_context);
    find("cuCtxPopCurrent", pop_context);
    find("cuPointerGetAttributes", pointer_attributes);
  }

  void check(CUresult status, std::string_view action) const {
    if (status == CUDA_SUCCESS) return;
    const char* text = nullptr;
    error_string_(status, &text);
    fail(ErrorKind::io, "CUDA cannot {}: {}", action, text != nullptr ? text : "unknown error");
  }

  decltype(&cuDeviceGet) get_device = nullptr;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context = nullptr;
  decltype(&cuCtxPushCurrent) push_context = nullptr;
  decltype(&cuCtxPopCurrent) pop_context = nullptr;
  decltype(&cuPointerGetAttributes) pointer_attributes = nullptr;

 private:
  template <class Function>
  static void find(const char* name, Function*& function) {
    void* address = nullptr;
#if CUDART_VERSION >= 12050
    // Not the toolkit's own version, which a driver of the same major release may not know yet.
    const auto status = cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault);
#else
    const auto status = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault);
#endif
    if (status != cudaSuccess || address == nullptr) {
      cudaGetLastError();
      fail_unsupported("there is no CUDA device to use: {} is missing ({})", name, versions());
    }
    function = reinterpret_cast<Function*>(address);
  }

  decltype(&cuGetErrorString) error_string_ = nullptr;
};

const Driver& driver() {
  static const Driver found;
  return found;
}

/// Makes the runtime's calls use a context, and then gives the thread its earlier one, or none.
///
/// `cudaSetDevice` cannot do that. A thread without a context reports device 0, and going back to
/// that device would set up a context there, which takes hundreds of megabytes for each rank.
class InContext {
 public:
  explicit InContext(CUcontext context) {
    driver().check(driver().push_context(context), "select the device");
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    CUcontext ours = nullptr;
    pop_context_(&ours);
  }

 private:
  decltype(&cuCtxPopCurrent) pop_context_ = driver().pop_context;
};

class CudaDevices final : public Devices {
 public:
  int count() override {
    int devices = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&devices); status != cudaSuccess) {
      cudaGetLastError();
      fail_unsupported("there is no CUDA device to use: {} ({})", cudaGetErrorString(status),
                       versions());
    }
    return devices;
  }

  int device_of(const void* data) override {
    count();
    unsigned type = 0;
    unsigned managed = 0;
    int device = -1;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* values[] = {&type, &managed, &device};
    driver().check(
        driver().pointer_attributes(3, names, values, reinterpret_cast<CUdeviceptr>(data)),
        "look a pointer up");
    if ((type != CU_MEMORYTYPE_DEVICE && managed == 0) || device < 0)
      fail_usage("a pointer that was given as CUDA memory is not on a device");
    return device;
  }

  std::byte* allocate_pinned(int device, std::size_t size) override {
    const InContext in(context_of(device));
    void* data = nullptr;
    check(cudaHostAlloc(&data, size, cudaHostAllocPortable), "allocate pinned memory");
    // The runtime frees pinned memory when the program exits.
    std::call_once(exit_handler_, finish_saves_at_exit);
    return static_cast<std::byte*>(data);
  }

  void free_pinned(int device, std::byte* data) noexcept override {
    release(device, cudaFreeHost, data);
  }

  void order_after(int device, void* stream) override {
    const InContext in(context_of(device));
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    // CUDA keeps a destroyed event for as long as a stream waits for it.
    const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);
    check(cudaEventRecord(event, static_cast<cudaStream_t>(stream)), "record an event");
    check(cudaStreamWaitEvent(side_stream(device), event, 0), "order the copy");
  }

  // Each thread's own stream is a blocking one, so the legacy stream waits for them all.
  void* for_any_thread(void* stream) override {
    return stream == cudaStreamPerThread ? cudaStreamLegacy : stream;
  }

  void start_copy(int device, const std::byte* from, std::span<std::byte> to) override {
    const InContext in(context_of(device));
    check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, side_stream(device)),
          "copy to the host");
  }

  void finish_copies(int device) override {
    const InContext in(context_of(device));
    check(cudaStreamSynchronize(side_stream(device)), "copy to the host");
  }

  std::byte* allocate(int device, std::size_t size) override {
    const InContext in(context_of(device));
    void* data = nullptr;
    check(cudaMalloc(&data, size), "allocate device memory");
    return static_cast<std::byte*>(data);
  }

  void free(int device, std::byte* data) noexcept override { release(device, cudaFree, data); }

  void upload(int device, std::span<const std::byte> from, std::byte* to) override {
    const InContext in(context_of(device));
    check(cudaMemcpy(to, from.data(), from.size(), cudaMemcpyHostToDevice), "copy to the device");
  }

 private:
  // The primary one, which the frameworks use too.
  CUcontext context_of(int device) {
    const std::lock_guard lock(mutex_);
    CUcontext& context = contexts_[device];
    if (context == nullptr) {
      CUdevice handle = 0;
      driver().check(driver().get_device(&handle, device), "find the device");
      driver().check(driver().retain_primary_context(&context, handle), "set up the device");
    }
    return context;
  }

  void release(int device, cudaError_t (*free_memory)(void*), std::byte* data) noexcept {
    try {
      const InContext in(context_of(device));
      check(free_memory(data), "free memory");
    } catch (...) {  // NOLINT(bugprone-empty-catch): the context is lost, and its memory with it
    }
  }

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
  std::map<int, CUcontext> contexts_;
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
