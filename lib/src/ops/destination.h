#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/format.h"
#include "io/transaction.h"

namespace ckpt {

/// Where a save goes, and what it may replace there: a checkpoint's own files, and only with
/// `force`. Whatever can be refused before planning is refused by the constructor.
class Destination {
 public:
  Destination(const std::string& path, const Format& format, const SaveOptions& options,
              bool sharded);

  /// The name of the file or prefix, for a format that writes one.
  const std::string& name() const { return name_; }
  const FolderView* neighbours() const { return neighbours_ ? &*neighbours_ : nullptr; }
  /// What to call a planned file.
  std::string shown(const PlannedFile& file) const;

  /// Where it is while the output is at `staged`.
  std::string staged_path(const std::string& staged, const PlannedFile& file) const;

  /// Throws if the plan would take the place of something that it may not.
  void admit(const OutputPlan& plan) const;

  /// `accept` gets the path of the finished output before it takes its name, and may turn it down.
  void write(const OutputPlan& plan, const Runtime& runtime,
             const std::function<bool(const std::string& staged)>& accept) const;

 private:
  struct Survey {
    std::vector<std::string> own;  // Sorted.
    std::vector<std::string> foreign;
  };

  void refuse_file(const std::string& name) const;
  Survey survey() const;
  bool can_swap_folder(const OutputPlan& plan) const;
  Change change_inside(const OutputPlan& plan) const;

  const Format& format_;
  const SaveOptions& options_;
  bool sharded_;
  bool is_folder_;
  std::string path_;  // With links followed.
  std::string name_;
  std::optional<FolderView> neighbours_;
};

}  // namespace ckpt
