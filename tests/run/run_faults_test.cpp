// Run folders with damage, other writers, and file systems that lack something.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "ckpt/run.h"
#include "storage/local/entries.h"
#include "support/faulty_file_system.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

Checkpoint weights(float value, std::string_view name = "w") {
  Checkpoint checkpoint;
  checkpoint.add("step", floats({1}, {value}));
  checkpoint.add(name, floats({5000}, std::vector<float>(5000, value)));
  return checkpoint;
}

SaveOptions unflushed(std::string_view format) {
  SaveOptions options = to_format(format);
  options.sync = false;
  return options;
}

/// Checkpoints 1 to 3, whose loss is their id.
Run filled(const std::string& folder, std::string_view format) {
  Run run(folder);
  for (const int step : {1, 2, 3}) {
    run.save(weights(static_cast<float>(step)), {std::to_string(step), {{"loss", step}}},
             unflushed(format));
  }
  return run;
}

std::string ids_of(const Run& run) {
  std::vector<std::string> ids;
  for (const RunEntry& entry : run.list()) ids.push_back(entry.id);
  return join(ids, " ");
}

void flip_middle(const std::string& path) {
  std::string bytes = read_file(path);
  bytes[bytes.size() / 2] ^= 1;
  write_file(path, bytes);
}

/// Asks `fault` before a file is opened, locked, renamed or removed, as `FaultyFileSystem` does.
class FaultsByPath : public FileSystem {
 public:
  using Fault = std::function<int(std::string_view operation, const std::string& path)>;

  explicit FaultsByPath(Fault fault) : fault_(std::move(fault)), override_(*this) {}

  int open(const std::string& path, int flags) override {
    return fails("open", path) ? -1 : FileSystem::open(path, flags);
  }
  int rename(const std::string& from, const std::string& to, unsigned flags) override {
    return fails("rename", from) || fails("rename onto", to) ? -1
                                                             : FileSystem::rename(from, to, flags);
  }
  int remove(const std::string& path) override {
    return fails("remove", path) ? -1 : FileSystem::remove(path);
  }
  int lock(int descriptor, int operation) override {
    return fails("lock", "") ? -1 : FileSystem::lock(descriptor, operation);
  }
  int flush(int /*descriptor*/) override { return 0; }

 private:
  bool fails(std::string_view operation, const std::string& path) const {
    const int number = fault_(operation, path);
    if (number != 0) errno = number;
    return number != 0;
  }

  Fault fault_;
  FileSystemOverride override_;
};

// Whether `work` came to its end, in a process of its own that may call `_exit(1)` before.
bool survives(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    work();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFEXITED(status));
  return status == 0;
}

}  // namespace

TEST_CASE("The best checkpoint that is whole is kept", "[training]") {
  for (const bool by_save : {false, true}) {
    const Scratch scratch;
    const Run run = filled(scratch.path(), "safetensors");
    flip_middle(scratch / "checkpoint-1");
    const Retention keep{1, {{1, "loss"}}};
    const SaveReport saved =
        run.save(weights(4), {"4", {{"loss", 4}}, by_save ? keep : Retention{}});
    const std::vector<Warning> warnings = by_save ? saved.warnings : run.prune(keep).warnings;
    CHECK(ids_of(run) == "1 2 4");
    CHECK_HAS(warnings.at(0).message, "checkpoint-1' is passed over");
  }
}

