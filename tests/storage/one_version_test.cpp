#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "ckpt/files.h"
#include "ckpt/inspect.h"
#include "ckpt/ranks.h"
#include "storage/local/input_file.h"
#include "storage/local/read_watch.h"
#include "support/faulty_file_system.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

// Of the same names and sizes, so that only the data tells a mixture. The JSON seeds the data.
Checkpoint edition(int number) {
  return checkpoint_of(R"({"a": "float32:8", "b": "float32:8", "c": "float32:8"})" +
                       std::string(static_cast<std::size_t>(number), ' '));
}

bool is_one_edition(const Checkpoint& found) {
  return differences(edition(0), found).empty() || differences(edition(1), found).empty();
}

/// Calls `before_open` ahead of each file that is opened for reading.
class WatchedFileSystem : public FileSystem {
 public:
  explicit WatchedFileSystem(std::function<void()> before_open)
      : before_open_(std::move(before_open)), override_(*this) {}

  int open(const std::string& path, int flags) override {
    if (flags == O_RDONLY) before_open_();
    return FileSystem::open(path, flags);
  }

 private:
  std::function<void()> before_open_;
  FileSystemOverride override_;
};

// Runs `work` in another process, which is killed ahead of that rename. True if it was.
bool killed_at_rename(int rename, Renames renames, const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    const FaultyFileSystem faults(
        [&](std::string_view operation) {
          if (operation.ends_with("rename") && rename-- == 0) _exit(1);
          return 0;
        },
        renames);
    std::jthread([&] { _exit(error_from(work) == "no error" ? 0 : 2); }).join();
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE((WIFEXITED(status) && WEXITSTATUS(status) < 2));
  return WEXITSTATUS(status) == 1;
}

// Lets a save get as far as each of its renames, ahead of each file that a reader opens.
void check_every_overlap(const std::function<void(const std::string& folder, int edition)>& write,
                         const std::function<Checkpoint(const std::string& folder)>& read,
                         Renames renames = Renames::all) {
  int nth = 0;
  for (bool overlapped = true; overlapped; ++nth) {
    bool killed = true;
    for (int rename = 0; killed; ++rename) {
      INFO("open " << nth << ", rename " << rename);
      const Scratch scratch;
      write(scratch.path(), 0);
      int opens = 0;
      overlapped = killed = false;
      const WatchedFileSystem watched([&] {
        if (opens++ != nth) return;
        overlapped = true;
        killed = killed_at_rename(rename, renames, [&] { write(scratch.path(), 1); });
      });
      const Checkpoint found = read(scratch.path());
      opens = nth + 1;
      REQUIRE(is_one_edition(found));
    }
  }
  CHECK(nth > 2);
}

SaveOptions forced(std::string_view format, std::uint64_t shard_size = 0) {
  SaveOptions options = to_format(format);
  options.force = true;
  options.max_shard_size = shard_size;
  if (format == "paddle-static") options.optimizer = {"b"};
  return options;
}

// So that any write moves its time, however coarse the file system's clock is.
void backdate(const std::string& path) {
  const timespec times[2] = {{1, 0}, {1, 0}};
  REQUIRE(utimensat(AT_FDCWD, path.c_str(), times, 0) == 0);
}

void overwrite_middle(const std::string& path) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(static_cast<std::streamoff>(std::filesystem::file_size(path) / 2)) << "other data";
}

class FileLimit {
 public:
  explicit FileLimit(rlim_t most) {
    getrlimit(RLIMIT_NOFILE, &earlier_);
    const rlimit lower{most, earlier_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &lower) == 0);
  }
  ~FileLimit() { setrlimit(RLIMIT_NOFILE, &earlier_); }

 private:
  rlimit earlier_{};
};

Checkpoint many_tensors(int count, const std::string& seed = "") {
  std::string json = "{";
  for (int i = 0; i < count; ++i)
    json += (i > 0 ? ", \"w" : "\"w") + std::to_string(i) + R"(": "int32:4")";
  return checkpoint_of(json + "}" + seed);
}

}  // namespace

TEST_CASE("A checkpoint that is replaced while it is opened is the old one or the new") {
  struct Layout {
    SaveOptions options;
    bool beside_other_file = false;
    Renames renames = Renames::all;
    const char* opened = "target";
  };
  const std::vector<Layout> layouts = {{forced("safetensors", 40)},
                                       {forced("torch", 40), true},
                                       {forced("safetensors", 40), false, Renames::files_only,
                                        "target/model.safetensors.index.json"},
                                       {forced("oneflow-dir")},
                                       {forced("oneflow-dir"), false, Renames::files_only},
                                       {forced("paddle-static")}};
  for (const Layout& layout : layouts) {
    INFO(layout.options.format << " " << static_cast<int>(layout.renames));
    check_every_overlap(
        [&](const std::string& folder, int number) {
          if (layout.beside_other_file) write_file(folder + "/target/config.json", "{}");
          save(edition(number), folder + "/target", layout.options, {.threads = 1});
        },
        [&](const std::string& folder) { return open(folder + "/" + layout.opened); },
        layout.renames);
  }
}

