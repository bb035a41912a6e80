#pragma once

#include <memory>
#include <string_view>

#include "async/devices.h"
#include "ckpt/checkpoint.h"
#include "sources/queued.h"

namespace ckpt {

/// A storage on a device. Staging copies it in its own way; reading it is for when that cannot be.
class DeviceMemory final : public QueuedSource {
 public:
  /// `owner` is kept as long as this is.
  DeviceMemory(Devices& devices, const void* data, std::uint64_t size, void* stream,
               std::shared_ptr<void> owner = {});

  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override;
  Queue queue() const override { return {&devices_, device_, stream_}; }
  void order_reads() const override { devices_.order_after(device_, stream_); }

  Devices& devices() const { return devices_; }
  int device() const { return device_; }
  const std::byte* data() const { return data_; }

 private:
  Devices& devices_;
  const std::byte* data_;
  std::uint64_t size_;
  void* stream_;
  int device_;
  std::shared_ptr<void> owner_;
};

/// The number in "cuda:0"; "cuda" is that too.
int parse_device(std::string_view name);

/// With each storage on that device, and the strides as they were.
Checkpoint copied_to_device(const Checkpoint& checkpoint, int device,
                            Devices& devices = cuda_devices());

}  // namespace ckpt
