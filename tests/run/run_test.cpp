#include "ckpt/run.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "base/text.h"
#include "storage/local/entries.h"
#include "support/faulty_file_system.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

Checkpoint at_step(float step) {
  Checkpoint checkpoint;
  checkpoint.add("step", floats({1}, {step}));
  checkpoint.add("w", floats({100}, std::vector<float>(100, step)));
  return checkpoint;
}

std::string ids_of(const Run& run) {
  std::vector<std::string> ids;
  for (const RunEntry& entry : run.list()) ids.push_back(entry.id);
  return join(ids, " ");
}

SaveOptions forced() {
  SaveOptions options;
  options.force = true;
  return options;
}

}  // namespace

TEST_CASE("Latest is commit order and survives the loss of the index", "[training]") {
  const Scratch scratch;
  const Run run(scratch.path());
  CHECK_FALSE(run.latest());
  run.save(at_step(10), {"10"}, to_format("safetensors"));
  run.save(at_step(9), {"9"});
  CHECK(run.save(at_step(11), {}).path == scratch / "model.safetensors");
  for (int round = 0; round < 3; ++round) {
    CHECK(ids_of(run) == "10 9");
    CHECK(run.latest(true)->path == scratch / "checkpoint-9");
    CHECK(run.final_snapshot()->sequence == 3);
    round == 0 ? write_file(scratch / ".ckpt-run/index.json", "{broken")
               : remove_tree(scratch / ".ckpt-run/index.json");
  }
  CHECK_FAILS(run.save(at_step(1), {"10"}), "--force");
  run.save(at_step(1), {"10"}, forced());
  CHECK(ids_of(run) == "9 10");
  CHECK_FAILS(run.save(at_step(1), {"a/b"}), "cannot be an id");
}

TEST_CASE("Latest falls back past a checkpoint that does not match its manifest", "[training]") {
  const Scratch scratch;
  const Run run(scratch.path());
  for (const auto* id : {"1", "2", "3"}) run.save(at_step(1), {id}, to_format("oneflow-dir"));
  write_file(scratch / "checkpoint-3/w/out", "short");
  write_file(scratch / "checkpoint-2/step/out", "rot!");
  std::vector<Warning> warnings;
  CHECK(run.latest()->id == "2");
  CHECK(run.latest(true, &warnings)->id == "1");
  CHECK(warnings.size() == 2);
}

TEST_CASE("Pruning keeps the newest and the best and whatever is not ours", "[training]") {
  const Scratch scratch;
  const Run run(scratch.path());
  save(at_step(0), scratch / "checkpoint-0", to_format("torch"));
  const Retention keep{1, {{1, "loss"}}};
  run.save(at_step(1), {"1", {{"loss", NAN}}, keep});
  run.save(at_step(2), {"2", {{"loss", 0.1}}, keep});
  run.save(at_step(3), {"3", {{"loss", 0.5}}, keep});
  save(at_step(99), scratch / "checkpoint-3", [] {
    SaveOptions options = to_format("torch");
    options.force = true;
    return options;
  }());
  CHECK(run.save(at_step(4), {"4", {}, keep}, to_format("oneflow-dir")).warnings.at(0).kind ==
        "not-pruned");
  write_file(scratch / "checkpoint-4/notes.txt", "mine");
  run.save(at_step(5), {"5"}, to_format("paddle-static"));
  run.save(at_step(6), {"6"});
  CHECK(run.prune({}, true).removed.at(0).id == "5");
  CHECK(ids_of(run) == "0 2 3 4 5 6");
  run.prune({1});
  CHECK(join(list_folder(scratch.path()), " ") ==
        ".ckpt-run checkpoint-0 checkpoint-2 checkpoint-3 checkpoint-4 checkpoint-6.pdopt "
        "checkpoint-6.pdparams");
  CHECK_FAILS(run.save(at_step(1), {"1"}), "was used before");
  CHECK(run.prune({1, {{1, "los"}}}).warnings.at(0).kind == "unknown-metric");
}

TEST_CASE("Pruning never takes the last checkpoint that is whole", "[training]") {
  const Scratch scratch;
  const Run run(scratch.path());
  for (const auto* id : {"1", "2", "3"}) run.save(at_step(1), {id}, to_format("oneflow-dir"));
  write_file(scratch / "checkpoint-3/step/out", "rot!");
  run.prune({1});
  CHECK(ids_of(run) == "2 3");
  remove_tree(scratch / ".ckpt-run/3.json");
  CHECK(run.latest(true)->id == "2");
}

TEST_CASE("The rule for the best outlives the index", "[training]") {
  const Scratch scratch;
  const Run run(scratch.path());
  run.save(at_step(1), {"1", {{"loss", 1}}, {1, {{1, "loss"}}}});
  run.save(at_step(2), {"2", {{"loss", 2}}, {1}});
  remove_tree(scratch / ".ckpt-run/index.json");
  run.save(at_step(3), {"3", {{"loss", 3}}, {1}});
  CHECK(ids_of(run) == "1 3");
}

