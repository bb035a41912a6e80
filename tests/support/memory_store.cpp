#include "support/memory_store.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>

#include "base/bytes.h"
#include "base/error.h"
#include "sources/basic.h"
#include "storage/path.h"
#include "storage/staging.h"

namespace ckpt::test {
namespace {

/// By their whole paths.
struct Files {
  std::mutex mutex;
  std::map<std::string, SourcePtr> by_path;

  std::vector<std::string> below(const std::string& folder) const {
    const std::string prefix = join_path(folder, "");
    std::vector<std::string> paths;
    for (auto file = by_path.lower_bound(prefix);
         file != by_path.end() && file->first.starts_with(prefix); ++file)
      paths.push_back(file->first.substr(prefix.size()));
    return paths;
  }
};

using FilesPtr = std::shared_ptr<Files>;

FolderPtr memory_folder(FilesPtr files, std::string path);

class MemoryWriter final : public FileWriter {
 public:
  MemoryWriter(FilesPtr files, std::string path, std::uint64_t size)
      : files_(std::move(files)), path_(std::move(path)), bytes_(size, '\0') {}

  void write_at(std::uint64_t offset, std::span<std::byte> block) override {
    if (offset % MemoryStore::kBlockSize != 0 ||
        block.size() != std::min(MemoryStore::kBlockSize, bytes_.size() - offset))
      fail(ErrorKind::io, "a block is not of the size that the store asked for");
    std::ranges::copy(block, writable_bytes(bytes_).subspan(offset).begin());
  }

  void finish() override {
    const std::lock_guard lock(files_->mutex);
    files_->by_path[path_] = memory_source(std::move(bytes_));
  }

 private:
  FilesPtr files_;
  std::string path_;
  std::string bytes_;
};

class MemoryOutput final : public OutputFolder {
 public:
  MemoryOutput(FilesPtr staged, std::string folder)
      : staged_(std::move(staged)), folder_(std::move(folder)) {}

  WriteStyle begin(std::size_t /*files*/, std::uint64_t /*bytes*/) override {
    return {.block_size = MemoryStore::kBlockSize};
  }
  std::unique_ptr<FileWriter> create(const NewFile& file) override {
    return std::make_unique<MemoryWriter>(staged_, join_path(folder_, file.path), file.size);
  }
  void finish() override {}
  std::string token() const override { return folder_; }
  FolderPtr read_back() const override { return memory_folder(staged_, folder_); }

 private:
  FilesPtr staged_;
  std::string folder_;
};

class MemoryStaging final : public Staging {
 public:
  MemoryStaging(FilesPtr files, std::string folder)
      : files_(std::move(files)), folder_(std::move(folder)) {}

  std::unique_ptr<OutputFolder> add_output(const std::string& subfolder,
                                           const Change& /*replaced*/) override {
    return std::make_unique<MemoryOutput>(staged_,
                                          without_trailing_slashes(join_path(folder_, subfolder)));
  }

  void reserve() override {}

  std::vector<Warning> commit(const Change& change) override {
    const std::lock_guard lock(files_->mutex);
    for (const auto* names : {&change.installs, &change.removals}) {
      for (const std::string& name : *names) {
        const std::string entry = join_path(folder_, name);
        files_->by_path.erase(entry);
        for (const std::string& path : files_->below(entry))
          files_->by_path.erase(join_path(entry, path));
      }
    }
    files_->by_path.merge(staged_->by_path);
    return {};
  }

 private:
  FilesPtr files_;
  std::string folder_;
  FilesPtr staged_ = std::make_shared<Files>();
};

class MemoryFolder final : public Folder {
 public:
  MemoryFolder(FilesPtr files, std::string path)
      : Folder(std::move(path)), files_(std::move(files)) {}

  std::vector<std::string> names_in(std::string_view relative) const override {
    const std::lock_guard lock(files_->mutex);
    std::set<std::string> names;
    for (const std::string& path : files_->below(path_of(relative)))
      names.insert(path.substr(0, path.find('/')));
    return {names.begin(), names.end()};
  }

  PathType type(std::string_view relative) const override {
    const std::lock_guard lock(files_->mutex);
    if (files_->by_path.contains(path_of(relative))) return PathType::file;
    return files_->below(path_of(relative)).empty() ? PathType::missing : PathType::folder;
  }

  FolderPtr child(std::string_view relative) const override {
    return memory_folder(files_, path_of(relative));
  }

  std::unique_ptr<Staging> stage(bool /*flush*/, const Runtime& /*runtime*/) const override {
    return std::make_unique<MemoryStaging>(files_, path());
  }

  std::unique_ptr<OutputFolder> join_output(const std::string& /*token*/,
                                            const std::string& /*subfolder*/,
                                            bool /*flush*/) const override {
    fail_usage("no other process can see this one's memory");
  }

 private:
  SourcePtr open_file(std::string_view relative) const override {
    const std::lock_guard lock(files_->mutex);
    const auto file = files_->by_path.find(path_of(relative));
    if (file == files_->by_path.end()) fail_system("open", path_of(relative), ENOENT);
    return file->second;
  }

  FilesPtr files_;
};

FolderPtr memory_folder(FilesPtr files, std::string path) {
  return std::make_shared<MemoryFolder>(std::move(files), std::move(path));
}

}  // namespace

MemoryStore::MemoryStore()
    : scheme_({"memory://", [files = std::make_shared<Files>()](const std::string& path) {
                 return memory_folder(files, path);
               }}) {}

}  // namespace ckpt::test
