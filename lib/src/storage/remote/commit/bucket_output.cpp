#include "storage/remote/commit/bucket_output.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "runtime/packing.h"
#include "storage/remote/commit/records.h"
#include "storage/remote/committed_view.h"
#include "storage/remote/remote_folder.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kUsualPart = 8 * kMiB;
// Each worker holds one part. Larger parts get fewer workers, but no fewer than fill a network.
constexpr std::uint64_t kPartBudget = 64 * kMiB;
constexpr std::uint64_t kFewestUploaders = 4;
constexpr std::uint64_t kMostUploaders = 32;

class HeldWriter final : public FileWriter {
 public:
  explicit HeldWriter(ObjectUpload& upload) : upload_(upload) {}

  void write_at(std::uint64_t offset, std::span<std::byte> block) override {
    upload_.write_at(offset, block);
  }
  void finish() override {}

 private:
  ObjectUpload& upload_;
};

class PartsWriter final : public FileWriter {
 public:
  PartsWriter(const Home& home, const UploadPlace& where, std::string key, std::uint64_t size,
              Condition condition)
      : upload_(home, where, std::move(key), size), condition_(std::move(condition)) {}

  void write_at(std::uint64_t offset, std::span<std::byte> block) override {
    upload_.write_at(offset, block);
  }
  void finish() override { upload_.appear(condition_); }

 private:
  ObjectUpload upload_;
  Condition condition_;
};

/// A file of one block goes straight from the engine's buffer.
class OneBlockWriter final : public FileWriter {
 public:
  OneBlockWriter(const Bucket& bucket, std::string writer, std::string key, Condition condition)
      : bucket_(bucket),
        writer_(std::move(writer)),
        key_(std::move(key)),
        condition_(std::move(condition)) {}

  void write_at(std::uint64_t /*offset*/, std::span<std::byte> block) override {
    if (!bucket_.put(key_, block, writer_, condition_)) fail_target_exists(bucket_.url_of(key_));
  }
  void finish() override {}

 private:
  const Bucket& bucket_;
  std::string writer_;
  std::string key_;
  Condition condition_;
};

}  // namespace

std::uint64_t block_size_in_bucket(std::uint64_t largest_file_size) {
  if (largest_file_size <= kUsualPart)
    return round_up(std::max<std::uint64_t>(largest_file_size, 1), FileWriter::kAlignment);
  const std::uint64_t part = round_up(divide_up(largest_file_size, Bucket::kMostParts), kMiB);
  if (part > Bucket::kLargestPart) {
    fail(ErrorKind::limit, "a file of {} is larger than a bucket holds",
         format_size(largest_file_size));
  }
  return std::max(part, kUsualPart);
}

ObjectUpload::ObjectUpload(Home home, const UploadPlace& where, std::string key, std::uint64_t size)
    : home_(std::move(home)),
      writer_(where.writer),
      key_(std::move(key)),
      size_(size),
      block_size_(where.block_size) {
  if (size > std::min(block_size_, kUsualPart))
    parts_ = std::make_unique<OpenUpload>(home_, writer_, key_, divide_up(size, block_size_));
}

void ObjectUpload::write_at(std::uint64_t offset, std::span<const std::byte> block) {
  if (parts_) return parts_->write_part(offset / block_size_, block);
  small_.assign(reinterpret_cast<const char*>(block.data()), block.size());
}

void ObjectUpload::appear(const Condition& condition) {
  const bool appeared =
      parts_ ? parts_->complete(condition)
             : home_.bucket->put(key_, bytes_of(small_), writer_, condition).has_value();
  if (!appeared) fail_target_exists(home_.bucket->url_of(key_));
}

WriteStyle BucketOutput::begin(std::size_t /*files*/, std::uint64_t /*bytes*/) {
  const auto workers = static_cast<unsigned>(
      std::clamp(kPartBudget / place_.block_size, kFewestUploaders, kMostUploaders));
  return {.block_size = place_.block_size,
          .fewest_workers = workers,
          .small_files_per_task = 1,
          .most_workers = workers};
}

std::unique_ptr<FileWriter> BucketOutput::create(const std::string& path, std::uint64_t size) {
  return writer_to(place_.prefix + path, size);
}

std::unique_ptr<FileWriter> BucketOutput::writer_to(std::string key, std::uint64_t size) const {
  const Condition condition = place_.must_be_new ? Condition::absent() : Condition();
  if (size > place_.block_size)
    return std::make_unique<PartsWriter>(home_, place_, std::move(key), size, condition);
  return std::make_unique<OneBlockWriter>(*home_.bucket, place_.writer, std::move(key), condition);
}

std::unique_ptr<FileWriter> BucketOutput::writer_into(ObjectUpload& upload) {
  return std::make_unique<HeldWriter>(upload);
}

std::string BucketOutput::token() const {
  return pack(place_);
}

FolderPtr BucketOutput::read_back() const {
  const std::string key = without_suffix(place_.prefix, "/");
  Overlay overlay{place_.prefix};
  // In place, all but the last file are under their own names, which the claim hides from others.
  if (place_.must_be_new) {
    if (const auto claim = load_record(*home_.bucket, home_.key_of(kClaimName))) {
      overlay.staged = staged_prefix(home_.prefix, staging_name(place_.writer));
      overlay.moved = {claim->installs.back()};
    }
  }
  return std::make_shared<RemoteFolder>(
      std::make_shared<CommittedView>(home_.bucket, place_.prefix, std::move(overlay)), key,
      home_.bucket->url_of(key));
}

std::unique_ptr<OutputFolder> join_bucket_output(Home home, const std::string& token) {
  return std::make_unique<BucketOutput>(std::move(home), unpack<UploadPlace>(token));
}

}  // namespace ckpt
