#include "codecs/archives/compression.h"

#include <isa-l/igzip_lib.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/crc32.h"
#include "base/text.h"
#include "model/tensor.h"
#include "runtime/job.h"
#include "sources/checksummed.h"
#include "sources/element_source.h"
#include "sources/zstd.h"
#include "storage/remote/reading/read_plan.h"

namespace ckpt {
namespace {

constexpr std::string_view kGzipMagic = "\x1F\x8B\x08";
constexpr std::string_view kZstdMagic = "\x28\xB5\x2F\xFD";
constexpr std::uint64_t kMostUnpackingRatio = 1032;  // What deflate can reach.
constexpr std::size_t kUnpackingStep = 512 * kKiB;

// Its two bytes of signature also start some text and raw data, so this tries the rest.
bool inflates_as_zlib(std::string_view head) {
  if (head.size() < 2 || head[0] != '\x78') return false;
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  std::string input(head);
  std::array<Bytef, 4096> output{};
  stream.next_in = reinterpret_cast<Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  stream.next_out = output.data();
  stream.avail_out = output.size();
  const int status = inflate(&stream, Z_NO_FLUSH);
  inflateEnd(&stream);
  return status == Z_OK || status == Z_STREAM_END;
}

// `pzstd` starts with a frame that is to be skipped.
bool starts_like_zstd(std::string_view head) {
  const bool skips = head.size() >= 8 && (load<std::uint32_t>(head.data()) >> 4) == 0x184D2A5;
  const std::size_t at = skips ? std::size_t{8} + load<std::uint32_t>(&head[4]) : 0;
  return at < head.size() && head.substr(at).starts_with(kZstdMagic);
}

// Without this, the decoder's refusal of a sound file would count as damage.
void require_small_window(const std::string& head) {
  if (head.size() < 6 || !head.starts_with(kZstdMagic)) return;
  const bool is_one_segment = (head[4] & 0x20) != 0;
  const std::uint64_t window = is_one_segment ? ZSTD_getFrameContentSize(head.data(), head.size())
                                              : kKiB << (static_cast<unsigned char>(head[5]) >> 3);
  constexpr std::uint64_t kLargestWindow = 16 * kMiB;
  if (window <= kLargestWindow || window == ZSTD_CONTENTSIZE_ERROR) return;
  fail(ErrorKind::limit,
       "this zstd data needs a window of {} in memory, over the limit of {}; decompress it first",
       format_size(window), format_size(kLargestWindow));
}

/// Reading it throws once the job is cancelled.
class Interruptible final : public Source {
 public:
  explicit Interruptible(const Source& bytes) : bytes_(bytes) {}
  std::uint64_t size() const override { return bytes_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    throw_if_job_cancelled();
    bytes_.read(offset, out);
  }

 private:
  const Source& bytes_;
};

class InflatedRange final : public Source {
 public:
  InflatedRange(std::shared_ptr<InflationSpool> spool, std::uint64_t start, std::uint64_t size)
      : spool_(std::move(spool)), start_(start), size_(size) {}
  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    spool_->file().read_at(out, start_ + offset);
  }

 private:
  std::shared_ptr<InflationSpool> spool_;
  std::uint64_t start_;
  std::uint64_t size_;
};

/// A copy in a temporary file, which remembers how small its original is.
class UnpackedCopy final : public Source {
 public:
  UnpackedCopy(SourcePtr copy, const Source& original)
      : copy_(std::move(copy)), packed_size_(size_in_file(original)) {}
  std::uint64_t size() const override { return copy_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    copy_->read(offset, out);
  }
  std::uint64_t packed_size() const { return packed_size_; }

 private:
  SourcePtr copy_;
  std::uint64_t packed_size_;
};

/// The streams of a gzip or zlib file, one after the other.
class StreamInflater {
 public:
  StreamInflater(const Source& file, Compression compression)
      : file_(file), compression_(compression) {
    isal_inflate_init(state_.get());
    begin_stream();
  }

