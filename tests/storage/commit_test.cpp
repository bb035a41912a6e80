#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "base/text.h"
#include "ckpt/ranks.h"
#include "storage/local/commit/journal.h"
#include "storage/local/entries.h"
#include "support/faulty_file_system.h"
#include "support/helpers.h"
#include "support/made_up_format.h"
#include "support/scenes.h"

namespace ckpt::test {
namespace {

std::vector<Scene> scenes() {
  std::vector<Scene> all = {{"oneflow-dir", true},     {"safetensors", false, 20},
                            {"safetensors", true, 20}, {"torch", true, 20},
                            {"hf", true, 20},          {"paddle", false, 20}};
  for (const FormatInfo& format : formats()) {
    if (format.writable) all.push_back({format.name});
    if (format.name == "made-up") all.push_back({format.name, true});
  }
  for (const auto* format : {"torch", "oneflow-external", "paddle-static"})
    all.push_back({format, false, 0, Renames::without_flags});
  all.push_back({"safetensors", false, 20, Renames::without_flags});
  all.push_back({"safetensors", false, 20, Renames::new_folders});
  all.push_back({"oneflow-dir", true, 0, Renames::new_folders});
  all.push_back({"oneflow-dir", false, 0, Renames::files_only});
  all.push_back({"torch-dcp", true});
  all.push_back({"paddle-dcp", false, 0, Renames::files_only});
  return all;
}

// A distributed checkpoint has fewer ranks than the one that it replaces.
SaveOptions options_of(const Scene& scene, bool is_new) {
  SaveOptions options = scene.options();
  if (scene.format.ends_with("-dcp")) {
    options.ranks = is_new ? 2 : 3;
    options.split = {{"a", 0}};
  }
  return options;
}

bool has_leftovers(const std::string& folder) {
  if (path_type(folder) != PathType::folder) return false;
  const std::vector<std::string> names = list_folder(folder);
  return std::any_of(names.begin(), names.end(),
                     [](const std::string& name) { return name.starts_with(kHiddenPrefix); });
}

// Runs `disturbed_save(step)` for each step of a save in turn, until it gets through untouched.
void for_each_step(
    const std::function<bool(const Scene&, const std::string& target, int step)>& disturbed_save) {
  const ExtraFormat extra(made_up_format());
  for (const Scene& scene : scenes()) {
    bool disturbed = true;
    int step = 0;
    for (; disturbed; ++step) {
      INFO(scene.format << ", renames " << static_cast<int>(scene.renames) << ", step " << step);
      const Scratch scratch;
      const std::string target = scratch / "target";
      SaveOptions quick = options_of(scene, false);
      quick.sync = false;
      save(scene.checkpoint(false), target, quick);
      if (scene.beside_other_file) write_file(target + "/notes.txt", "mine");

      disturbed = disturbed_save(scene, target, step);
      REQUIRE((scene.is_in(target, false) || scene.is_in(target, true)));

      {
        const FaultyFileSystem same_kind([](std::string_view) { return 0; }, scene.renames);
        save(scene.checkpoint(true), target, quick);
      }
      REQUIRE(scene.is_in(target, true));
      REQUIRE_FALSE((has_leftovers(scratch.path()) || has_leftovers(target)));
      if (scene.beside_other_file) REQUIRE(read_file(target + "/notes.txt") == "mine");
    }
    CHECK(step > 8);
  }
}

}  // namespace

TEST_CASE("A save that is killed at any step leaves the old checkpoint or the new one") {
  for_each_step([](const Scene& scene, const std::string& target, int step) {
    const pid_t child = fork();
    if (child == 0) {
      const FaultyFileSystem faults(
          [&](std::string_view) {
            if (step-- == 0) _exit(1);
            return 0;
          },
          scene.renames);
      save(scene.checkpoint(true), target, options_of(scene, true), {.threads = 1});
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    REQUIRE(WIFEXITED(status));
    return WEXITSTATUS(status) != 0;
  });
}

TEST_CASE("A save that fails at any step names the cause and leaves a whole checkpoint") {
  for (const int error_number : {ENOSPC, EIO})
    for_each_step([=](const Scene& scene, const std::string& target, int step) {
      std::string failed;
      std::string outcome;
      {
        const FaultyFileSystem faults(
            [&](std::string_view operation) {
              if (step-- != 0) return 0;
              failed = operation;
              return error_number;
            },
            scene.renames);
        outcome = error_from(
            [&] { save(scene.checkpoint(true), target, options_of(scene, true), {.threads = 1}); });
      }
      INFO(failed);
      // Only a folder that is moved file by file has to be removed before the commit is done.
      const bool clears_up =
          failed == "remove" && (scene.renames < Renames::new_folders || outcome == "no error");
      // Space is only reserved to fail early, and a short write is just continued.
      if (failed.empty() || clears_up || failed == "whole write" ||
          (failed == "allocate" && error_number == EIO)) {
        CHECK(outcome == "no error");
      } else {
        CHECK_HAS(outcome, std::strerror(error_number));
        // Only the flush that follows the last rename can fail with the new one in place.
        if (failed != "flush") CHECK(scene.is_in(target, false));
      }
      return !failed.empty();
    });
}

TEST_CASE("A disk that fails for good at any step still leaves a whole checkpoint") {
  for_each_step([](const Scene& scene, const std::string& target, int step) {
    const FaultyFileSystem faults([&](std::string_view) { return step-- > 0 ? 0 : EROFS; },
                                  scene.renames);
    const std::string outcome = error_from(
        [&] { save(scene.checkpoint(true), target, options_of(scene, true), {.threads = 1}); });
    if (outcome != "no error") CHECK_HAS(outcome, "Read-only file system");
    return step < 0;
  });
}

TEST_CASE("Outputs that share a folder are all old or all new after a failure at any step") {
  for (int step = 0, left = -1; left < 0; ++step) {
    const Scratch scratch;
    const auto save_pair = [&](const Checkpoint& checkpoint) {
      const SaveOptions options = Scene{"torch"}.options();
      save_together({{checkpoint, scratch / "0", options}, {checkpoint, scratch / "1", options}},
                    {.threads = 1});
    };
    save_pair(old_checkpoint());
    {
      left = step;
      const FaultyFileSystem faults([&](std::string_view) { return left-- > 0 ? 0 : EIO; });
      error_from([&] { save_pair(new_checkpoint()); });
    }
    CHECK(differences(open(scratch / "0"), open(scratch / "1")).empty());
  }
}

TEST_CASE("Data is flushed before it takes its name and the folder after") {
  const Scratch scratch;
  std::vector<std::string> calls;
  const FaultyFileSystem faults([&](std::string_view operation) {
    if (operation == "create" || operation.starts_with("flush") || operation.ends_with("rename"))
      calls.emplace_back(operation);
    return 0;
  });
  save(old_checkpoint(), scratch / "a.pt", {}, {.threads = 1});
  CHECK(join(calls, ", ") == "create, flush, flush, special rename, flush");
  calls.clear();
  save(old_checkpoint(), scratch / "b.pt", to_format("torch"), {.threads = 1});
  CHECK(join(calls, ", ") == "create, special rename");
}

TEST_CASE("The bytes depend neither on threads nor on direct output") {
  const Scratch scratch;
  const Checkpoint checkpoint =
      checkpoint_of(R"({"a": "float32:3000001", "b": "int8:7", "c": "float64:500000"})");
  save(checkpoint, scratch / "plain.pt", to_format("torch"), {.threads = 1});
  save(checkpoint, scratch / "direct.pt", {}, {.threads = 32});
  const FaultyFileSystem faults([](std::string_view operation) {
    return operation == "direct write" || operation == "whole write" ? EINVAL
           : operation == "allocate"                                 ? EOPNOTSUPP
                                                                     : 0;
  });
  save(checkpoint, scratch / "fallback.pt", {}, {.threads = 3});
  CHECK((read_file(scratch / "direct.pt") == read_file(scratch / "plain.pt")));
  CHECK((read_file(scratch / "fallback.pt") == read_file(scratch / "plain.pt")));
}

TEST_CASE("Of several writers to one new target exactly one wins") {
  for (const auto* format : {"torch", "oneflow-dir", "paddle-static", "torch-dcp"}) {
    const Scratch scratch;
    std::atomic<int> winners = 0;
    std::atomic<int> refused = 0;
    {
      std::vector<std::jthread> writers(6);
      for (std::jthread& writer : writers) {
        writer = std::jthread([&] {
          const std::string outcome = error_from(
              [&] { save(new_checkpoint(), scratch / "new/target", to_format(format)); });
          winners += outcome == "no error" ? 1 : 0;
          refused += outcome.find("already exists") != std::string::npos ? 1 : 0;
        });
      }
    }
    CHECK(winners == 1);
    CHECK(refused == 5);
    CHECK(differences(new_checkpoint(), open(scratch / "new/target")).empty());
  }
}

TEST_CASE("A cancelled save leaves nothing behind") {
  const Scratch scratch;
  std::atomic<bool> cancelled = false;
  const Runtime runtime{1, [&](auto, std::uint64_t done, auto) { cancelled = done > 0; },
                        &cancelled};
  CHECK_FAILS(save(new_checkpoint(), scratch / "made/for/it/", {}, runtime), "interrupted");
  CHECK(list_folder(scratch.path()).empty());
}

TEST_CASE("A source that shrinks while it is read is an error") {
  const Scratch scratch;
  save(new_checkpoint(), scratch / "source.safetensors");
  const Checkpoint source = open(scratch / "source.safetensors");
  REQUIRE(truncate((scratch / "source.safetensors").c_str(), 1000) == 0);
  CHECK_FAILS(save(source, scratch / "out.pt"), "the file shrank while it was read");
  CHECK(path_type(scratch / "out.pt") == PathType::missing);
}

}  // namespace ckpt::test
