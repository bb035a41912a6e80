#include "sources/inflated.h"

#include <isa-l/igzip_lib.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <optional>

#include "base/error.h"
#include "model/derived_source.h"
#include "runtime/job.h"
#include "sources/element_source.h"
#include "storage/local/temporary_file.h"
#include "storage/remote/reading/read_plan.h"

namespace ckpt {
namespace {

constexpr std::size_t kStep = kScratchBytes / 2;

class Inflated final : public DerivedSource, public Foretelling {
 public:
  Inflated(SourcePtr stream, std::uint64_t size, std::shared_ptr<InflationSpool> spool)
      : stream_(std::move(stream)), size_(size), spool_(std::move(spool)) {}

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    if (offset + out.size() <= kStep) {
      inflate(offset + out.size(), [&](std::uint64_t, std::span<const std::byte> start) {
        std::copy_n(start.data() + offset, out.size(), out.data());
      });
    } else {
      const std::uint64_t start = spooled();
      spool_->file().read_at(out, start + offset);
    }
  }

  // A longer stream is fetched by whichever thread comes to inflate it.
  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    if (range.end <= kStep) {
      ckpt::foretell(*stream_, {0, kStep}, ranges);
    } else if (stream_->size() <= kScratchBytes) {
      ckpt::foretell(*stream_, {0, stream_->size()}, ranges);
    }
  }

  Inputs inputs() const override { return {stream_.get()}; }

 private:
  using Consumer = std::function<void(std::uint64_t offset, std::span<const std::byte>)>;

  std::uint64_t spooled() const {
    const std::lock_guard lock(mutex_);
    if (!spooled_at_) {
      const std::uint64_t start = spool_->reserve(size_);
      const ReadPlan plan(*stream_, {0, stream_->size()}, ReadPlan::Company::alone);
      inflate(size_, [&](std::uint64_t offset, std::span<const std::byte> data) {
        spool_->file().write_at(data, start + offset);
      });
      spooled_at_ = start;
    }
    return *spooled_at_;
  }

  // Hands over the first `wanted` bytes in full steps.
  void inflate(std::uint64_t wanted, const Consumer& consume) const {
    const auto state = std::make_unique_for_overwrite<inflate_state>();
    isal_inflate_init(state.get());
    const auto input = make_scratch(kStep);
    const auto output = make_scratch(kStep);
    std::uint64_t consumed = 0;
    for (std::uint64_t produced = 0; produced < wanted; produced += kStep) {
      throw_if_job_cancelled();
      const std::size_t step = std::min<std::uint64_t>(kStep, wanted - produced);
      state->next_out = reinterpret_cast<std::uint8_t*>(output.get());
      state->avail_out = static_cast<std::uint32_t>(step);
      while (state->avail_out > 0) {
        if (state->avail_in == 0) {
          const std::size_t count = std::min<std::uint64_t>(kStep, stream_->size() - consumed);
          stream_->read(consumed, {input.get(), count});
          consumed += count;
          state->next_in = reinterpret_cast<std::uint8_t*>(input.get());
          state->avail_in = static_cast<std::uint32_t>(count);
        }
        const auto before = std::pair(state->avail_in, state->avail_out);
        if (isal_inflate(state.get()) != ISAL_DECOMP_OK ||
            before == std::pair(state->avail_in, state->avail_out)) {
          fail_damaged("compressed data is corrupt, or ends before its recorded size of {} bytes",
                       size_);
        }
      }
      consume(produced, {output.get(), step});
    }
  }

  SourcePtr stream_;
  std::uint64_t size_;
  std::shared_ptr<InflationSpool> spool_;
  mutable std::mutex mutex_;
  mutable std::optional<std::uint64_t> spooled_at_;
};

}  // namespace

std::uint64_t InflationSpool::reserve(std::uint64_t size) {
  const std::lock_guard lock(mutex_);
  if (!file_.is_open()) file_ = make_temporary_file();
  // The file's own position counts what is used, since a forked child shares that with its parent.
  const off_t end = ::lseek(file_.number(), static_cast<off_t>(size), SEEK_CUR);
  if (end < 0) fail_system("extend it", file_.label(), errno);
  return static_cast<std::uint64_t>(end) - size;
}

SourcePtr inflated(SourcePtr stream, std::uint64_t size, std::shared_ptr<InflationSpool> spool) {
  constexpr std::uint64_t kBestDeflateRatio = 1032;
  if (size / kBestDeflateRatio > stream->size()) {
    fail_damaged("{} compressed bytes cannot hold the recorded {}", stream->size(), size);
  }
  return std::make_shared<Inflated>(std::move(stream), size, std::move(spool));
}

}  // namespace ckpt