  /// Fills the start of `out`, and returns that part. It may be empty before the end.
  std::span<const std::byte> next(std::span<std::byte> out) {
    if (state_->avail_in == 0) refill();
    state_->next_out = reinterpret_cast<std::uint8_t*>(out.data());
    state_->avail_out = static_cast<std::uint32_t>(out.size());
    const std::uint32_t available = state_->avail_in;
    require_sound(isal_inflate(state_.get()));
    const std::size_t size = out.size() - state_->avail_out;
    if (state_->block_state == ISAL_BLOCK_FINISH) {
      end_stream();
    } else if (size == 0 && state_->avail_in == available) {
      fail_truncated("the {} data ends at byte {}, before the end of its stream",
                     name_of(compression_), file_.size());
    }
    return out.first(size);
  }

  bool is_at_end() const { return is_at_end_; }
  static bool is_checksummed() { return true; }
  std::uint64_t unread_bytes() const { return unread_bytes_; }

 private:
  std::uint64_t position() const { return fetched_ - state_->avail_in; }

  void refill() {
    const std::uint64_t start = position();
    const std::size_t count = std::min<std::uint64_t>(kUnpackingStep, file_.size() - start);
    if (count > 0) file_.read(start, {input_.get(), count});
    fetched_ = start + count;
    state_->next_in = reinterpret_cast<std::uint8_t*>(input_.get());
    state_->avail_in = static_cast<std::uint32_t>(count);
  }

  // ISA-L loses its way in a header that two buffers share.
  void buffer_header() {
    if (state_->avail_in < kScratchBytes && fetched_ < file_.size()) refill();
  }

  void begin_stream() {
    buffer_header();
    isal_inflate_reset(state_.get());
    state_->crc_flag = compression_ == Compression::gzip ? ISAL_GZIP : ISAL_ZLIB;
  }

  // Zeros may follow a stream, as on a tape, and Python reads on after them.
  void end_stream() {
    if (state_->read_in_length >= 8) {
      fetched_ = position() - static_cast<std::uint64_t>(state_->read_in_length / 8);
      state_->avail_in = 0;
    }
    for (buffer_header(); state_->avail_in > 0 && *state_->next_in == 0; buffer_header()) {
      ++state_->next_in;
      --state_->avail_in;
    }
    const std::string_view rest(reinterpret_cast<const char*>(state_->next_in), state_->avail_in);
    if (compression_ == Compression::gzip && rest.starts_with(kGzipMagic)) return begin_stream();
    is_at_end_ = true;
    unread_bytes_ = file_.size() - position();
  }

  void require_sound(int status) const {
    if (status == ISAL_INCORRECT_CHECKSUM) {
      fail_at(
          ErrorKind::damaged,
          say("checksum mismatch: the {} data does not match its checksum", name_of(compression_)),
          {}, {}, ErrorCode::checksum);
    }
    if (status != ISAL_DECOMP_OK)
      fail_damaged("the {} data is corrupt before byte {}", name_of(compression_), position());
  }

  const Source& file_;
  Compression compression_;
  std::unique_ptr<inflate_state> state_ = std::make_unique<inflate_state>();
  std::unique_ptr<std::byte[]> input_ = make_scratch(kUnpackingStep);
  std::uint64_t fetched_ = 0;
  std::uint64_t unread_bytes_ = 0;
  bool is_at_end_ = false;
};

/// The frames of a zstd file, likewise.
class FrameInflater {
 public:
  explicit FrameInflater(const Source& file) : file_(file) {
    require_small_window(read_string(file, 0, std::min<std::uint64_t>(file.size(), 32)));
  }

  std::span<const std::byte> next(std::span<std::byte> out) {
    const std::size_t size = decoder_.read(out);
    is_at_end_ = size < out.size();
    return out.first(size);
  }

