#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/staging.h"

namespace ckpt {

constexpr std::string_view kCheckpointPrefix = "checkpoint-";

/// What one save wrote in a run folder. Its paths start from there.
struct RunFiles {
  std::vector<std::string> entries;
  std::string largest_file;
  std::uint64_t inode = 0;  ///< Of that file.

  bool is_one_file() const { return entries.size() == 1 && entries[0] == largest_file; }
};

/// A file by which a checkpoint is known.
struct Witness {
  SourcePtr bytes;
  /// In a bucket, a hash of the mark of the save that wrote it, or 0 if it has none.
  std::uint64_t inode = 0;
};

/// What a run folder needs of its store beyond a `Folder`: a lock, small files of state in a hidden
/// folder, and a way to know and remove a checkpoint. A `name` is that of a file of state.
class RunStore {
 public:
  enum class Access { read, write };

  /// It must not start with "checkpoint": PyText's resume would trip on it.
  static constexpr std::string_view kHiddenFolder = ".ckpt-run";

  explicit RunStore(std::string folder) : folder_(std::move(folder)) {}
  RunStore(const RunStore&) = delete;
  RunStore& operator=(const RunStore&) = delete;
  virtual ~RunStore() = default;

  const std::string& folder() const { return folder_; }
  std::string path_of(std::string_view name) const;
  /// Whether each look at a file is a request.
  virtual bool is_remote() const = 0;
  virtual void require_writable() const {}
  virtual bool exists() = 0;

  /// Waits for the lock, where there is one for such access. False if there is no state to read.
  virtual bool lock(Access access) = 0;
  virtual void unlock() = 0;
  /// Says that the lock keeps nobody out, and what follows from that. Empty if it works.
  virtual std::string lock_problem() const = 0;

  /// The run folder as it is now. `names` and `has` may answer for that moment from then on.
  virtual FolderPtr look() = 0;
  /// Whether a writer that no lock keeps out has changed the state since then.
  virtual bool has_changed() const { return false; }

  /// Sorted. A writer also clears away what killed writers left there.
  virtual std::vector<std::string> names() = 0;
  virtual bool has(const std::string& name) const = 0;
  /// Unset if it is not there, or went just now.
  virtual std::optional<std::string> read(const std::string& name) const = 0;
  /// In one step. False if another writer got in between.
  virtual bool write(const std::string& name, std::string_view text, bool replace) = 0;
  /// False if another writer got in between. A kill may leave both names.
  virtual bool rename(const std::string& from, const std::string& to) = 0;
  /// Likewise, and false on any failure that removing a checkpoint can cure.
  virtual bool try_rename(const std::string& from, const std::string& to) = 0;
  /// Ignores every failure.
  virtual void try_remove(const std::string& name) = 0;

  /// Unset if no file is there.
  virtual std::optional<Witness> witness(const std::string& relative) const = 0;
  /// Of a file that awaits its commit. It has no bytes if the store cannot read it until then.
  virtual Witness staged_witness(const OutputFolder& output, const std::string& path) const = 0;
  /// Whether all that the entry holds is the hidden work of a save that has not committed.
  virtual bool is_uncommitted(const std::string& /*entry*/) const { return false; }
  virtual bool is_gone(const RunFiles& files) const = 0;

  /// Comes before the four below, which then concern the files as they are now.
  virtual void watch(const RunFiles& /*files*/) {}
  /// Whether they are the very files of their save. `manifest` was written after them, and is empty
  /// if it is lost.
  virtual bool is_untouched(const RunFiles& files, const std::string& manifest) const = 0;
  /// Whether empty folders are all that is left.
  virtual bool has_no_files(const RunFiles& files) const = 0;
  /// Whether none was written after the manifest that became `mark`.
  virtual bool is_older_than(const RunFiles& files, const std::string& mark) const = 0;
  /// Markers and indexes go first, and the largest file last. `begun` tells after a failure whether
  /// anything went.
  virtual void remove(const RunFiles& files, std::uint64_t sequence, bool& begun) = 0;

 private:
  std::string folder_;
};

/// `folder` is a plain path. This makes no request.
std::unique_ptr<RunStore> run_store_at(const std::string& folder, const Runtime& runtime = {},
                                       bool flush = true);

[[noreturn]] void fail_not_a_run(std::string path);

}  // namespace ckpt
