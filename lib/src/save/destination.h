#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/format.h"
#include "storage/staging.h"

namespace ckpt {

/// Where a save goes, and what it may replace there: a checkpoint's own files, and only with
/// `force`. Whatever can be refused before planning is refused by the constructor.
class Destination {
 public:
  /// `manifest` is a file that is written with it; may be empty. With a runtime for `clearing_up`,
  /// what killed saves left there is first completed or removed.
  Destination(const std::string& path, const Format& format, const SaveOptions& options,
              const std::string& manifest, const Runtime* clearing_up);

  /// The name of the file or prefix, for a format that writes one.
  const std::string& name() const { return name_; }
  /// Null for a format that writes a folder.
  const Folder* neighbours() const { return neighbours_.get(); }
  /// What to call a planned file.
  std::string shown(const PlannedFile& file) const;

  /// Throws if the plan would take the place of something that it may not. Otherwise settles how it
  /// is committed, which the functions below depend on, and reports what that means for the folder.
  void admit(const OutputPlan& plan, bool is_among_others, SaveReport& report);

  /// The folder whose entries the commit changes.
  const std::string& home() const { return home_; }
  /// The entry there that the output becomes; empty if its files become entries themselves.
  std::string subfolder() const { return swaps_folder_ ? name_ : ""; }

  /// `staging` is one of the home folder.
  std::unique_ptr<OutputFolder> add_output(Staging& staging, const OutputPlan& plan);
  /// For a rank that does not lead.
  std::unique_ptr<OutputFolder> join_output(const std::string& token) const;
  /// Where the checkpoint can be read before it has its name.
  Location staged_location(const OutputFolder& output) const;
  /// Writing can take minutes, so this looks again at what is about to be replaced.
  Change change(const OutputPlan& plan) const;
  /// Whether other commits must be kept away while the change is worked out and made. Files of a
  /// save that came in between would otherwise stay among ours.
  bool needs_reserving(const Change& change, bool has_renames) const {
    return !change.is_one_rename() && ((is_folder_ && !swaps_folder_) || !has_renames);
  }

 private:
  struct Survey {
    bool exists = false;
    std::vector<std::string> own = {};  // Sorted.
    std::vector<std::string> foreign = {};
    std::vector<Warning> warnings = {};
  };

  void refuse_file(const std::string& name) const;
  FolderPtr old_folder() const;
  Survey survey() const;
  Survey survey_once() const;
  bool goes_file_by_file() const { return format_.folder.leftovers != nullptr; }
  Survey survey_files(const OutputPlan& plan) const;
  bool can_swap_folder(const OutputPlan& plan, const Survey& found) const;
  Change change_inside(const OutputPlan& plan, const Survey& found) const;

  const Format& format_;
  const SaveOptions& options_;
  bool is_folder_;
  std::vector<Warning> warnings_;  // Until `admit`.
  std::string path_;               // With links followed.
  std::string name_;
  std::string base_;            // The folder that the paths of the plan start from.
  std::string manifest_entry_;  // The entry there that is or holds the manifest; may be empty.
  FolderPtr neighbours_;
  Survey at_first_;  // Until `admit`.
  bool is_among_others_ = false;
  bool swaps_folder_ = false;
  std::string home_;
  Change replaced_;  // From `admit` until `add_output`.
};

}  // namespace ckpt
