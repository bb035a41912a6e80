#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// A checkpoint of several files is opened one file at a time, and a save can come in between. So
// `open_together` notes all that its thread finds on disk, and looks at it again at the end: if
// nothing differs, there was a moment at which all of it was so. The functions that look at the
// disk report here, and these do nothing outside `open_together`.
namespace ckpt {

class FileVersion;

[[noreturn]] void fail_changed(const std::string& path);

/// Returns how many files were opened before this one.
std::size_t note_opened(const std::string& path, const FileVersion& version);
void note_present(const std::string& entry);
void note_missing(const std::string& path, bool follows_links);
void note_listed(const std::string& folder, const std::vector<std::string>& names);
/// A pipe was read, which cannot be done twice.
void note_consumed();

/// What was found in a remote store, which looks again by itself.
class WatchedView {
 public:
  virtual ~WatchedView() = default;
  virtual std::size_t opened_files() const = 0;
  /// An opened file that is no longer as it was found; empty if there is none.
  virtual std::string first_change() const = 0;
};

using WatchedViewPtr = std::shared_ptr<WatchedView>;

/// The view that this attempt has under that key, or else a new one. An empty key is never shared.
WatchedViewPtr watched_view(const std::string& key, const std::function<WatchedViewPtr()>& make);

/// Empty if it has no path. The system is asked once for all the files of a checkpoint.
std::string working_folder();

}  // namespace ckpt
