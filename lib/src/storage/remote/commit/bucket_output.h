#pragma once

#include <memory>
#include <tuple>

#include "storage/remote/commit/unchanged_parts.h"
#include "storage/staging.h"

namespace ckpt {

/// Where the files of one output are uploaded. Every rank has the same.
struct UploadPlace {
  std::string writer;
  std::string prefix;
  bool must_be_new = false;
  std::uint64_t block_size = 0;

  static auto fields(auto& self) {
    return std::tie(self.writer, self.prefix, self.must_be_new, self.block_size);
  }
};

/// The size of a part, for an output whose largest file has so many bytes.
std::uint64_t block_size_in_bucket(std::uint64_t largest_file_size);

/// One file on its way, which appears only when it is told to.
class ObjectUpload {
 public:
  ObjectUpload(Home home, const UploadPlace& where, const std::string& prefix, const NewFile& file);

  /// From any thread. False if the block is left to write.
  bool copy_if_unchanged(ByteRange block);
  /// From any thread. A small file is kept in memory.
  void write_at(std::uint64_t offset, std::span<const std::byte> block);
  /// Once every block is there, and before the input is closed.
  void finish();
  /// Throws that the target exists if the condition does not hold.
  void appear(const Condition& condition);

 private:
  Home home_;
  std::string writer_;
  std::string key_;
  std::uint64_t block_size_;
  std::string small_;
  std::unique_ptr<OpenUpload> parts_;
  std::optional<UnchangedParts> unchanged_;
};

/// Uploads each file of an output as it is written.
class BucketOutput : public OutputFolder {
 public:
  explicit BucketOutput(Home home, UploadPlace where = {})
      : home_(std::move(home)), place_(std::move(where)) {}

  WriteStyle begin(std::size_t files, std::uint64_t bytes) override;
  std::unique_ptr<FileWriter> create(const NewFile& file) override;
  void finish() override {}
  std::string token() const override;
  FolderPtr read_back() const override;
  std::string writer() const override { return place_.writer; }

 protected:
  std::unique_ptr<FileWriter> writer_to(const std::string& prefix, const NewFile& file) const;
  /// Leaves it to the caller to make the file appear.
  static std::unique_ptr<FileWriter> writer_into(std::shared_ptr<ObjectUpload> upload);

  Home home_;
  UploadPlace place_;
};

/// For a rank that does not lead.
std::unique_ptr<OutputFolder> join_bucket_output(Home home, const std::string& token);

}  // namespace ckpt
