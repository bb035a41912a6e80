#include <atomic>

#include "base/limits.h"
#include "runtime/workers.h"
#include "sources/generated.h"
#include "sources/zstd.h"
#include "sources/zstd/chunks.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

/// A frame of stored blocks, with a window of 512 KiB and no size. It counts what is read of it.
class CountedFrame final : public Source {
 public:
  explicit CountedFrame(std::string_view content) : bytes_("\x28\xB5\x2F\xFD\0\x48", 6) {
    constexpr std::size_t kBlock = 100'000;
    for (std::size_t at = 0; at < content.size(); at += kBlock) {
      const std::string_view block = content.substr(at, kBlock);
      append_number(bytes_, block.size() << 3U | (at + kBlock >= content.size() ? 1U : 0U));
      bytes_.resize(bytes_.size() - 5);
      bytes_ += block;
    }
  }
  std::uint64_t size() const override { return bytes_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::copy_n(bytes_of(bytes_).data() + offset, out.size(), out.data());
    read_ += out.size();
  }
  std::uint64_t passes() const { return (read_ + size() / 2) / size(); }

 private:
  std::string bytes_;
  mutable std::atomic<std::uint64_t> read_ = 0;
};

struct LazyZstd {
  std::string content = bytes_in(random_tensor(DType::int64, {200'001}, 0, ""));
  std::shared_ptr<ZstdChunks> chunks = std::make_shared<ZstdChunks>();
  std::shared_ptr<CountedFrame> frame = std::make_shared<CountedFrame>(content);
  SourcePtr source = chunks->add(frame, content.size(), "chunk");

  bool is_right(const Source& from, std::uint64_t offset, std::uint64_t size) const {
    size = std::min(size, content.size() - offset);
    return read_string(from, offset, size) == content.substr(offset, size);
  }
};

}  // namespace

TEST_CASE_METHOD(LazyZstd, "A zstd chunk is decoded once, whichever worker comes first", "[zstd]") {
  CHECK(frame->passes() == 0);
  constexpr std::size_t kBlock = 70'001;
  const std::size_t blocks = divide_up(content.size(), kBlock);
  const bool backwards = GENERATE(false, true);
  std::atomic<int> wrong = 0;
  parallel_for({.threads = 4}, blocks, [&](std::size_t task, unsigned) {
    if (!is_right(*source, (backwards ? blocks - 1 - task : task) * kBlock, kBlock)) ++wrong;
  });
  CHECK(wrong == 0);
  CHECK(frame->passes() == 1);
}

TEST_CASE_METHOD(LazyZstd, "An element of a zstd chunk may be read twice", "[zstd]") {
  for (std::size_t at = 0; at + 300'004 < content.size(); at += 300'004) {
    CHECK(is_right(*source, at, 300'000));
    CHECK(is_right(*source, at + 300'000, 4));
    CHECK(is_right(*source, at + 300'000, 4));
  }
  CHECK(frame->passes() == 1);
}

TEST_CASE_METHOD(LazyZstd, "A zstd chunk that is read again and again is copied", "[zstd]") {
  for (int pass = 0; pass < 8; ++pass) CHECK(is_right(*source, 0, content.size()));
  CHECK(is_right(*source, 1'234'567, 3));
  CHECK(frame->passes() == 4);
}

TEST_CASE_METHOD(LazyZstd, "More zstd chunks than decoders are read side by side", "[zstd]") {
  std::vector<SourcePtr> columns(64);
  for (SourcePtr& column : columns) column = chunks->add(frame, content.size(), "chunk");
  // The second half uses the space of pages that the first has spent.
  for (const auto half : {std::span(columns).first(32), std::span(columns).last(32)}) {
    for (std::size_t at = 0; at < content.size(); at += 500'000) {
      for (const SourcePtr& column : half) CHECK(is_right(*column, at, 500'000));
    }
  }
  CHECK(frame->passes() == columns.size());
}

TEST_CASE_METHOD(LazyZstd, "A zstd chunk of the wrong size is damaged at every try", "[zstd]") {
  const SourcePtr longer = chunks->add(frame, content.size() + 1, "a");
  const SourcePtr shorter = chunks->add(frame, content.size() - 1, "b");
  const SourcePtr cut = chunks->add(slice(frame, 0, frame->size() - 1), content.size(), "c");
  for (int attempt = 0; attempt < 5; ++attempt) {
    CHECK_FAILS(read_string(*longer, 0, longer->size()), "a: its zstd data holds 1600008 bytes");
    CHECK_FAILS(read_string(*shorter, 0, shorter->size()), "b: its zstd data holds more than");
    CHECK_FAILS(read_string(*cut, 0, cut->size()), "c: truncated");
  }
  CHECK_FAILS(chunks->add(slice(frame, 0, 9), kGiB, "d"), "9 compressed bytes cannot hold");
}

TEST_CASE_METHOD(LazyZstd, "A spool takes several zstd frames, up to a limit", "[zstd]") {
  const auto spool = std::make_shared<ZstdSpool>();
  const SourcePtr twice = spool->add(*joined({frame, frame}), 2 * content.size());
  CHECK((read_string(*twice, 0, twice->size()) == content + content));
  CHECK_FAILS(spool->add(*frame, content.size() - 1), "inflates to over");
}

}  // namespace ckpt::test
