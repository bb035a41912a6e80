// A stand-in for CUDA's runtime and driver, behind their real headers. It keeps these of their
// rules:
// - A runtime call uses the thread's current context. Without one, it sets one up on device 0.
// - Streams and events belong to a context, and cannot be mixed with those of another.
// - `cudaStreamPerThread` is another stream on each thread, and the legacy stream waits for them
// all.
// - Work is done as late as is allowed: when the host waits for it.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "async/cuda_driver.h"
#include "async/stand_in/machine.h"

using Work = std::vector<std::function<void()>>;

struct CUctx_st {
  bool active = false;
  std::map<std::thread::id, Work> own_streams;
};

struct CUstream_st {
  CUcontext context;
  Work work;
};

struct CUevent_st {
  CUcontext context;
  Work work;
};

namespace {

using ckpt::test::machine;

struct Allocation {
  std::vector<std::byte> bytes;
  int device;  ///< -1 for pinned memory.
};

struct State {
  std::mutex mutex;
  CUctx_st contexts[2];
  std::map<const std::byte*, Allocation> memory;
};

// Pending saves use it while the program exits.
State& state = *new State;
thread_local std::vector<CUcontext> context_stack;

CUcontext used_context() {
  if (context_stack.empty()) context_stack.push_back(&state.contexts[0]);
  context_stack.back()->active = true;
  return context_stack.back();
}

void move_work(Work& from, Work& to) {
  for (auto& each : std::exchange(from, {})) to.push_back(std::move(each));
}

cudaError_t allocate(void** data, std::size_t size, bool pinned) {
  const std::lock_guard lock(state.mutex);
  const auto device = static_cast<int>(used_context() - state.contexts);
  if (size > std::size_t{1} << 40) return cudaErrorMemoryAllocation;
  Allocation allocation{std::vector<std::byte>(size), pinned ? -1 : device};
  std::byte* start = allocation.bytes.data();
  state.memory.emplace(start, std::move(allocation));
  *data = start;
  return cudaSuccess;
}

cudaError_t release(void* data) {
  const std::lock_guard lock(state.mutex);
  used_context();
  return state.memory.erase(static_cast<std::byte*>(data)) == 1 ? cudaSuccess
                                                                : cudaErrorInvalidValue;
}

std::byte* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

CUresult queue_work(CUstream stream, std::function<void()> work) {
  const std::lock_guard lock(state.mutex);
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (stream != CU_STREAM_PER_THREAD) return CUDA_ERROR_NOT_SUPPORTED;
  context_stack.back()->own_streams[std::this_thread::get_id()].push_back(std::move(work));
  return CUDA_SUCCESS;
}

CUresult pointer_attributes(unsigned count, CUpointer_attribute* names, void** values,
                            CUdeviceptr address) {
  const std::lock_guard lock(state.mutex);
  int device = -1;
  for (const auto& [start, allocation] : state.memory) {
    if (pointer_to(address) >= start && pointer_to(address) < start + allocation.bytes.size())
      device = allocation.device;
  }
  for (unsigned i = 0; i < count; ++i) {
    int& value = *static_cast<int*>(values[i]);
    value = 0;
    if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) value = device;
    if (names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && device >= 0) value = CU_MEMORYTYPE_DEVICE;
  }
  return CUDA_SUCCESS;
}

CUresult pop_context(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult push_context(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

}  // namespace

// The cast makes the compiler check each against the driver's header.
#define DRIVER_FUNCTION(name, ...) \
  { #name, reinterpret_cast < void*>(static_cast <decltype(&(name))>(__VA_ARGS__)) }

void* ckpt::test::driver_function(const char* name) {
  const std::map<std::string_view, void*> functions = {
      DRIVER_FUNCTION(cuPointerGetAttributes, pointer_attributes),
      DRIVER_FUNCTION(cuCtxPushCurrent, push_context),
      DRIVER_FUNCTION(cuCtxPopCurrent, pop_context),
      DRIVER_FUNCTION(cuCtxSetCurrent,
                      [](CUcontext context) {
                        if (!context_stack.empty()) context_stack.pop_back();
                        return context != nullptr ? push_context(context) : CUDA_SUCCESS;
                      }),
      DRIVER_FUNCTION(cuCtxGetCurrent,
                      [](CUcontext* context) {
                        *context = context_stack.empty() ? nullptr : context_stack.back();
                        return CUDA_SUCCESS;
                      }),
      DRIVER_FUNCTION(cuGetErrorString,
                      [](CUresult, const char** text) {
                        *text = "the stand-in's driver failed";
                        return CUDA_SUCCESS;
                      }),
      DRIVER_FUNCTION(cuDeviceGet,
                      [](CUdevice* device, int number) {
                        *device = number;
                        return number < machine.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
                      }),
      DRIVER_FUNCTION(cuDevicePrimaryCtxRetain,
                      [](CUcontext* context, CUdevice device) {
                        const std::lock_guard lock(state.mutex);
                        *context = &state.contexts[device];
                        (*context)->active = true;
                        return CUDA_SUCCESS;
                      }),
      DRIVER_FUNCTION(cuDevicePrimaryCtxGetState,
                      [](CUdevice device, unsigned*, int* active) {
                        const std::lock_guard lock(state.mutex);
                        *active = state.contexts[device].active ? 1 : 0;
                        return CUDA_SUCCESS;
                      }),
      DRIVER_FUNCTION(cuLaunchHostFunc,
                      [](CUstream stream, CUhostFn function, void* data) {
                        return queue_work(stream, [=] { function(data); });
                      }),
      DRIVER_FUNCTION(cuMemsetD8Async,
                      [](CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
                        return queue_work(stream,
                                          [=] { std::memset(pointer_to(to), value, size); });
                      }),
  };
  const auto found = functions.find(name);
  return found != functions.end() ? found->second : nullptr;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
#elif CUDART_VERSION >= 12000
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long) {
#endif
  *function = ckpt::test::driver_function(name);
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t) {
  return "the stand-in's runtime failed";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine.driver_version;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = machine.runtime_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine.driver_version / 1000 < machine.runtime_version / 1000)
    return cudaErrorInsufficientDriver;
  *count = machine.devices;
  return machine.devices > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaMalloc(void** data, size_t size) {
  return allocate(data, size, false);
}

cudaError_t cudaHostAlloc(void** data, size_t size, unsigned) {
  return allocate(data, size, true);
}

cudaError_t cudaFree(void* data) {
  return release(data);
}

cudaError_t cudaFreeHost(void* data) {
  return release(data);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const std::lock_guard lock(state.mutex);
  *stream = new CUstream_st{used_context(), {}};
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  const std::lock_guard lock(state.mutex);
  *event = new CUevent_st{used_context(), {}};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (event->context != used_context()) return cudaErrorInvalidResourceHandle;
  const bool is_legacy = stream == nullptr || stream == cudaStreamLegacy;
  if (!is_legacy && stream != cudaStreamPerThread) return cudaErrorNotSupported;
  for (auto& [thread, work] : event->context->own_streams) {
    if (is_legacy || thread == std::this_thread::get_id()) move_work(work, event->work);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const std::lock_guard lock(state.mutex);
  used_context();
  move_work(event->work, stream->work);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  used_context();
  for (const auto& each : std::exchange(stream->work, {})) each();
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  const std::lock_guard lock(state.mutex);
  used_context();
  std::memcpy(to, from, size);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  if (stream->context != used_context()) return cudaErrorInvalidResourceHandle;
  stream->work.emplace_back([=] { std::memcpy(to, from, size); });
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
