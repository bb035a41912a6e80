#pragma once

#include <memory>
#include <string>
#include <vector>

#include "storage/folder.h"

namespace ckpt {

/// A folder of a mounted file system. It looks through the journal in it, and through one in its
/// parent that has yet to fill it.
class LocalFolder final : public Folder {
 public:
  /// `real_path` is where the folder is now, if a journal in its parent has yet to move it.
  explicit LocalFolder(std::string path, const std::string& real_path = {});

  /// Where an entry, or a path below one, really is.
  std::string real_path_of(std::string_view relative) const;
  /// Whether a journal has that entry, or any if `name` is empty.
  bool awaits_commit_of(std::string_view name) const;

  std::vector<std::string> names_in(std::string_view relative) const override;
  PathType type(std::string_view relative) const override;
  FolderPtr child(std::string_view relative) const override;
  std::unique_ptr<Staging> stage(bool flush, const Runtime& runtime) const override;
  std::unique_ptr<OutputFolder> join_output(const std::string& token, const std::string& subfolder,
                                            bool flush) const override;
  std::string canonical_path() const override;
  bool holds_just_files(std::string_view relative,
                        std::initializer_list<std::string_view> names) const override;
  int access_error(std::string_view name) const override;
  void require_whole(std::string_view prefix) const override;
  void clear_up(const Runtime& runtime) const override;
  bool can_swap(const std::string& name) const override;
  void require_replaceable(const std::string& name) const override;

 private:
  struct Pending;

  SourcePtr open_file(std::string_view relative) const override;

  std::string real_path_;
  std::vector<std::shared_ptr<const Pending>> pending_;
};

}  // namespace ckpt
