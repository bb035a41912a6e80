#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/output_plan.h"
#include "storage/folder.h"

namespace ckpt {

/// The files that go along with a model's weights. A vocabulary or a custom model's code can have
/// any name, so all is taken that is not known to be weights, a trainer's state or hidden.
class CompanionFiles {
 public:
  explicit CompanionFiles(FolderPtr folder) : folder_(std::move(folder)) {}

  /// Takes those of a model's folder, which is `below` the top one, or that itself if empty.
  /// `settled` are the entries there that the caller deals with.
  void take_from(const std::string& below, const std::set<std::string>& settled);
  /// Notes an entry that the caller leaves behind.
  void leave(std::string path) { left_.push_back(std::move(path)); }

  OutputPlan& files() { return files_; }
  const std::vector<std::string>& left_behind() const { return left_; }

 private:
  void visit(const std::string& path);
  void take_module(const std::string& path);
  bool is_link_to_folder(const std::string& path) const;
  bool holds_weights(const std::string& path) const;

  FolderPtr folder_;
  OutputPlan files_;
  std::vector<std::string> left_;
};

/// Those in which some quantizers keep their settings, beside the config.
std::vector<std::string> quantizer_files();

}  // namespace ckpt
