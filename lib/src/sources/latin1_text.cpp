#include "sources/latin1_text.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <vector>

#include "base/bytes.h"
#include "kernels/latin1.h"
#include "model/derived_source.h"
#include "runtime/workers.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

constexpr std::size_t kChunk = kScratchBytes / 2;

/// Converts its input chunk by chunk, and knows where each chunk's result starts.
class ChunkIndex {
 public:
  using Measure = std::size_t (*)(std::span<const std::byte>);

  void build(const Source& input, Measure measure, const Runtime& runtime) {
    // Tasks are large enough that small tensors start no threads.
    constexpr std::size_t kChunksPerTask = 16;
    const std::size_t chunks = divide_up(input.size(), kChunk);
    std::vector<std::uint64_t> starts(chunks + 1);
    parallel_for(runtime, divide_up(chunks, kChunksPerTask), [&](std::size_t task, unsigned) {
      const auto scratch = make_scratch(kChunk);
      const std::size_t end = std::min(chunks, (task + 1) * kChunksPerTask);
      for (std::size_t chunk = task * kChunksPerTask; chunk < end; ++chunk) {
        starts[chunk + 1] = measure(read_chunk(input, chunk, scratch.get()));
      }
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    starts_ = std::move(starts);
  }

  bool is_built() const { return !starts_.empty(); }
  std::uint64_t size() const { return starts_.back(); }

  static std::span<std::byte> read_chunk(const Source& input, std::size_t chunk,
                                         std::byte* buffer) {
    const std::span<std::byte> data(buffer,
                                    std::min<std::uint64_t>(kChunk, input.size() - chunk * kChunk));
    input.read(chunk * kChunk, data);
    return data;
  }

  /// `convert(chunk, buffer)` puts a chunk's result into `buffer` and returns its size.
  template <class Convert>
  void read(std::uint64_t offset, std::span<std::byte> out, Convert&& convert) const {
    constexpr std::size_t kRoom = 2 * kChunk + kLatin1Slack;
    const auto scratch = make_scratch(kRoom);
    auto chunk = static_cast<std::size_t>(std::upper_bound(starts_.begin(), starts_.end(), offset) -
                                          starts_.begin() - 1);
    for (; !out.empty(); ++chunk) {
      const std::size_t skipped = offset - starts_[chunk];
      const std::size_t size = starts_[chunk + 1] - starts_[chunk];
      const bool in_place = skipped == 0 && out.size() >= kRoom;
      if (convert(chunk, in_place ? out.data() : scratch.get()) != size) {
        fail(ErrorKind::io, "the data changed while it was read");
      }
      const std::size_t taken = std::min(size - skipped, out.size());
      if (!in_place) std::copy_n(scratch.get() + skipped, taken, out.data());
      offset += taken;
      out = out.subspan(taken);
    }
  }

 private:
  std::vector<std::uint64_t> starts_;
};

[[noreturn]] void fail_bad_text() {
  fail_damaged("the protocol 2 text of an array does not decode to the size that its shape needs");
}

class Decoded final : public DerivedSource {
 public:
  Decoded(SourcePtr text, std::uint64_t size) : text_(std::move(text)), size_(size) {}
  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    {
      const std::lock_guard lock(mutex_);
      if (!index_.is_built()) index_.build(*text_, latin1_decoded_size, {});
    }
    if (index_.size() != size_) fail_bad_text();
    const auto scratch = make_scratch(1 + kChunk);
    index_.read(offset, out, [&](std::size_t chunk, std::byte* buffer) {
      // Each chunk is read with the byte before it, which may begin its first code point.
      const std::size_t before = chunk > 0 ? 1 : 0;
      const std::size_t size = std::min<std::uint64_t>(kChunk, text_->size() - chunk * kChunk);
      scratch[0] = std::byte{0};
      text_->read(chunk * kChunk - before, {scratch.get() + 1 - before, size + before});
      const bool last = chunk * kChunk + size == text_->size();
      const auto decoded = latin1_decode({scratch.get() + 1, size}, buffer);
      if (!decoded || (last && scratch[size] >= std::byte{0xC0})) fail_bad_text();
      return *decoded;
    });
  }

  Inputs inputs() const override { return {text_.get()}; }

 private:
  SourcePtr text_;
  std::uint64_t size_;
  mutable std::mutex mutex_;
  mutable ChunkIndex index_;
};

class Encoded final : public DerivedSource {
 public:
  Encoded(SourcePtr bytes, const Runtime& runtime) : bytes_(std::move(bytes)) {
    index_.build(*bytes_, latin1_encoded_size, runtime);
  }
  std::uint64_t size() const override { return index_.size(); }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    const auto scratch = make_scratch(kChunk);
    index_.read(offset, out, [&](std::size_t chunk, std::byte* buffer) {
      return latin1_encode(ChunkIndex::read_chunk(*bytes_, chunk, scratch.get()), buffer);
    });
  }

  Inputs inputs() const override { return {bytes_.get()}; }

 private:
  SourcePtr bytes_;
  ChunkIndex index_;
};

}  // namespace

SourcePtr latin1_decoded(SourcePtr text, std::uint64_t size) {
  if (text->size() < size || text->size() > 2 * size) fail_bad_text();
  return std::make_shared<Decoded>(std::move(text), size);
}

SourcePtr latin1_decoded(SourcePtr text) {
  ChunkIndex index;
  index.build(*text, latin1_decoded_size, {});
  return latin1_decoded(std::move(text), index.size());
}

SourcePtr latin1_encoded(SourcePtr bytes, const Runtime& runtime) {
  return std::make_shared<Encoded>(std::move(bytes), runtime);
}

}  // namespace ckpt
