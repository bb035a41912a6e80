#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "ckpt/tensor.h"

namespace ckpt {

/// Reads a source from front to back through a small buffer. Running out is a "truncated" error.
class Cursor {
 public:
  explicit Cursor(SourcePtr source, std::uint64_t position = 0);

  std::uint64_t position() const { return buffer_start_ + at_; }
  std::uint64_t remaining() const { return size_ - position(); }

  /// The view lasts until the next call.
  std::string_view take(std::uint64_t count) {
    if (count > buffer_.size() - at_) refill(count);
    at_ += count;
    return std::string_view(buffer_).substr(at_ - count, count);
  }

  template <class T>
  T number() {
    return load<T>(take(sizeof(T)).data());
  }

  /// Up to the next line feed, which is consumed too.
  std::string line();
  /// Likewise without holding it, and returns its length.
  std::uint64_t skip_line();
  /// Steps over `count` bytes without reading them.
  SourcePtr skip(std::uint64_t count);

 private:
  void refill(std::uint64_t count);

  SourcePtr source_;
  std::uint64_t size_;
  std::uint64_t buffer_start_;
  std::string buffer_;
  std::size_t at_ = 0;
  std::size_t read_ahead_;
};

}  // namespace ckpt
