#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ckpt/error.h"
#include "storage/folder.h"
#include "storage/sharing.h"

// Writing to a store: files are staged out of sight, and then committed together.

namespace ckpt {

struct StagedFile {
  std::string path;
  std::uint64_t size = 0;
};

/// A change to the entries of one folder.
struct Change {
  std::vector<std::string> installs;   ///< Staged entries; the last one is put in place last.
  std::vector<std::string> removals;   ///< Entries of the folder that go.
  bool replace = false;                ///< Whether an install may take the place of something.
  std::vector<StagedFile> files = {};  ///< Nothing is committed unless these are all there.

  bool is_one_rename() const { return installs.size() == 1 && removals.empty(); }
};

struct NewFile {
  std::string path;
  std::uint64_t size = 0;
  UnchangedRanges unchanged = {};
};

/// One new file, whose size was given beforehand.
class FileWriter {
 public:
  /// Of the blocks' addresses and offsets. Each buffer goes on to the next multiple of it.
  static constexpr std::size_t kAlignment = 4096;

  virtual ~FileWriter() = default;

  /// Has the store take what it can of a block from the input's files, and returns the pieces that
  /// are left to write. They are aligned as blocks are. From any thread.
  virtual std::vector<ByteRange> share(ByteRange block) { return {block}; }
  /// From any thread. It may overwrite the rest of the block's buffer.
  virtual void write_at(std::uint64_t offset, std::span<std::byte> block) = 0;
  /// Once every block is written.
  virtual void finish() = 0;
};

/// How a store wants a set of files to be written.
struct WriteStyle {
  std::size_t block_size = 0;   ///< Of each block but a file's last. 0: any.
  bool in_order = false;        ///< Each file's blocks come one after the other.
  unsigned fewest_workers = 1;  ///< More than there are cores, if writing is mostly waiting.
  std::size_t small_files_per_task = 32;
  unsigned most_workers = 0;  ///< Each holds a block, which may be large. 0: any number.
};

/// What a store without renames must know before the first byte, to choose where it goes.
struct OutputOutline {
  std::size_t files = 1;
  std::uint64_t largest_file_size = 0;
  std::string last_file = {};
  bool is_read_back = false;
  bool is_among_others = false;  ///< Other outputs are committed with it.
  bool is_folder = false;        ///< The folder is the checkpoint, and not just where it lies.
};

/// Where the files of one output wait for their commit.
class OutputFolder {
 public:
  virtual ~OutputFolder() = default;

  /// Once, before anything else, on the rank that stages.
  virtual void expect(const OutputOutline& /*outline*/) {}
  /// Files are created between `begin` and `finish`, which can be called again for more.
  virtual WriteStyle begin(std::size_t files, std::uint64_t bytes) = 0;
  /// From any thread.
  virtual std::unique_ptr<FileWriter> create(const NewFile& file) = 0;
  /// They are durable when this returns, if flushing was asked for.
  virtual void finish() = 0;

  /// What `Folder::join_output` needs.
  virtual std::string token() const = 0;
  /// Without renames, only for an output that was expected to be read back.
  virtual FolderPtr read_back() const = 0;
  /// The mark that all its files carry, in a store that has such marks.
  virtual std::string writer() const { return {}; }
  /// Gives all its files the permissions of those that they replace.
  virtual void keep_permissions(const std::vector<StagedFile>& /*files*/) {}
};

/// New entries for one folder. Whenever the process dies, a `Folder` shows the old entries or the
/// new ones. If this is dropped before its commit, nothing has changed.
class Staging {
 public:
  virtual ~Staging() = default;

  /// The output's files become entries of the folder or, if `subfolder` is not empty, of a new
  /// folder of that name. `replaced` says which old entries there they stand for.
  virtual std::unique_ptr<OutputFolder> add_output(const std::string& subfolder,
                                                   const Change& replaced) = 0;
  /// Keeps other commits of several steps away, for a change that depends on what is there now.
  virtual void reserve() = 0;
  /// Warns if the store had no atomic way.
  virtual std::vector<Warning> commit(const Change& change) = 0;
};

[[noreturn]] void fail_target_exists(const std::string& path);

}  // namespace ckpt
