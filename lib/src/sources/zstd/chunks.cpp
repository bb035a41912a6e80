#include "sources/zstd/chunks.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "sources/element_source.h"
#include "sources/zstd.h"
#include "storage/remote/reading/read_plan.h"

namespace ckpt {
namespace {

// For the decoders that run at once, and for those of the process that wait for their next read.
// One for Orbax's usual level takes 1.1 MiB.
constexpr std::uint64_t kWorkingDecoderBytes = 10 * kMiB;
constexpr std::uint64_t kIdleDecoderBytes = 12 * kMiB;
constinit std::atomic<std::uint64_t> idle_decoder_bytes = 0;

}  // namespace

/// Waits until there is memory for one more decoder to run.
class ZstdChunks::Turn {
 public:
  Turn(ZstdChunks& all, std::uint64_t memory) : all_(all), memory_(memory) {
    std::unique_lock lock(all.mutex_);
    all.turn_ended_.wait(lock, [&] {
      return all.working_memory_ == 0 || all.working_memory_ + memory <= kWorkingDecoderBytes;
    });
    all.working_memory_ += memory;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const std::lock_guard lock(all_.mutex_);
    all_.working_memory_ -= memory_;
    all_.turn_ended_.notify_all();
  }

 private:
  ZstdChunks& all_;
  std::uint64_t memory_;
};

class ZstdChunks::Lazy final : public DerivedSource {
 public:
  Lazy(std::shared_ptr<ZstdChunks> all, SourcePtr stream, std::uint64_t size, std::string path)
      : all_(std::move(all)),
        number_(all_->count_++),
        stream_(std::move(stream)),
        size_(size),
        path_(std::move(path)) {}
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy() override {
    if (decoder_) idle_decoder_bytes -= memory_;
  }

  std::uint64_t size() const override { return size_; }
  Inputs inputs() const override { return {stream_.get()}; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    in_file(path_, [&] {
      if (size_ <= kScratchBytes) return read_afresh(offset, out);
      std::unique_lock lock(mutex_);
      while (!out.empty() && !copy_at_) {
        const std::size_t count = read_some(offset, out);
        offset += count;
        out = out.subspan(count);
      }
      const std::optional<std::uint64_t> copy_at = copy_at_;
      lock.unlock();
      if (copy_at) all_->copies_.file().read_at(out, *copy_at + offset);
    });
  }

 private:
  static constexpr int kMostRestarts = 2;
  // Such a read is often of an element that two blocks share, and then it is made twice.
  static constexpr std::size_t kTinyRead = 64;

  // Fills `out` with what lies at `position`. At the end it checks that the stream ends too.
  void decode(ZstdDecoder& decoder, std::uint64_t position, std::span<std::byte> out) const {
    const std::uint64_t end = position + decoder.read(out);
    if (end < position + out.size())
      fail_damaged("its zstd data holds {} bytes instead of {}", end, size_);
    std::byte more{};
    if (end == size_ && decoder.read({&more, 1}) > 0)
      fail_damaged("its zstd data holds more than {} bytes", size_);
  }

  template <class Consume>
  void decode_pages(ZstdDecoder& decoder, ByteRange range, Consume&& consume) const {
    const auto scratch = make_scratch(std::min<std::uint64_t>(kScratchBytes, range.size()));
    for (std::uint64_t at = range.begin; at < range.end; at += kScratchBytes) {
      const std::span page(scratch.get(), std::min<std::uint64_t>(kScratchBytes, range.end - at));
      decode(decoder, at, page);
      consume(at, page);
    }
  }

  void read_afresh(std::uint64_t offset, std::span<std::byte> out) const {
    ZstdDecoder decoder(*stream_);
    decode_pages(decoder, {0, size_}, [&](std::uint64_t, std::span<const std::byte> all) {
      std::copy_n(all.data() + offset, out.size(), out.data());
    });
  }

  // Gives the first bytes of `out`, or else brings them nearer and returns 0.
  std::size_t read_some(std::uint64_t offset, std::span<std::byte> out) const {
    if (offset < position_) {
      const std::size_t count = all_->pages_.take({number_, offset}, out);
      if (count == 0) rewind();
      return count;
    }
    if (memory_ == 0) memory_ = ZstdDecoder::memory_for(*stream_, size_);
    const Turn turn(*all_, memory_);
    if (restarts_ > kMostRestarts || !all_->pages_.has_room(offset - position_)) {
      copy_all();
      return 0;
    }
    try {
      return advance(offset, out);
    } catch (...) {
      rewind();
      throw;
    }
  }

  std::size_t advance(std::uint64_t offset, std::span<std::byte> out) const {
    std::unique_ptr<ZstdDecoder> decoder = wake();
    if (!decoder) decoder = std::make_unique<ZstdDecoder>(*stream_);
    const auto set_aside = [&](std::uint64_t end) {
      decode_pages(*decoder, {position_, end}, [&](std::uint64_t at, std::span<std::byte> page) {
        all_->pages_.put({number_, at}, page);
      });
      position_ = end;
    };
    const std::size_t count = out.size() < kTinyRead ? 0 : out.size();
    set_aside(offset);
    if (count == 0) {
      set_aside(std::min(offset + kScratchBytes, size_));
    } else {
      decode(*decoder, offset, out);
      position_ += count;
    }
    if (position_ == size_) return count;
    if (idle_decoder_bytes.fetch_add(memory_) + memory_ <= kIdleDecoderBytes) {
      decoder_ = std::move(decoder);
      return count;
    }
    // Too many streams are read side by side, as with a tensor that is cut into many columns.
    idle_decoder_bytes -= memory_;
    if (all_->pages_.has_room(size_ - position_)) {
      set_aside(size_);
    } else {
      decoder.reset();
      copy_all();
    }
    return count;
  }

  std::unique_ptr<ZstdDecoder> wake() const {
    if (decoder_) idle_decoder_bytes -= memory_;
    return std::move(decoder_);
  }

  void rewind() const {
    wake();
    all_->pages_.forget(number_);
    position_ = 0;
    ++restarts_;
  }

  void copy_all() const {
    rewind();
    const std::uint64_t start = all_->copies_.reserve(size_);
    const ReadPlan plan(*stream_, {0, stream_->size()}, ReadPlan::Company::alone);
    ZstdDecoder decoder(*stream_);
    decode_pages(decoder, {0, size_}, [&](std::uint64_t at, std::span<std::byte> page) {
      all_->copies_.file().write_at(page, start + at);
    });
    copy_at_ = start;
  }

  std::shared_ptr<ZstdChunks> all_;
  std::uint64_t number_;
  SourcePtr stream_;
  std::uint64_t size_;
  std::string path_;

  mutable std::mutex mutex_;
  mutable std::unique_ptr<ZstdDecoder> decoder_;  // While it is idle, and `position_` is inside.
  mutable std::uint64_t memory_ = 0;
  mutable std::uint64_t position_ = 0;
  mutable int restarts_ = 0;
  mutable std::optional<std::uint64_t> copy_at_;
};

SourcePtr ZstdChunks::add(SourcePtr stream, std::uint64_t size, std::string path) {
  // A block of four bytes can stand for 128 KiB.
  constexpr std::uint64_t kBestZstdRatio = 32768;
  if (stream->size() <= size / kBestZstdRatio) {
    fail_at(ErrorKind::damaged, say("{} compressed bytes cannot hold {}", stream->size(), size),
            path);
  }
  return std::make_shared<Lazy>(shared_from_this(), std::move(stream), size, std::move(path));
}

}  // namespace ckpt
