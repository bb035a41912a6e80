#include "sources/zstd.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "base/bytes.h"
#include "base/error.h"
#include "model/tensor.h"
#include "sources/element_source.h"
#include "storage/local/temporary_file.h"

namespace ckpt {
namespace {

constexpr int kLargestWindowLog = 24;

template <class Consume>
void decompress_all(const Source& stream, std::uint64_t most, Consume&& consume) {
  ZstdDecoder decoder(stream);
  const auto output = make_scratch(kScratchBytes);
  std::uint64_t total = 0;
  while (const std::size_t count = decoder.read({output.get(), kScratchBytes})) {
    total += count;
    if (total > most) fail(ErrorKind::limit, "zstd data inflates to over {} bytes", most);
    consume(std::span<const std::byte>(output.get(), count));
  }
}

}  // namespace

ZstdDecoder::ZstdDecoder(const Source& stream)
    : stream_(stream), context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!context_) throw std::bad_alloc();
  ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, kLargestWindowLog);
}

std::size_t ZstdDecoder::read(std::span<std::byte> out) {
  ZSTD_outBuffer to{out.data(), out.size(), 0};
  while (to.pos < to.size) {
    if (input_used_ == input_.size()) {
      input_.resize(std::min<std::uint64_t>(kScratchBytes, stream_.size() - fetched_));
      if (!input_.empty()) stream_.read(fetched_, writable_bytes(input_));
      fetched_ += input_.size();
      input_used_ = 0;
    }
    if (input_.empty() && !in_frame_) break;
    ZSTD_inBuffer from{input_.data(), input_.size(), input_used_};
    const std::size_t before = to.pos;
    const std::size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge)
      fail(ErrorKind::limit, "zstd data needs a window of over {} bytes", 1 << kLargestWindowLog);
    if (ZSTD_isError(result) != 0)
      fail_damaged("zstd data cannot be decompressed: {}", ZSTD_getErrorName(result));
    note_frame(std::string_view(input_).substr(input_used_, from.pos - input_used_), result == 0);
    input_used_ = from.pos;
    in_frame_ = result != 0;
    if (input_.empty() && in_frame_ && to.pos == before)
      fail_truncated("zstd data ends inside a frame");
  }
  return to.pos;
}

void ZstdDecoder::note_frame(std::string_view taken, bool is_over) {
  constexpr std::size_t kUpToFlags = 5;
  constexpr unsigned kHasChecksum = 0x04;
  frame_start_ += taken.substr(0, kUpToFlags - frame_start_.size());
  if (!is_over) return;
  // A frame with any other number is one to skip.
  if (frame_start_.size() == kUpToFlags &&
      load<std::uint32_t>(frame_start_.data()) == ZSTD_MAGICNUMBER &&
      (load<std::uint8_t>(&frame_start_[4]) & kHasChecksum) == 0)
    is_checksummed_ = false;
  frame_start_.clear();
}

// The library's own estimate is not in its stable interface.
std::uint64_t ZstdDecoder::memory_for(const Source& stream, std::uint64_t size) {
  constexpr std::uint64_t kBesideWindow = 640 * kKiB;
  constexpr unsigned kSingleSegment = 0x20;
  const std::string header = read_string(stream, 0, 6);
  const unsigned exponent = 10U + (load<std::uint8_t>(&header[5]) >> 3U);
  const bool window_is_all = (load<std::uint8_t>(&header[4]) & kSingleSegment) != 0;
  const std::uint64_t window = window_is_all ? size : std::uint64_t{1} << exponent;
  return std::min({window, size, std::uint64_t{1} << kLargestWindowLog}) + kBesideWindow;
}

std::string zstd_contents(const Source& stream, std::uint64_t most) {
  std::string contents;
  decompress_all(stream, most, [&](std::span<const std::byte> data) {
    contents.append(reinterpret_cast<const char*>(data.data()), data.size());
  });
  return contents;
}

class ZstdSpool::Stretch final : public Source {
 public:
  Stretch(std::shared_ptr<const ZstdSpool> spool, std::uint64_t start, std::uint64_t size)
      : spool_(std::move(spool)), start_(start), size_(size) {}
  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    spool_->file_.read_at(out, start_ + offset);
  }

 private:
  std::shared_ptr<const ZstdSpool> spool_;
  std::uint64_t start_;
  std::uint64_t size_;
};

// One stream at a time: its size is known only at its end, and its window takes megabytes.
SourcePtr ZstdSpool::add(const Source& stream, std::uint64_t most) {
  const std::lock_guard lock(mutex_);
  if (!file_.is_open()) file_ = make_temporary_file();
  const std::uint64_t start = used_;
  decompress_all(stream, most, [&](std::span<const std::byte> data) {
    file_.write_at(data, used_);
    used_ += data.size();
  });
  return std::make_shared<Stretch>(shared_from_this(), start, used_ - start);
}

}  // namespace ckpt