TEST_CASE("Parts that are opened together are of one save") {
  const Placement placement{.split = {{"*", 0}}, .partial = {}};
  check_every_overlap(
      [&](const std::string& folder, int number) {
        const Checkpoint first = cut_for_rank(edition(number), placement, {0, 2});
        const Checkpoint second = cut_for_rank(edition(number), placement, {1, 2});
        save_together(
            {{first, folder + "/0", forced("npz")}, {second, folder + "/1", forced("npz")}},
            {.threads = 1});
      },
      [&](const std::string& folder) {
        std::vector<Checkpoint> parts;
        open_together([&] { parts = {open(folder + "/0"), open(folder + "/1")}; });
        return merge_ranks(parts, placement);
      });
}

TEST_CASE("A checkpoint that never holds still is an error") {
  const Scratch scratch;
  int saves = 0;
  const auto replace = [&] { save(edition(++saves), scratch / "target", forced("oneflow-dir")); };
  replace();
  const std::thread::id reader = std::this_thread::get_id();
  const WatchedFileSystem watched([&] {
    if (std::this_thread::get_id() == reader) std::jthread(replace).join();
  });
  CHECK_FAILS(open(scratch / "target"), "it changed while it was read");
}

TEST_CASE("Other files that come and go in its folder do not stop a read") {
  const Scratch scratch;
  save(edition(0), scratch / "target", forced("oneflow-dir"));
  int logs = 0;
  const WatchedFileSystem watched(
      [&] { write_file(scratch / ("target/log" + std::to_string(++logs)), ""); });
  CHECK(names_in(open(scratch / "target")) == "a b c");
}

TEST_CASE("Every way of reading notices a file that was overwritten in place") {
  const Scratch scratch;
  const std::string path = scratch / "a.safetensors";
  const Checkpoint original = checkpoint_of(R"({"w": "float32:1048576"})");
  save(original, path, to_format("safetensors"));
  backdate(path);
  const Checkpoint opened = open(path);
  overwrite_middle(path);

  CHECK_FAILS(bytes_in(opened.tensor("w")), "it changed while it was read");
  CHECK_FAILS(save(opened, scratch / "copy.pt"), "it changed while it was read");
  std::ostringstream stream;
  CHECK_FAILS(save(opened, stream, to_format("safetensors")), "it changed while it was read");
  CHECK(stream.str().empty());
  for (const bool mapped : {true, false}) {
    const Runtime runtime{.threads = 1, .map_files = mapped};
    CHECK_FAILS(verify(original, opened, {}, runtime), "it changed while it was read");
    CHECK_FAILS(verify(opened, {}, runtime), "it changed while it was read");
    // What is not cached is read directly.
    const Descriptor file = Descriptor::open(path, O_RDONLY);
    file.flush();
    posix_fadvise(file.number(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

TEST_CASE("An overwrite is noticed though its time was put back") {
  const Scratch scratch;
  write_file(scratch / "file", std::string(100, 'x'));
  backdate(scratch / "file");
  SKIP_UNLESS(Descriptor::open(scratch / "file", O_RDONLY).is_local(), "this is no local disk");
  const SourcePtr file = open_file(scratch / "file");
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // A tick of the coarsest clock.
  overwrite_middle(scratch / "file");
  backdate(scratch / "file");
  CHECK_FAILS(read_string(*file, 0, 100), "it changed while it was read");
}

TEST_CASE("An open checkpoint outlives all that leaves its bytes alone") {
  const Scratch scratch;
  const std::string path = scratch / "a.pt";
  save(edition(0), path, forced("torch"));
  save(many_tensors(400), scratch / "many", forced("oneflow-dir"));
  const FileLimit limit(512);
  const Checkpoint many = open(scratch / "many");
  const Checkpoint opened = open(path);
  const auto is_readable = [&] {
    return differences(many_tensors(400), many).empty() && differences(edition(0), opened).empty();
  };
  std::filesystem::rename(path, scratch / "b.pt");
  CHECK(is_readable());
  std::filesystem::create_hard_link(scratch / "b.pt", path);
  CHECK(is_readable());
  std::filesystem::remove(scratch / "b.pt");
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  CHECK(is_readable());
  save(edition(1), path, forced("torch"));
  CHECK(is_readable());
}

TEST_CASE("Files that had to be closed are found after chdir and are an error once replaced") {
  const Scratch scratch;
  save(many_tensors(100), scratch / "many", forced("oneflow-dir"));
  const FileLimit limit(128);
  const std::filesystem::path earlier = std::filesystem::current_path();
  std::filesystem::current_path(scratch.path());
  const Checkpoint opened = open("many");
  std::filesystem::current_path(earlier);
  CHECK(differences(many_tensors(100), opened).empty());
  save(many_tensors(100, " "), scratch / "many", forced("oneflow-dir"));
  CHECK_FAILS(differences(many_tensors(100), opened), "it changed while it was read");
}

TEST_CASE("A child that is forked while files are being opened can open files") {
  const Scratch scratch;
  const std::string path = scratch / "file";
  write_file(path, "x");
  const FileLimit limit(128);  // So that every file goes through the pool's mutex.
  const SourcePtr file = open_file(path);
  const std::jthread busy([&](const std::stop_token& stop) {
    std::byte byte{};
    while (!stop.stop_requested()) file->read(0, {&byte, 1});
  });
  for (int turn = 0; turn < 100; ++turn) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(read_string(*file, 0, 1) == read_file(path) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
}

}  // namespace ckpt::test
