#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/folder.h"

// The names in a DeepSpeed folder.
namespace ckpt::deepspeed {

constexpr std::string_view kLatest = "latest";
constexpr std::string_view kScript = "zero_to_fp32.py";

/// Whether a folder with these names is a tag's.
bool has_save_files(const std::vector<std::string>& names);

/// The subfolder that `latest` names. Unset if it is not the name of one.
std::optional<std::string> latest_tag(const Folder& top);

/// The files of one save.
class SaveFiles {
 public:
  /// Throws if the names show a layout that is not supported, or a mixture of two saves.
  explicit SaveFiles(const Folder& folder);

  /// As at stage 3. Otherwise all ranks have one.
  bool has_model_file_per_rank() const { return model_files_ > 0; }
  bool has_optimizer_files() const { return optimizer_files_ > 0; }
  std::string model_file(std::size_t rank) const;
  std::string optimizer_file(std::size_t rank) const;
  /// One file of a rank that is not below `count`; empty if there is none.
  std::string file_beyond(std::size_t count) const;

 private:
  // The highest rank that has one, plus 1.
  std::size_t model_files_ = 0;
  std::size_t optimizer_files_ = 0;
  bool bf16_ = false;
};

[[noreturn]] void fail_layout(std::string_view kind, std::string_view evidence);

}  // namespace ckpt::deepspeed
