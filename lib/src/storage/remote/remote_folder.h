#pragma once

#include <memory>
#include <string>

#include "storage/folder.h"
#include "storage/remote/address.h"

namespace ckpt {

class CommittedView;

/// The objects whose keys start with one prefix.
class RemoteFolder final : public Folder {
 public:
  /// `named` is the entry that the user asked for, if any. Where a store refuses what is missing
  /// too, a refusal of that entry is an error, and any other counts as missing.
  RemoteFolder(std::shared_ptr<CommittedView> view, std::string key, std::string path,
               std::string named = {});

  const Address& address() const { return address_; }
  /// As `awaits_commit`. An empty name is the folder itself.
  bool awaits_commit_of(std::string_view name) const;

  std::vector<std::string> names_in(std::string_view relative) const override;
  PathType type(std::string_view relative) const override;
  FolderPtr child(std::string_view relative) const override;
  std::unique_ptr<Staging> stage(bool flush, const Runtime& runtime) const override;
  std::unique_ptr<OutputFolder> join_output(const std::string& token, const std::string& subfolder,
                                            bool flush) const override;
  bool holds_just_files(std::string_view relative,
                        std::initializer_list<std::string_view> names) const override;
  int access_error(std::string_view name) const override;
  void require_whole(std::string_view prefix) const override;
  void clear_up(const Runtime& runtime) const override;
  bool can_swap(const std::string& name) const override { return !name.empty(); }
  bool has_renames() const override { return false; }
  void require_replaceable(const std::string& name) const override;

 private:
  SourcePtr open_file(std::string_view relative) const override;
  std::string key_of(std::string_view relative) const;
  std::shared_ptr<const Bucket> writable_store() const;

  std::shared_ptr<CommittedView> view_;
  Address address_;
  std::string named_;
};

/// Makes no request until it is asked something.
FolderPtr remote_folder(Address address, std::string path, std::string named = {});

}  // namespace ckpt
