#include "base/text.h"
#include "ckpt/files.h"
#include "ckpt/run.h"
#include "storage/local/entries.h"
#include "support/helpers.h"
#include "support/made_up_format.h"

namespace ckpt::test {
namespace {

std::string entries_of(const std::string& folder) {
  return join(folder_at(folder)->names(), " ");
}

}  // namespace

TEST_CASE("Force replaces just the entries that a new folder format calls its own") {
  const ExtraFormat extra(made_up_format());
  const Scratch scratch(GENERATE(Store::local, Store::memory));
  const std::string target = scratch / "model";
  SaveOptions options = to_format("made-up");
  options.verify = true;
  save(checkpoint_of(R"({"a": "float32:2", "old": "int8:3"})"), target, options);
  save_text(target + "/notes.txt", "mine");
  const Checkpoint newer = checkpoint_of(R"({"a": "float32:3000", "b": "int64:1"})");
  CHECK_FAILS(save(newer, target, options), "--force");

  options.force = true;
  CHECK(save(newer, target, options).removed == std::vector{target + "/old.array"});
  CHECK(entries_of(target) == "DONE a.array b.array notes.txt");
  CHECK(differences(newer, open(target)).empty());
  const VerifyReport report = verify_folder(target);
  REQUIRE(report.unchecked.size() == 1);
  CHECK(report.unchecked[0].path == target + "/notes.txt");

  options.format = "oneflow-dir";
  CHECK_FAILS(save(newer, target, options), "not even --force replaces it");
  save(newer, scratch / "other", options);
  options.format = "made-up";
  CHECK_FAILS(save(newer, scratch / "other", options), "not even --force replaces it");
}

TEST_CASE("A run prunes a new folder format unless other files lie in it") {
  const ExtraFormat extra(made_up_format());
  const Scratch scratch;
  const Run run(scratch / "run");
  const Checkpoint checkpoint = checkpoint_of(R"({"w": "float32:9"})");
  for (const char* id : {"1", "2", "3", "4"}) run.save(checkpoint, {id}, to_format("made-up"));
  write_file(scratch / "run/checkpoint-2/notes.txt", "mine");
  remove_tree(scratch / "run/checkpoint-4/DONE");
  CHECK(run.latest(true).value().id == "3");
  CHECK(run.prune({.last = 1}).removed.size() == 1);
  CHECK(entries_of(scratch / "run") == "checkpoint-2 checkpoint-3 checkpoint-4");
}

TEST_CASE("Shards with a manifest go through a store in memory") {
  const Scratch scratch(Store::memory);
  const Checkpoint checkpoint =
      checkpoint_of(R"({"a": "float32:9000", "b": "int8:9000", "step": 3})");
  SaveOptions options;
  options.max_shard_size = 10'000;
  options.verify = true;
  options.manifest = scratch / "manifest.json";
  CHECK(save(checkpoint, scratch / "model", options).files.size() == 3);
  VerifyOptions checks;
  checks.manifest = options.manifest;
  CHECK(verify(checkpoint, open(scratch / "model"), checks).findings.empty());
  CHECK(entries_of(scratch.path()) == "manifest.json model");
}

}  // namespace ckpt::test
