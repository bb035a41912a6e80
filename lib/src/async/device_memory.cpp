#include "async/device_memory.h"

#include <algorithm>
#include <map>

#include "async/host_memory.h"
#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/integrity.h"
#include "ckpt/async.h"
#include "model/contents.h"

namespace ckpt {
namespace {

SourcePtr uploaded(const Source& storage, int device, Devices& devices) {
  const std::shared_ptr<std::byte> memory(
      devices.allocate(device, storage.size()),
      [&devices, device](std::byte* data) { devices.free(device, data); });
  constexpr std::uint64_t kStep = 8 * kMiB;
  for (std::uint64_t at = 0; at < storage.size(); at += kStep) {
    devices.upload(device, bytes_of(read_string(storage, at, std::min(kStep, storage.size() - at))),
                   memory.get() + at);
  }
  return std::make_shared<DeviceMemory>(devices, memory.get(), storage.size(), nullptr, memory);
}

}  // namespace

SourcePtr host_memory(const void* data, std::uint64_t size) {
  return std::make_shared<HostMemory>(data, size);
}

SourcePtr cuda_memory(const void* data, std::uint64_t size, void* stream) {
  // Frameworks give an empty tensor a null pointer, which is on no device.
  if (size == 0) return host_memory(data, 0);
  return std::make_shared<DeviceMemory>(cuda_devices(), data, size, stream);
}

DeviceMemory::DeviceMemory(Devices& devices, const void* data, std::uint64_t size, void* stream,
                           std::shared_ptr<void> owner)
    : devices_(devices),
      data_(static_cast<const std::byte*>(data)),
      size_(size),
      stream_(stream),
      device_(devices.device_of(data)),
      owner_(std::move(owner)) {}

void DeviceMemory::read(std::uint64_t offset, std::span<std::byte> out) const {
  // As when a source of the user's own wraps this one. Whose thread this is, is then unknown.
  if (!is_ordered()) devices_.order_after(device_, devices_.for_any_thread(stream_));
  devices_.start_copy(device_, data_ + offset, out);
  devices_.finish_copies(device_);
}

int parse_device(std::string_view name) {
  const auto number = name == "cuda"              ? 0
                      : name.starts_with("cuda:") ? parse_integer(name.substr(5))
                                                  : std::nullopt;
  if (!number || *number < 0 || *number > 9999)
    fail_usage("{} is not a device; write one like cuda:0", quote(name));
  return static_cast<int>(*number);
}

Checkpoint copied_to_device(const Checkpoint& checkpoint, int device, Devices& devices) {
  if (const int count = devices.count(); device >= count) {
    fail_unsupported("there is no device cuda:{}: this machine has {}", device,
                     count_of(static_cast<unsigned>(count), "CUDA device"));
  }
  Checkpoint copy = checkpoint;
  Graph& graph = contents_of(copy).graph;
  std::map<SourcePtr, SourcePtr> storages;
  std::vector<Tensor*> views;
  graph.for_each_reachable(contents_of(copy).root, [&](Value value) {
    if (graph.is(value, Kind::tensor)) views.push_back(&graph.tensor(value).view);
  });
  // Two nodes can stand for one tensor.
  std::sort(views.begin(), views.end());
  views.erase(std::unique(views.begin(), views.end()), views.end());
  for (Tensor* view : views) {
    if (!view->storage || view->storage->size() == 0) continue;
    SourcePtr& storage = storages[view->storage];
    if (!storage) storage = uploaded(*view->storage, device, devices);
    view->storage = storage;
  }
  require_checksums(contents_of(checkpoint), {});
  return copy;
}

}  // namespace ckpt
