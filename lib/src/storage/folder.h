#pragma once

#include <initializer_list>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/runtime.h"
#include "ckpt/tensor.h"

namespace ckpt {

enum class PathType { missing, file, folder, other };

/// Everything that a save keeps beside its target starts with this.
constexpr std::string_view kHiddenPrefix = ".ckpt-";

class Folder;
class OutputFolder;
class Staging;
using FolderPtr = std::shared_ptr<const Folder>;

/// A folder in some store, as its last committed save left it: a commit that was interrupted counts
/// as done, and the hidden files of saves are not there. It need not exist.
///
/// A `relative` path is an entry's name, or a path below an entry. What the store will not tell is
/// thrown as an I/O error, and never taken to mean that something is missing.
class Folder : public std::enable_shared_from_this<Folder> {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}
  virtual ~Folder() = default;

  /// As the user would name it.
  const std::string& path() const { return path_; }
  std::string path_of(std::string_view relative) const;

  /// Sorted.
  std::vector<std::string> names() const { return names_in({}); }
  /// Likewise, of a folder below this one.
  virtual std::vector<std::string> names_in(std::string_view relative) const = 0;
  virtual PathType type(std::string_view relative) const = 0;
  bool has_file(std::string_view relative) const { return type(relative) == PathType::file; }
  /// Throws a "damaged" error that names those which are missing or lie outside, each a `noun`.
  void require_files(const std::set<std::string>& files, std::string_view noun) const;
  /// The file's bytes as they are now. Reading them throws once they have changed.
  SourcePtr open(std::string_view relative) const;
  virtual FolderPtr child(std::string_view relative) const = 0;

  /// Begins a change to its entries. `runtime` can cancel a wait for another save.
  virtual std::unique_ptr<Staging> stage(bool flush, const Runtime& runtime) const = 0;
  /// Lets this rank write into an output that another has staged here.
  virtual std::unique_ptr<OutputFolder> join_output(const std::string& token,
                                                    const std::string& subfolder,
                                                    bool flush) const = 0;

  // A store overrides those below only if it has such things.

  /// The same for all paths that lead to this folder.
  virtual std::string canonical_path() const { return path_; }
  /// True if one listing shows that a subfolder has these files and no more. May always be false.
  virtual bool holds_just_files(std::string_view /*relative*/,
                                std::initializer_list<std::string_view> /*names*/) const {
    return false;
  }
  /// The `errno` that opening the entry would give, or 0.
  virtual int access_error(std::string_view /*name*/) const { return 0; }
  /// Throws a "damaged" error if an interrupted commit of entries that start so has lost files.
  virtual void require_whole(std::string_view /*prefix*/) const {}
  /// Completes the commit of a killed save, and removes what killed saves left.
  virtual void clear_up(const Runtime& /*runtime*/) const {}
  /// Whether a new folder can take that entry's place in one step.
  virtual bool can_swap(const std::string& /*name*/) const { return false; }
  /// False for an object store, where moving a file means copying it.
  virtual bool has_renames() const { return true; }
  /// Throws if no commit could replace that file.
  virtual void require_replaceable(const std::string& /*name*/) const {}

 private:
  virtual SourcePtr open_file(std::string_view relative) const = 0;

  std::string path_;
};

}  // namespace ckpt
