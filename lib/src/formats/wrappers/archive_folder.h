#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "codecs/archives/compression.h"
#include "codecs/archives/member.h"
#include "storage/folder.h"

namespace ckpt {

/// The folder that an archive would unpack to, without what macOS adds. It cannot be written.
/// A link stands for the file in the archive that it leads to. Any other is of the type `other`.
class ArchiveFolder final : public Folder {
 public:
  /// By their paths, without `./`. Folders that only hold others may be absent.
  using Entries = std::map<std::string, ArchiveMember, std::less<>>;

  /// An archive with a folder that was read as one checkpoint, and so may hide others.
  struct Unsearched {
    std::shared_ptr<const ArchiveFolder> archive;
    std::set<std::string> taken;    ///< The `normal_path` of each file or folder that was read.
    bool allow_unfinished = false;  ///< As it was opened.
  };

  /// Throws if a name repeats or leads outside. `unpacker` counts what the links add.
  static std::shared_ptr<const ArchiveFolder> of(std::string path, ArchiveMembers members,
                                                 Unpacker& unpacker);

  ArchiveFolder(std::string path, std::shared_ptr<const Entries> entries, std::string prefix,
                bool checks_on_opening);

  /// Of the whole archive.
  const Entries& entries() const { return *entries_; }
  /// A view that checks a file's CRC when it is opened, for those that no tensor leads to. Large
  /// files of weights are left to their tensors. It also keeps `unsearched`, for `verify`.
  FolderPtr checking_files(std::vector<Unsearched> unsearched) const;
  const std::vector<Unsearched>& unsearched() const { return unsearched_; }

  std::vector<std::string> names_in(std::string_view relative) const override;
  PathType type(std::string_view relative) const override;
  FolderPtr child(std::string_view relative) const override;
  std::unique_ptr<Staging> stage(bool flush, const Runtime& runtime) const override;
  std::unique_ptr<OutputFolder> join_output(const std::string& token, const std::string& subfolder,
                                            bool flush) const override;

 private:
  SourcePtr open_file(std::string_view relative) const override;
  std::string key_of(std::string_view relative) const;

  std::shared_ptr<const Entries> entries_;
  std::string prefix_;
  bool checks_on_opening_;
  std::vector<Unsearched> unsearched_;
};

}  // namespace ckpt