  bool is_at_end() const { return is_at_end_; }
  bool is_checksummed() const { return decoder_.is_checksummed(); }
  static std::uint64_t unread_bytes() { return 0; }

 private:
  Interruptible file_;
  ZstdDecoder decoder_{file_};
  bool is_at_end_ = false;
};

}  // namespace

std::string_view name_of(Compression compression) {
  return compression == Compression::gzip   ? "gzip"
         : compression == Compression::zlib ? "zlib"
                                            : "zstd";
}

std::optional<Compression> compression_of(std::string_view head) {
  if (head.starts_with(kGzipMagic)) return Compression::gzip;
  if (starts_like_zstd(head)) return Compression::zstd;
  return inflates_as_zlib(head) ? std::optional(Compression::zlib) : std::nullopt;
}

std::string without_compression_suffix(std::string_view name) {
  const std::size_t dot = std::min(name.rfind('.'), name.size());
  const std::string suffix = lowercase(name.substr(dot));
  if (suffix == ".tgz" || suffix == ".tzst") return std::string(name.substr(0, dot)) + ".tar";
  constexpr std::string_view kSuffixes[] = {".gz", ".gzip", ".z", ".zlib", ".zst", ".zstd"};
  return std::string(dot > 0 && std::ranges::count(kSuffixes, suffix) > 0 ? name.substr(0, dot)
                                                                          : name);
}

Unpacker::Unpacker(std::uint64_t file_size)
    : limit_(std::min(file_size, limits::kTensorBytes) * kMostUnpackingRatio +
             limits::kGrowthAllowance) {}

void Unpacker::count(std::uint64_t bytes) {
  if (bytes > limit_ - used_) {
    fail(ErrorKind::limit,
         "it unpacks to more than {}, the limit for a file of its size; if you trust it, unpack it "
         "first",
         format_size(limit_));
  }
  used_ += bytes;
}

template <class Inflater>
Decompressed Unpacker::inflate_all(const Source& file, Inflater inflater) {
  if (!inflated_) inflated_ = std::make_shared<InflationSpool>();
  const std::uint64_t start = inflated_->reserve(0);
  const auto buffer = make_scratch(kUnpackingStep);
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
  while (!inflater.is_at_end()) {
    throw_if_job_cancelled();
    const std::span<const std::byte> data = inflater.next({buffer.get(), kUnpackingStep});
    if (data.empty()) continue;
    count(data.size());
    inflated_->file().write_at(data, inflated_->reserve(data.size()));
    crc = crc32_joined(crc, crc32_of(data), data.size());
    size += data.size();
  }
  const auto copy =
      std::make_shared<UnpackedCopy>(std::make_shared<InflatedRange>(inflated_, start, size), file);
  if (!inflater.is_checksummed()) return {copy, inflater.unread_bytes()};
  // The stream's own checksum was right. This one shows that, and guards the copy.
  return {std::make_shared<ChecksummedSource>(copy, crc, "the decompressed copy"),
          inflater.unread_bytes()};
}

Decompressed Unpacker::decompress(const SourcePtr& file, Compression compression) {
  const ReadPlan plan(*file, {0, file->size()}, ReadPlan::Company::alone);
  return compression == Compression::zstd ? inflate_all(*file, FrameInflater(*file))
                                          : inflate_all(*file, StreamInflater(*file, compression));
}

std::uint64_t size_in_file(const Source& source) {
  const std::uint64_t size = source.size();
  if (const auto* copy = dynamic_cast<const UnpackedCopy*>(&source))
    return std::min(size, copy->packed_size());
  const auto* derived = dynamic_cast<const DerivedSource*>(&source);
  if (derived == nullptr) return size;
  const DerivedSource::Inputs inputs = derived->inputs();
  return inputs.size() == 1 ? std::min(size, size_in_file(*inputs[0])) : size;
}

}  // namespace ckpt
