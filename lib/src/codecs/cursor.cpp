#include "codecs/cursor.h"

#include <algorithm>

#include "base/limits.h"
#include "model/tensor.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

// Between two payloads there is little to read; in a long run of opcodes there is much.
constexpr std::size_t kFirstRead = 512;
constexpr std::size_t kLongestRead = 64 * kKiB;

}  // namespace

Cursor::Cursor(SourcePtr source, std::uint64_t position)
    : source_(std::move(source)),
      size_(source_->size()),
      buffer_start_(position),
      read_ahead_(kFirstRead) {
  check_range(*source_, position, 0);
}

void Cursor::refill(std::uint64_t count) {
  const std::uint64_t start = position();
  buffer_ = read_string(*source_, start,
                        std::max(count, std::min<std::uint64_t>(read_ahead_, remaining())));
  buffer_start_ = start;
  at_ = 0;
  read_ahead_ = std::min(2 * read_ahead_, kLongestRead);
}

std::string Cursor::line() {
  std::string text;
  while (true) {
    if (at_ == buffer_.size()) refill(1);
    const std::size_t end = buffer_.find('\n', at_);
    text += take(std::min(end, buffer_.size()) - at_);
    if (end != std::string::npos) break;
  }
  ++at_;
  return text;
}

std::uint64_t Cursor::skip_line() {
  const std::uint64_t start = position();
  while (true) {
    if (at_ == buffer_.size()) refill(1);
    at_ = std::min(buffer_.find('\n', at_), buffer_.size());
    if (at_ < buffer_.size()) break;
  }
  ++at_;
  return position() - 1 - start;
}

SourcePtr Cursor::skip(std::uint64_t count) {
  SourcePtr skipped = slice(source_, position(), count);
  if (count <= buffer_.size() - at_) {
    at_ += count;
  } else {
    buffer_start_ = position() + count;
    buffer_.clear();
    at_ = 0;
    read_ahead_ = kFirstRead;
  }
  return skipped;
}

}  // namespace ckpt
