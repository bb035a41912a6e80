#pragma once

#include <string>

#include "storage/local/descriptor.h"
#include "storage/staging.h"

namespace ckpt {

/// Writes files into a staging folder, in the way that is fastest on its file system.
class LocalOutput : public OutputFolder {
 public:
  /// `target` is the folder that the files are meant for, which messages name.
  LocalOutput(std::string staged, std::string target, bool flush)
      : staged_(std::move(staged)), target_(std::move(target)), flush_(flush) {}

  WriteStyle begin(std::size_t files, std::uint64_t bytes) override;
  std::unique_ptr<FileWriter> create(const NewFile& file) override;
  void finish() override;
  std::string token() const override;
  FolderPtr read_back() const override;

 protected:
  const std::string& staged() const { return staged_; }
  const std::string& target() const { return target_; }

 private:
  class File;

  std::string staged_;
  std::string target_;
  bool flush_;
  Descriptor folder_;
  bool flush_singly_ = false;
  bool as_streams_ = false;
};

}  // namespace ckpt
