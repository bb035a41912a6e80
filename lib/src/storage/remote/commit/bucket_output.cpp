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

class UploadWriter final : public FileWriter {
 public:
  /// Without a condition, the file is left for somebody else to make appear.
  UploadWriter(std::shared_ptr<ObjectUpload> upload, std::optional<Condition> appears_if)
      : upload_(std::move(upload)), appears_if_(std::move(appears_if)) {}

  std::vector<ByteRange> share(ByteRange block) override {
    if (upload_->copy_if_unchanged(block)) return {};
    return {block};
  }
  void write_at(std::uint64_t offset, std::span<std::byte> block) override {
    upload_->write_at(offset, block);
  }
  void finish() override {
    upload_->finish();
    if (appears_if_) upload_->appear(*appears_if_);
  }

 private:
  std::shared_ptr<ObjectUpload> upload_;
  std::optional<Condition> appears_if_;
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

ObjectUpload::ObjectUpload(Home home, const UploadPlace& where, const std::string& prefix,
                           const NewFile& file)
    : home_(std::move(home)),
      writer_(where.writer),
      key_(prefix + file.path),
      block_size_(where.block_size) {
  if (file.size <= std::min(block_size_, kUsualPart)) return;
  parts_ = std::make_unique<OpenUpload>(home_, writer_, key_, divide_up(file.size, block_size_));
  if (file.unchanged) unchanged_.emplace(*home_.bucket, file.unchanged);
}

bool ObjectUpload::copy_if_unchanged(ByteRange block) {
  return unchanged_ && unchanged_->copy(*parts_, block.begin / block_size_, block);
}

void ObjectUpload::finish() {
  if (unchanged_) unchanged_->require_unchanged();
  unchanged_.reset();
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

std::unique_ptr<FileWriter> BucketOutput::create(const NewFile& file) {
  return writer_to(place_.prefix, file);
}

std::unique_ptr<FileWriter> BucketOutput::writer_to(const std::string& prefix,
                                                    const NewFile& file) const {
  const Condition condition = place_.must_be_new ? Condition::absent() : Condition();
  if (file.size <= place_.block_size)
    return std::make_unique<OneBlockWriter>(*home_.bucket, place_.writer, prefix + file.path,
                                            condition);
  return std::make_unique<UploadWriter>(std::make_shared<ObjectUpload>(home_, place_, prefix, file),
                                        condition);
}

std::unique_ptr<FileWriter> BucketOutput::writer_into(std::shared_ptr<ObjectUpload> upload) {
  return std::make_unique<UploadWriter>(std::move(upload), std::nullopt);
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
