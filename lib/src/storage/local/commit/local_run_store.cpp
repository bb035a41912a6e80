#include "storage/local/commit/local_run_store.h"

#include <algorithm>
#include <chrono>

#include "base/entropy.h"
#include "base/error.h"
#include "base/text.h"
#include "storage/local/commit/state_files.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/local/input_file.h"
#include "storage/local/local_folder.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kDraftPrefix = "draft";
constexpr std::string_view kRemovedPrefix = "removed-";

// 0 if it is not there.
std::uint64_t inode_of(const std::string& path) {
  const std::optional<FileStatus> status = status_of(path);
  return status ? status->st_ino : 0;
}

// Unset if it is not there.
std::optional<std::chrono::nanoseconds> time_written(const std::string& path) {
  const std::optional<FileStatus> status = status_of(path);
  if (!status) return std::nullopt;
  return std::chrono::seconds(status->st_mtim.tv_sec) +
         std::chrono::nanoseconds(status->st_mtim.tv_nsec);
}

bool was_written_since(const std::string& path, std::chrono::nanoseconds then) {
  if (time_written(path) >= then) return true;
  if (!is_real_folder(path)) return false;
  const std::vector<std::string> names = list_folder(path);
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return was_written_since(join_path(path, name), then);
  });
}

template <class Test>
bool every_file(const std::string& path, const Test& test) {
  if (!is_real_folder(path)) return !entry_exists(path) || test(path);
  const std::vector<std::string> names = list_folder(path);
  return std::all_of(names.begin(), names.end(), [&](const std::string& name) {
    return every_file(join_path(path, name), test);
  });
}

void remove_in_place(std::vector<std::string> paths, const std::string& largest_file, bool& begun) {
  // Markers and indexes are files at the top, and without them no program takes the rest for whole.
  std::stable_partition(paths.begin(), paths.end(),
                        [](const std::string& path) { return !is_real_folder(path); });
  std::stable_partition(paths.begin(), paths.end(), [&](const std::string& path) {
    return path != largest_file && !largest_file.starts_with(path + '/');
  });
  for (const std::string& path : paths) {
    if (is_real_folder(path)) {
      std::vector<std::string> inside = list_folder(path);
      for (std::string& name : inside) name = join_path(path, name);
      remove_in_place(std::move(inside), largest_file, begun);
    }
    remove_if_there(path);
    begun = true;
  }
}

class LocalRunStore final : public RunStore {
 public:
  LocalRunStore(std::string path, Runtime runtime, bool flush)
      : RunStore(std::move(path)),
        hidden_(join_path(folder(), kHiddenFolder)),
        runtime_(std::move(runtime)),
        flush_(flush) {}

  bool is_remote() const override { return false; }
  bool exists() override { return path_type(folder()) != PathType::missing; }

  bool lock(Access access) override {
    writing_ = access == Access::write;
    if (writing_) {
      for (const std::string& made : make_folder_and_parents(hidden_)) {
        if (flush_) flush_folder(parent_of(made));
      }
    }
    if (path_type(hidden_) != PathType::folder) return false;
    lock_ = open_lock_file(path_of("lock"), writing_);
    const auto mode = writing_ ? FileLock::Mode::exclusive : FileLock::Mode::shared;
    if (lock_.is_open() && lock_.take(mode, runtime_) == Locked::unavailable) {
      lock_problem_ = fmt::format(
          "{}; saves with different ids are kept apart, but do not replace a checkpoint while "
          "another process saves or prunes",
          lock_.problem());
    }
    return true;
  }

  void unlock() override { lock_ = {}; }
  std::string lock_problem() const override { return lock_problem_; }

  FolderPtr look() override { return folder_at(folder()); }

  std::vector<std::string> names() override {
    std::vector<std::string> found = list_folder(hidden_);
    for (const std::string& name : found) {
      if (writing_ && (name.starts_with(kDraftPrefix) || name.starts_with(kRemovedPrefix)))
        remove_tree(path_of(name));
    }
    return found;
  }

