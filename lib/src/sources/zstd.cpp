#include "sources/zstd.h"

#include <zstd.h>

#include "base/error.h"
#include "sources/element_source.h"
#include "storage/local/temporary_file.h"

namespace ckpt {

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
  const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                        ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  constexpr int kLargestWindowLog = 24;
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, kLargestWindowLog);

  const auto input = make_scratch(kScratchBytes);
  const auto output = make_scratch(kScratchBytes);
  const std::uint64_t start = used_;
  std::size_t to_come = 1;
  for (std::uint64_t consumed = 0; consumed < stream.size(); consumed += kScratchBytes) {
    ZSTD_inBuffer in{input.get(), std::min<std::uint64_t>(kScratchBytes, stream.size() - consumed),
                     0};
    stream.read(consumed, {input.get(), in.size});
    while (in.pos < in.size) {
      ZSTD_outBuffer out{output.get(), kScratchBytes, 0};
      to_come = ZSTD_decompressStream(context.get(), &out, &in);
      if (ZSTD_isError(to_come) != 0)
        fail_damaged("zstd data cannot be decompressed: {}", ZSTD_getErrorName(to_come));
      if (used_ - start + out.pos > most)
        fail(ErrorKind::limit, "zstd data inflates to over {} bytes", most);
      file_.write_at({output.get(), out.pos}, used_);
      used_ += out.pos;
    }
  }
  if (to_come != 0) fail_truncated("zstd data ends inside a frame");
  return std::make_shared<Stretch>(shared_from_this(), start, used_ - start);
}

}  // namespace ckpt
