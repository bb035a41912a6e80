#pragma once

#include <cstddef>
#include <span>

namespace ckpt {

/// All that saving asks of CUDA. Each device has a side stream, on which the copies run. Every call
/// throws `Error` on a failure. Tests stand in a fake, so that the logic above runs without a GPU.
/// A call touches only the device that it names, and leaves the thread's context as it was.
class Devices {
 public:
  virtual ~Devices() = default;

  virtual int count() = 0;
  virtual int device_of(const void* data) = 0;

  /// Host memory that any device can copy to while the host goes on.
  virtual std::byte* allocate_pinned(int device, std::size_t size) = 0;
  virtual void free_pinned(int device, std::byte* data) noexcept = 0;

  /// Makes the side stream wait for the work that is now queued on the caller's `stream`.
  virtual void order_after(int device, void* stream) = 0;
  /// A handle that covers the work on `stream` whichever thread uses it.
  virtual void* for_any_thread(void* stream) = 0;
  /// Queues a copy on the side stream.
  virtual void start_copy(int device, const std::byte* from, std::span<std::byte> to) = 0;
  /// Returns once the side stream is idle.
  virtual void finish_copies(int device) = 0;

  // For round trips, which have to put their tensors on a device first.
  virtual std::byte* allocate(int device, std::size_t size) = 0;
  virtual void free(int device, std::byte* data) noexcept = 0;
  virtual void upload(int device, std::span<const std::byte> from, std::byte* to) = 0;
};

/// Throws if this build has no CUDA.
Devices& cuda_devices();

}  // namespace ckpt
