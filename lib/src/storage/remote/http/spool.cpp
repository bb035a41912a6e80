#include "storage/remote/http/spool.h"

#include <algorithm>
#include <cstring>

#include "storage/local/temporary_file.h"

namespace ckpt::http {

void Spool::append(std::span<const std::byte> bytes) {
  // A body comes in pieces of at most 16 KiB.
  constexpr std::size_t kWriteSize = std::size_t{256} << 10;
  const std::size_t for_head = std::min(bytes.size(), head_size_ - head_.size());
  head_.append(reinterpret_cast<const char*>(bytes.data()), for_head);
  bytes = bytes.subspan(for_head);
  pending_.insert(pending_.end(), bytes.begin(), bytes.end());
  if (pending_.size() >= kWriteSize) write_pending();
}

void Spool::finish() {
  if (!pending_.empty()) write_pending();
  pending_.shrink_to_fit();
}

void Spool::write_pending() {
  if (!rest_.is_open()) rest_ = make_temporary_file();
  rest_.write_at(pending_, written_);
  written_ += pending_.size();
  pending_.clear();
}

void Spool::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (offset < head_.size() && !out.empty()) {
    const std::size_t size = std::min<std::size_t>(out.size(), head_.size() - offset);
    std::memcpy(out.data(), head_.data() + offset, size);
    out = out.subspan(size);
    offset += size;
  }
  if (!out.empty()) rest_.read_at(out, offset - head_.size());
}

}  // namespace ckpt::http