TEST_CASE("A copied run is pruned but a replacement with the same ends is not", "[training]") {
  const Scratch scratch;
  const Run run(scratch.path());
  const Checkpoint large = checkpoint_of(R"({"w": "float32:100000"})");
  for (const std::string id : {"1", "2"}) {
    const std::string path = run.save(large, {id}, to_format("safetensors")).path;
    std::string bytes = read_file(path);
    if (id == "2") bytes[200'000] ^= 1;
    write_file(scratch / "copy", bytes);
    REQUIRE(std::rename((scratch / "copy").c_str(), path.c_str()) == 0);
  }
  run.save(large, {"3", {}, {1}});
  CHECK(ids_of(run) == "2 3");
}

TEST_CASE("Several savers share one run", "[training]") {
  const Scratch scratch;
  {
    std::vector<std::jthread> savers;
    savers.reserve(4);
    for (int saver = 0; saver < 4; ++saver) {
      savers.emplace_back([&, saver] {
        for (int i = 0; i < 5; ++i)
          Run(scratch / "run")
              .save(at_step(1), {std::to_string(saver * 10 + i), {}, {3}}, to_format("torch"));
      });
    }
  }
  const std::vector<RunEntry> entries = Run(scratch / "run").list();
  REQUIRE(entries.size() == 3);
  CHECK(entries[0].sequence == 18);
  CHECK(entries[2].sequence == 20);
}

TEST_CASE("A run that is killed at any step resumes and goes on") {
  for (const auto* format : {"torch", "oneflow-dir", "paddle-static"}) {
    for (int step = 0, status = 1; status != 0; ++step) {
      INFO(format << ", step " << step);
      const Scratch scratch;
      const Run run(scratch.path());
      run.save(at_step(1), {"1"}, to_format(format));
      const pid_t child = fork();
      if (child == 0) {
        const FaultyFileSystem faults([left = step](std::string_view) mutable {
          if (left-- == 0) _exit(1);
          return 0;
        });
        run.save(at_step(2), {"2", {}, {1}}, {}, {.threads = 1});
        _exit(0);
      }
      waitpid(child, &status, 0);
      REQUIRE(WIFEXITED(status));
      const RunEntry latest = run.latest(true).value();
      const float resumed = values_in<float>(open(latest.path).tensor("step"))[0];
      REQUIRE(latest.id == std::to_string(static_cast<int>(resumed)));
      // Without force: the step after the latest was never committed.
      const std::string next = std::to_string(static_cast<int>(resumed) + 1);
      run.save(at_step(resumed + 1), {next, {}, {1}}, to_format(format));
      REQUIRE(ids_of(run) == next);
    }
  }
}

TEST_CASE("A save into a run that fails at any step names the cause and the run goes on") {
  for (int step = 0, left = -1; left < 0; ++step) {
    INFO(step);
    const Scratch scratch;
    const Run run(scratch.path());
    const Checkpoint checkpoint = checkpoint_of(R"({"w": "float32:4"})");
    const auto save_as = [&](const char* id) {
      run.save(checkpoint, {id, {}, {1}}, {}, {.threads = 1});
    };
    save_as("1");
    {
      left = step;
      const FaultyFileSystem faults([&](std::string_view) { return left-- == 0 ? EIO : 0; });
      const std::string outcome = error_from([&] { save_as("2"); });
      if (outcome != "no error") CHECK_HAS(outcome, "Input/output error");
      if (outcome == "no error") CHECK(run.latest(true).value().id == "2");
    }
    CHECK(differences(checkpoint, open(run.latest(true).value().path)).empty());
    save_as("3");
    CHECK(run.latest(true).value().id == "3");
    CHECK(list_folder(scratch.path()) == std::vector<std::string>{".ckpt-run", "checkpoint-3"});
  }
}

TEST_CASE("Folders of PyText and LiBai are listed and resumed from", "[training]") {
  const Scratch scratch;
  for (const auto* name : {"checkpoint-9", "checkpoint-10", "model.pt"})
    save(at_step(1), scratch / "pytext/" + name, to_format("torch"));
  const Run pytext(scratch / "pytext");
  CHECK(ids_of(pytext) == "9 10");
  CHECK(pytext.final_snapshot()->path == scratch / "pytext/model.pt");
  pytext.save(at_step(2), {"3", {}, {1}});
  CHECK(ids_of(pytext) == "9 10 3");

  for (const auto* name : {"model_0000099", "model_0000199", "model_0000299", "model_final"}) {
    save(at_step(1), scratch / "libai/" + name + "/model", to_format("oneflow-external"));
    save(checkpoint_of(R"({"last_step": 3})"), scratch / "libai/" + name + "/lr_scheduler",
         to_format("oneflow-file"));
  }
  write_file(scratch / "libai/last_checkpoint", "model_0000199");
  const Run libai(scratch / "libai");
  CHECK(libai.latest(true)->id == "199");
  CHECK(names_in(open(libai.latest()->path)) == "lr_scheduler.last_step model.step model.w");
  CHECK(libai.final_snapshot()->path == scratch / "libai/model_final");
}

TEST_CASE("Version 1 of the run index still reads", "[training]") {
  const Run run("fixtures/ckpt-v1/run");
  CHECK(ids_of(run) == "20 3");
  CHECK(run.list()[0].metrics.at("loss") == 0.25);
  CHECK(run.latest(true)->id == "3");
  CHECK(run.prune({}, true).removed.empty());
}

}  // namespace ckpt::test