  bool has(const std::string& name) const override { return entry_exists(path_of(name)); }

  std::optional<std::string> read(const std::string& name) const override {
    const std::string path = path_of(name);
    if (path_type(path) == PathType::missing) return std::nullopt;
    try {
      return read_bytes(*open_file(path));
    } catch (const Error&) {
      if (path_type(path) != PathType::missing) throw;
      return std::nullopt;
    }
  }

  bool write(const std::string& name, std::string_view text, bool replace) override {
    const std::string draft = path_of(fmt::format("{}-{:016x}", kDraftPrefix, random_number()));
    return write_through_draft(path_of(name), draft, text, replace, flush_);
  }

  bool rename(const std::string& from, const std::string& to) override {
    return rename_if_there(path_of(from), path_of(to));
  }

  bool try_rename(const std::string& from, const std::string& to) override {
    return ckpt::try_rename(path_of(from), path_of(to));
  }

  void try_remove(const std::string& name) override { ckpt::try_remove(path_of(name)); }

  std::optional<Witness> witness(const std::string& relative) const override {
    const std::string path = LocalFolder(folder()).real_path_of(relative);
    if (path_type(path) != PathType::file) return std::nullopt;
    try {
      return Witness{open_file(path), inode_of(path)};
    } catch (const Error&) {
      if (path_type(path) != PathType::missing) throw;
      return std::nullopt;
    }
  }

  Witness staged_witness(const OutputFolder& output, const std::string& path) const override {
    const Location file = locate(*output.read_back(), path);
    return {file.open(), inode_of(file.path)};
  }

  bool is_gone(const RunFiles& files) const override {
    return std::ranges::none_of(paths_in(files), entry_exists);
  }

  bool is_untouched(const RunFiles& files, const std::string& manifest) const override {
    if (inode_of(join_path(folder(), files.largest_file)) != files.inode) return false;
    const auto committed = manifest.empty() ? std::nullopt : time_written(path_of(manifest));
    return !committed || std::ranges::none_of(paths_in(files), [&](const std::string& path) {
      return was_written_since(path, *committed);
    });
  }

  bool has_no_files(const RunFiles& files) const override {
    return std::ranges::all_of(paths_in(files), [](const std::string& path) {
      return every_file(path, [](const std::string&) { return false; });
    });
  }

  bool is_older_than(const RunFiles& files, const std::string& mark) const override {
    const auto committed = time_written(path_of(mark));
    const auto is_older = [&](const std::string& path) { return time_written(path) <= committed; };
    return std::ranges::all_of(paths_in(files),
                               [&](const std::string& path) { return every_file(path, is_older); });
  }

  // A folder goes in one step if it can be renamed.
  void remove(const RunFiles& files, std::uint64_t sequence, bool& begun) override {
    const std::string aside = path_of(fmt::format("{}{}", kRemovedPrefix, sequence));
    std::vector<std::string> paths = paths_in(files);
    if (paths.size() == 1 && !files.is_one_file() && ckpt::try_rename(paths[0], aside)) {
      begun = true;
      paths = {aside};
    }
    remove_in_place(std::move(paths), join_path(folder(), files.largest_file), begun);
  }

 private:
  std::vector<std::string> paths_in(const RunFiles& files) const {
    std::vector<std::string> paths = files.entries;
    for (std::string& entry : paths) entry = join_path(folder(), entry);
    return paths;
  }

  std::string hidden_;
  Runtime runtime_;
  bool flush_;
  bool writing_ = false;
  FileLock lock_;
  std::string lock_problem_;
};

}  // namespace

std::unique_ptr<RunStore> local_run_store(std::string folder, const Runtime& runtime, bool flush) {
  return std::make_unique<LocalRunStore>(std::move(folder), runtime, flush);
}

}  // namespace ckpt
