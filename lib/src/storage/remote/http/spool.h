#pragma once

#include <string>

#include "storage/file_place.h"
#include "storage/local/descriptor.h"

namespace ckpt::http {

/// Our own copy of a body that comes only whole. Its start is in memory, and the rest in a
/// temporary file.
class Spool final : public WholeFile {
 public:
  explicit Spool(std::size_t head_size) : head_size_(head_size) {}

  void append(std::span<const std::byte> bytes);
  /// Before the first read.
  void finish();

  const std::string& head() const { return head_; }
  std::uint64_t size() const override { return head_.size() + written_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override;

 private:
  void write_pending();

  std::size_t head_size_;
  std::string head_;
  std::vector<std::byte> pending_;
  Descriptor rest_;
  std::uint64_t written_ = 0;
};

}  // namespace ckpt::http
