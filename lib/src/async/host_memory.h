#pragma once

#include <algorithm>

#include "ckpt/tensor.h"

namespace ckpt {

/// A storage in the caller's own memory.
class HostMemory final : public Source {
 public:
  HostMemory(const void* data, std::uint64_t size)
      : data_(static_cast<const std::byte*>(data)), size_(size) {}

  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::copy_n(data_ + offset, out.size(), out.data());
  }
  const std::byte* data() const { return data_; }

 private:
  const std::byte* data_;
  std::uint64_t size_;
};

}  // namespace ckpt
