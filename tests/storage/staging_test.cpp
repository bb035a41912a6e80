#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "base/text.h"
#include "ckpt/files.h"
#include "save/save.h"
#include "storage/local/commit/journal.h"
#include "storage/local/commit/staging_folder.h"
#include "storage/local/entries.h"
#include "storage/local/local_folder.h"
#include "support/faulty_file_system.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

using namespace std::string_literals;

enum class Locks { files_only, never_seen, unavailable };

/// As a second client finds them.
class OtherLocks : public FileSystem {
 public:
  explicit OtherLocks(Locks locks) : locks_(locks), override_(*this) {}

  int lock(int descriptor, int operation) override {
    struct stat status {};
    fstat(descriptor, &status);
    if (locks_ == Locks::files_only && S_ISREG(status.st_mode))
      return FileSystem::lock(descriptor, operation);
    errno = ENOLCK;
    return locks_ == Locks::unavailable ? -1 : 0;
  }

 private:
  Locks locks_;
  FileSystemOverride override_;
};

Checkpoint old_weights() {
  return checkpoint_of(R"({"a": "float32:8", "b": "float32:8", "c": "float32:8"})");
}

Checkpoint new_weights() {
  return checkpoint_of(R"({"a": "int32:8", "b": "int32:8", "c": "int32:8"})");
}

SaveOptions shards() {
  SaveOptions options = to_format("safetensors");
  options.force = true;
  options.max_shard_size = 40;
  return options;
}

// Leaves a save that was killed just after its journal was recorded, or that many renames later.
void kill_during_commit(const std::string& target, int renames) {
  write_file(target + "/config.json", "{}");
  save(old_weights(), target, shards());
  const pid_t child = fork();
  if (child == 0) {
    const FaultyFileSystem faults([&](std::string_view operation) {
      const auto journal = operation == "rename" ? Journal::load(target) : std::nullopt;
      if (journal && !journal->installs.empty() && renames-- == 0) _exit(0);
      return 0;
    });
    save(new_weights(), target, shards(), {.threads = 1});
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  REQUIRE(status == 0);
}

}  // namespace

TEST_CASE("A live save is not swept where folders cannot be locked or nothing can") {
  for (const Locks locks : {Locks::files_only, Locks::unavailable}) {
    const Scratch scratch;
    const OtherLocks other(locks);
    save_and_notify(new_weights(), scratch / "target", shards(), {},
                    [&](const StagedOutput&) { sweep(scratch.path()); });
    CHECK(differences(new_weights(), open(scratch / "target")).empty());
  }
}

TEST_CASE("A save that is swept because its lock was not seen fails and changes nothing") {
  const Scratch scratch;
  save(old_weights(), scratch / "target", shards());
  const OtherLocks other(Locks::never_seen);
  CHECK_FAILS(save_and_notify(new_weights(), scratch / "target", shards(), {},
                              [&](const StagedOutput&) { sweep(scratch.path()); }),
              "nothing was saved");
  CHECK(differences(old_weights(), open(scratch / "target")).empty());
}

TEST_CASE("A staging folder that has lost a file or a part of one is not committed") {
  for (const bool beside_other_file : {false, true}) {
    for (const bool cut : {false, true}) {
      const Scratch scratch;
      if (beside_other_file) write_file(scratch / "target/config.json", "{}");
      save(old_weights(), scratch / "target", shards());
      const auto damage = [&](const StagedOutput& output) {
        const std::string path = output.folder.read_back()->path() + "/" + output.largest_file.path;
        cut ? std::filesystem::resize_file(path, 9) : remove_tree(path);
      };
      CHECK_FAILS(save_and_notify(new_weights(), scratch / "target", shards(), {}, damage),
                  "nothing was saved");
      CHECK(differences(old_weights(), open(scratch / "target")).empty());
    }
  }
}

TEST_CASE("A killed commit whose staging folder has lost a file is taken back") {
  for (const int renames : {0, 1, 2}) {
    const Scratch scratch;
    const std::string target = scratch / "target";
    kill_during_commit(target, renames);
    const Journal journal = Journal::load(target).value();
    remove_tree(target + "/" + journal.staging + "/new/" + journal.installs[2]);
    CHECK_FAILS(open(target), "an interrupted save has lost files");
    sweep(target);
    CHECK(differences(old_weights(), open(target)).empty());
  }
}

