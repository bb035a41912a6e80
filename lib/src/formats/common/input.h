#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ckpt/io.h"
#include "codecs/zip_reader.h"
#include "model/contents.h"
#include "storage/location.h"

namespace ckpt {

/// A path that is being recognised and read. What one probe parses is kept for the others.
class Input {
 public:
  Input(Location location, const OpenOptions& options);
  /// A file with these bytes in place of those that are stored there.
  Input(Location location, const OpenOptions& options, SourcePtr content);

  const std::string& path() const { return location_.path; }
  const Location& location() const { return location_; }
  /// The last part of the path.
  const std::string& name() const { return location_.name; }
  const OpenOptions& options() const { return options_; }

  bool exists() const { return file_ || folder_; }
  bool is_file() const { return file_ != nullptr; }
  bool is_folder() const { return folder_ != nullptr; }

  /// These throw if the input is of the other kind.
  const SourcePtr& file() const;
  const Folder& folder() const;
  /// The sorted names in a folder.
  const std::vector<std::string>& entries();
  /// The folder around it.
  const Folder& neighbours() const { return *location_.folder; }

  /// The first bytes of a file; empty for anything else.
  std::string_view head() const { return head_; }
  bool has_suffix(std::string_view suffix) const { return name().ends_with(suffix); }

  /// Null unless the file starts like a zip. Throws if it does and is damaged.
  const ZipArchive* zip();
  /// Likewise for a pickle, with Python's and NumPy's own values lifted.
  const Contents* pickle();
  /// Throws if the file is no pickle.
  Contents take_pickle();

 private:
  void take_file(SourcePtr file);
  [[noreturn]] void fail_wrong_type(std::string_view wanted) const;

  Location location_;
  const OpenOptions& options_;
  SourcePtr file_;
  FolderPtr folder_;
  std::optional<std::vector<std::string>> entries_;
  std::string head_;
  std::optional<ZipArchive> zip_;
  std::optional<Contents> pickle_;
  bool tried_pickle_ = false;
};

}  // namespace ckpt