TEST_CASE("Pruning removes what is left of its own and spares what another writer began",
          "[training]") {
  for (const auto* format : {"torch", "safetensors", "oneflow-dir"}) {
    INFO(format);
    const Scratch scratch;
    const Run run = filled(scratch.path(), format);
    const bool is_folder = path_type(scratch / "checkpoint-1") == PathType::folder;
    const std::string largest = is_folder ? "/w/out" : "";
    save(weights(9), scratch / "theirs", unflushed(format));
    write_file(scratch / "checkpoint-1" + largest, read_file(scratch / "theirs" + largest));
    for (const auto* name : {"checkpoint-1", "checkpoint-2"})
      std::filesystem::resize_file(scratch / name + largest, 10'000);
    const PruneReport report = run.prune({1});
    CHECK(ids_of(run) == "1 3");
    CHECK(report.warnings.at(0).kind == "not-pruned");
  }
}

TEST_CASE("Pruning spares a folder in which another writer added or changed a variable",
          "[training]") {
  const Scratch scratch;
  const Run run = filled(scratch.path(), "oneflow-dir");
  save(weights(9, "extra"), scratch / "theirs", unflushed("oneflow-dir"));
  std::filesystem::rename(scratch / "theirs/extra", scratch / "checkpoint-1/extra");
  std::filesystem::rename(scratch / "theirs/step/out", scratch / "checkpoint-2/step/out");
  CHECK(run.prune({1}).warnings.size() == 2);
  CHECK(ids_of(run) == "1 2 3");
}

TEST_CASE("Pruning works on a disk that stays full", "[training]") {
  for (const auto* format : {"torch", "oneflow-dir", "paddle-static"}) {
    for (const bool renames : {true, false}) {
      INFO(format << ", renames: " << renames);
      const Scratch scratch;
      const Run run = filled(scratch.path(), format);
      const FaultyFileSystem full([&](std::string_view operation) {
        const bool is_free =
            operation == "remove" || operation == "create" || (renames && operation == "rename");
        return is_free ? 0 : ENOSPC;
      });
      const PruneReport report = run.prune({1});
      CHECK(report.removed.size() == 2);
      CHECK(report.warnings.at(0).kind == "index-not-written");
      CHECK(ids_of(run) == "3");
    }
  }
}

TEST_CASE("Pruning that cannot rename folders and is killed never shows half a checkpoint") {
  bool finished = false;
  for (int step = 0; !finished; ++step) {
    INFO(step);
    const Scratch scratch;
    const Run run = filled(scratch.path(), "oneflow-dir");
    int left = -1;
    const FaultsByPath bucket([&](std::string_view operation, const std::string& path) {
      if (operation == "remove" && left-- == 0) _exit(1);
      return operation == "rename" && path_type(path) == PathType::folder ? ENOTSUP : 0;
    });
    finished = survives([&] {
      left = step;
      run.prune({2}, false, {.threads = 1});
    });
    for (const RunEntry& entry : run.list()) REQUIRE(verify_folder(entry.path).findings.empty());
    CHECK(run.prune({2}).warnings.empty());
    REQUIRE(join(list_folder(scratch.path()), " ") == ".ckpt-run checkpoint-2 checkpoint-3");
    REQUIRE(join(list_folder(scratch / ".ckpt-run"), " ") == "2.json 3.json index.json lock");
  }
}

TEST_CASE("A checkpoint that cannot be removed stays in the run", "[training]") {
  const Scratch scratch;
  const Run run = filled(scratch.path(), "oneflow-dir");
  const FaultsByPath locked([](std::string_view operation, const std::string& path) {
    return operation != "open" && path.find("checkpoint-1") != std::string::npos ? EACCES : 0;
  });
  CHECK_HAS(run.prune({1}).warnings.at(0).message, "Permission denied");
  CHECK(run.list().at(0).sequence == 1);
  CHECK(ids_of(run) == "1 3");
}

TEST_CASE("Pruning says nothing of a checkpoint that another process took first", "[training]") {
  for (const std::string taken : {"checkpoint-1", "checkpoint-2"}) {
    const Scratch scratch;
    const Run run = filled(scratch.path(), "torch");
    const FaultsByPath faults([&](std::string_view operation, const std::string& path) {
      if (operation == "open" && path.ends_with(taken)) std::filesystem::remove(path);
      return 0;
    });
    CHECK(run.prune({1, {{1, "loss"}}}).warnings.empty());
    CHECK(run.list().size() == 2);
  }
}

TEST_CASE("Pruning stops when it is cancelled and says what it did", "[training]") {
  const Scratch scratch;
  const Run run = filled(scratch.path(), "torch");
  std::atomic<bool> cancelled = false;
  std::string_view trigger = "open";
  const FaultsByPath faults([&](std::string_view operation, const std::string& path) {
    if (operation == trigger && path.find("checkpoint-") != std::string::npos) cancelled = true;
    return 0;
  });
  CHECK_FAILS(run.prune({1}, false, {.cancelled = &cancelled}), "interrupted");
  CHECK(ids_of(run) == "1 2 3");
  cancelled = false;
  trigger = "remove";
  const PruneReport report = run.prune({1}, false, {.cancelled = &cancelled});
  CHECK(report.warnings.at(0).kind == "interrupted");
  CHECK(ids_of(run) == "2 3");
}

TEST_CASE("An I/O error is taken neither for damage nor for absence", "[training]") {
  const Scratch scratch;
  const Run run = filled(scratch.path(), "oneflow-dir");
  save(weights(9), scratch / "checkpoint-3/optimizer.pt");
  for (const std::string_view broken :
       {"checkpoint-3/w/out", "optimizer.pt", "3.json", "index.json"}) {
    INFO(broken);
    const FaultsByPath faults([&](std::string_view operation, const std::string& path) {
      return operation == "open" && path.ends_with(broken) ? EIO : 0;
    });
    CHECK_FAILS(run.latest(true), "Input/output error");
    CHECK_FAILS(run.prune({1}), "Input/output error");
  }
  const FaultsByPath faults([](std::string_view operation, const std::string& path) {
    return operation == "open" && path.ends_with("checkpoint-1/w/out") ? EIO : 0;
  });
  const SaveReport report = run.save(weights(4), {"4", {{"loss", 4}}, {1, {{1, "loss"}}}});
  CHECK_HAS(report.warnings.at(0).message, "Input/output error");
  CHECK(ids_of(run) == "1 2 3 4");
}

TEST_CASE("A run without locks works and says so once", "[training]") {
  for (const int number : {ENOLCK, ENOSYS}) {
    const Scratch scratch;
    const Run run = filled(scratch.path(), "torch");
    const FaultsByPath faults([&](std::string_view operation, const std::string&) {
      return operation == "lock" ? number : 0;
    });
    const auto count_no_lock = [](const std::vector<Warning>& warnings) {
      return std::ranges::count(warnings, "no-lock", &Warning::kind);
    };
    CHECK(count_no_lock(run.save(weights(4), {"4", {}, {2}}).warnings) == 1);
    CHECK(count_no_lock(run.prune({1}).warnings) == 1);
    CHECK(ids_of(run) == "4");
  }
}

TEST_CASE("Saves that no lock keeps apart are all recorded", "[training]") {
  bool overtaken = true;
  for (int step = 0; overtaken; ++step) {
    INFO(step);
    const Scratch scratch;
    const Run run(scratch.path());
    run.save(weights(1), {"1"}, unflushed("torch"));
    int left = step;
    overtaken = false;
    {
      const FaultsByPath faults([&](std::string_view operation, const std::string&) {
        if (operation != "rename onto" || left-- != 0) return 0;
        // The other save then locks a file of its own, as if it ran on another machine.
        std::filesystem::remove(scratch / ".ckpt-run/lock");
        run.save(weights(3), {"3"}, unflushed("torch"), {.threads = 1});
        overtaken = true;
        return 0;
      });
      run.save(weights(2), {"2"}, unflushed("torch"), {.threads = 1});
    }
    std::string sequences;
    for (const RunEntry& entry : run.list()) {
      sequences += std::to_string(entry.sequence);
      VerifyOptions options;
      options.manifest = scratch / ".ckpt-run/" + std::to_string(entry.sequence) + ".json";
      CHECK(verify(open(entry.path), options).findings.empty());
    }
    CHECK(sequences == (overtaken ? "123" : "12"));
  }
}

TEST_CASE("A copy of a killed run knows whether the last commit took place", "[training]") {
  // The two versions of the checkpoint differ only between the ends that the record knows.
  const auto version = [](float middle) {
    std::vector<float> values(100'000);
    values[50'000] = middle;
    Checkpoint checkpoint;
    checkpoint.add("w", floats({100'000}, values));
    return checkpoint;
  };
  for (const std::string_view killed_before : {"checkpoint-1", "2.json"}) {
    INFO(killed_before);
    const Scratch scratch;
    SaveOptions options = unflushed("safetensors");
    options.force = true;
    Run(scratch / "run").save(version(1), {"1"}, options);
    REQUIRE_FALSE(survives([&] {
      const FaultsByPath faults([&](std::string_view operation, const std::string& path) {
        if (operation == "rename onto" && path.ends_with(killed_before)) _exit(1);
        return 0;
      });
      Run(scratch / "run").save(version(2), {"1"}, options, {.threads = 1});
    }));
    std::filesystem::copy(scratch / "run", scratch / "copy",
                          std::filesystem::copy_options::recursive);
    const Run copy(scratch / "copy");
    CHECK(copy.latest(true).value().sequence == (killed_before == "2.json" ? 2 : 1));
    copy.save(version(3), {"2", {}, {1}}, options);
    CHECK(ids_of(copy) == "2");
  }
}

}  // namespace ckpt::test