TEST_CASE("A file that leaves the staging folder as a reader finds it is not taken for absent") {
  const Scratch scratch;
  const std::string target = scratch / "target";
  kill_during_commit(target, 1);
  const std::string name = Journal::load(target).value().installs[0];
  PathType type = PathType::missing;
  open_together([&] {
    const std::string located = LocalFolder(target).real_path_of(name);
    std::filesystem::rename(located, target + "/" + name);  // As its owner would.
    type = path_type(located);
  });
  CHECK(type == PathType::file);
}

TEST_CASE("Without locks a killed save is known by its process or else by its age") {
  const Scratch scratch;
  const std::string target = scratch / "target";
  kill_during_commit(target, 3);
  const OtherLocks other(Locks::unavailable);
  const std::string elsewhere = target + "/.ckpt-tmp-00000000-1-0";
  write_file(elsewhere + "/lock", "");
  sweep(target);
  CHECK_FALSE(Journal::load(target));
  CHECK(differences(new_weights(), open(target)).empty());
  REQUIRE(entry_exists(elsewhere));
  std::filesystem::last_write_time(
      elsewhere + "/lock", std::filesystem::file_time_type::clock::now() - std::chrono::hours(25));
  sweep(target);
  CHECK_FALSE(list_folder(target)[0].starts_with(kHiddenPrefix));
}

TEST_CASE("What an earlier release is saving is swept only once it is dead") {
  const Scratch scratch;
  write_file(scratch / ".ckpt-tmp-0123456789abcdef/new/a.pt", "half");
  {
    FileLock theirs(Descriptor::open(scratch / ".ckpt-tmp-0123456789abcdef", O_RDONLY));
    REQUIRE(theirs.take(FileLock::Mode::exclusive) == Locked::yes);
    sweep(scratch.path());
    CHECK(entry_exists(scratch / ".ckpt-tmp-0123456789abcdef/new/a.pt"));
  }
  sweep(scratch.path());
  CHECK(list_folder(scratch.path()).empty());
}

TEST_CASE("The paths of a journal cannot lead out of its folder") {
  const Scratch scratch;
  write_file(scratch / "outside/file", "mine");
  write_file(scratch / "folder/.ckpt-tmp-0/new/other", "");
  std::filesystem::create_directory_symlink("../outside", scratch / "folder/link");
  for (const std::string entry : {"-link/file", "-../outside/file", "-/file"}) {
    write_file(scratch / "folder/.ckpt-journal",
               "ckpt-journal 2\0.ckpt-tmp-0\0"s + entry + "\0end\0"s);
    CHECK(error_from([&] { sweep(scratch / "folder"); }) != "no error");
    CHECK(read_file(scratch / "outside/file") == "mine");
  }
}

TEST_CASE("Variables of a save that came in between do not stay among ours") {
  const Scratch scratch;
  const std::string target = scratch / "target";
  SaveOptions options = to_format("oneflow-dir");
  options.force = true;
  save(old_weights(), target, options);
  write_file(target + "/notes.txt", "mine");
  bool is_written = false;
  const FaultyFileSystem faults([&](std::string_view operation) {
    // The first file that is made after the output is the draft of a journal.
    if (operation == "create" && std::exchange(is_written, false))
      save(checkpoint_of(R"({"theirs": "int8:2"})"), target, options, {.threads = 1});
    return 0;
  });
  save_and_notify(new_weights(), target, options, {.threads = 1},
                  [&](const StagedOutput&) { is_written = true; });
  CHECK(join(list_folder(target), " ") == "a b c notes.txt snapshot_done");
}

TEST_CASE("A file system without renames is named as the cause") {
  const Scratch scratch;
  const FaultyFileSystem faults(
      [](std::string_view operation) { return operation == "rename" ? ENOSYS : 0; });
  SaveOptions options = to_format("torch");
  options.force = true;
  CHECK_FAILS(save(new_weights(), scratch / "a.pt", options), "this file system has no renames");
  CHECK(list_folder(scratch.path()).empty());
}

}  // namespace ckpt::test
