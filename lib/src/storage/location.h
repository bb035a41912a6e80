#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/error.h"
#include "storage/folder.h"

// From what the user wrote to a store. No other code knows the schemes.

namespace ckpt {

/// An entry of a folder, or standard input. Nothing need be there.
struct Location {
  FolderPtr folder;
  std::string name;  ///< Empty for the folder itself.
  std::string path;  ///< As the user would name it.

  bool is_standard_input() const;
  PathType type() const;
  SourcePtr open() const;
  FolderPtr as_folder() const;
};

/// `text` in its usual form: a `file://` URL as its path, and a remote one without its secrets. An
/// unknown scheme is a usage error.
std::string plain_path(const std::string& text);

/// Likewise, and the same from any working folder. An empty path and "-" stay as they are.
std::string absolute_path(const std::string& text);

/// A path that later calls find unchanged, where the store has one: on the Hub, that of the commit
/// which this job reads.
std::string pinned_path(const std::string& path);

// A folder is a view of one moment, so these look anew each time.

Location resolve(const std::string& text);
/// For text that may not be meant as a path at all.
bool exists_at(const std::string& text);
FolderPtr folder_at(const std::string& path);
Location locate(const Folder& folder, std::string_view relative);

/// The path of the entry that writing to `text` replaces, which differs where there are links.
/// Throws if that may not be written.
std::string target_path(const std::string& text, std::vector<Warning>* warnings = nullptr);

/// Writes to a pipe, a device, or a file that no commit can replace. Unset for any other target,
/// which is then untouched.
std::optional<std::vector<Warning>> write_in_place_if_needed(const std::string& path,
                                                             std::string_view text);

/// A kind of store besides the local file systems.
struct Scheme {
  std::string prefix;  ///< "name://"
  std::function<FolderPtr(const std::string& path)> folder_at;
};

/// Makes a scheme known while it lives. Tests put a store in memory this way.
class ExtraScheme {
 public:
  explicit ExtraScheme(Scheme scheme);
  ExtraScheme(const ExtraScheme&) = delete;
  ExtraScheme& operator=(const ExtraScheme&) = delete;
  ~ExtraScheme();

 private:
  Scheme scheme_;
  const Scheme* previous_;
};

}  // namespace ckpt
