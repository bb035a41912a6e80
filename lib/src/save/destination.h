#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/write_engine.h"
#include "formats/format.h"
#include "save/inheritance.h"
#include "storage/local/commit/transaction.h"

namespace ckpt {

/// Where a save goes, and what it may replace there: a checkpoint's own files, and only with
/// `force`. Whatever can be refused before planning is refused by the constructor.
class Destination {
 public:
  /// `manifest` is a file that is written with it; may be empty. With a runtime for `clearing_up`,
  /// what killed saves left there is first completed or removed.
  Destination(const std::string& path, const Format& format, const SaveOptions& options,
              bool sharded, const std::string& manifest, const Runtime* clearing_up);

  /// The name of the file or prefix, for a format that writes one.
  const std::string& name() const { return name_; }
  const FolderView* neighbours() const { return neighbours_ ? &*neighbours_ : nullptr; }
  /// What to call a planned file.
  std::string shown(const PlannedFile& file) const;

  /// Throws if the plan would take the place of something that it may not. Otherwise settles how it
  /// is committed, which the functions below depend on, and reports what that means for the folder.
  void admit(const OutputPlan& plan, SaveReport& report);
  /// The folder whose entries the commit changes.
  const std::string& home() const { return home_; }

  /// Whether the change depends on all that the folder holds.
  bool replaces_entries() const { return is_folder_ && !swaps_folder_; }

  // `transaction` is one in that folder, and `staging` its `staged()`.
  void create_folder(Transaction& transaction) const;
  WriteTarget write_target(const std::string& staging) const;
  /// Where the output can be read before it has its name.
  std::string staged_path(const std::string& staging) const;
  void keep_permissions(const OutputPlan& plan, const std::string& staging) const;
  /// Writing can take minutes, so this looks again at what is about to be replaced.
  Change change(const OutputPlan& plan) const;

 private:
  struct Survey {
    std::vector<std::string> own;  // Sorted.
    std::vector<std::string> foreign;
  };

  void refuse_file(const std::string& name) const;
  std::optional<FolderView> old_folder() const;
  Survey survey() const;
  Survey survey_once() const;
  bool can_swap_folder(const OutputPlan& plan, const Survey& found) const;
  Change change_inside(const OutputPlan& plan, const Survey& found) const;

  const Format& format_;
  const SaveOptions& options_;
  bool sharded_;
  bool is_folder_;
  std::string path_;  // With links followed.
  std::string name_;
  std::string base_;            // The folder that the paths of the plan start from.
  std::string manifest_entry_;  // The entry there that is or holds the manifest; may be empty.
  std::optional<FolderView> neighbours_;
  Survey at_first_;  // Until `admit`.
  bool swaps_folder_ = false;
  std::string home_;
  Inheritance inheritance_;
};

}  // namespace ckpt
