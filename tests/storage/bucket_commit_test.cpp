#include <atomic>
#include <set>
#include <thread>

#include "base/error.h"
#include "ckpt/ranks.h"
#include "storage/remote/commit/lease.h"
#include "support/made_up_format.h"
#include "support/memory_bucket.h"
#include "support/scenes.h"

namespace ckpt::test {
namespace {

using namespace std::chrono_literals;

enum class Fault { kill, failure, interrupt };

std::vector<Scene> bucket_scenes(Fault fault) {
  if (fault != Fault::kill) return {{"safetensors"}, {"safetensors", false, 20}};
  std::vector<Scene> all = {
      {"oneflow-dir", true}, {"safetensors", false, 20}, {"torch", true, 20}, {"hf", true, 20}};
  for (const char* format :
       {"safetensors", "oneflow-dir", "oneflow-external", "paddle-static", "made-up"})
    all.push_back({format});
  return all;
}

std::string hidden_keys(const ScratchBucket& store) {
  std::string keys;
  for (const auto& [key, object] : store->objects()) {
    if (key.find(kHiddenPrefix) != std::string::npos) keys.append(key) += ' ';
  }
  return keys;
}

/// How many saves the files that other programs see are from.
std::size_t visible_writers(const ScratchBucket& store) {
  std::set<std::string> writers;
  for (const auto& [key, object] : store->objects()) {
    if (key.find(kHiddenPrefix) == std::string::npos && !object.writer.empty())
      writers.insert(object.writer);
  }
  return writers.size();
}

/// False if `work` ends before the fault. A killed process makes no more requests.
bool disturb(const ScratchBucket& store, Fault fault, int step,
             const std::function<void(const Runtime&)>& work) {
  std::atomic<int> requests = 0;
  std::atomic<bool> cancelled = false;
  store->before_each([&](std::string_view, const std::string&) {
    const int number = requests++;
    if (number == step && fault == Fault::interrupt) cancelled = true;
    if (fault == Fault::kill ? number >= step : fault == Fault::failure && number == step)
      fail(ErrorKind::io, "injected");
  });
  const std::string error = error_from([&] { work({.cancelled = &cancelled}); });
  store->before_each({});
  if (requests <= step) REQUIRE(error == "no error");
  return requests > step;
}

bool is_absent(const std::string& path) {
  return error_from([&] { open(path); }).find("No such file") != std::string::npos;
}

void check_each_step(const Scene& scene, Fault fault, bool has_old, bool verify) {
  int step = 0;
  for (bool disturbed = true; disturbed; ++step) {
    INFO(scene.format << ", shards " << scene.shard_size << ", old " << has_old << ", verify "
                      << verify << ", step " << step);
    const ScratchBucket store;
    const std::string target = store / "run/target";
    const bool has_notes = has_old && scene.beside_other_file;
    if (has_old) save(scene.checkpoint(false), target, scene.options());
    if (has_notes) store->set("run/target/notes.txt", "mine");

    SaveOptions options = scene.options();
    options.verify = verify;
    bool succeeded = false;
    disturbed = disturb(store, fault, step, [&](const Runtime& runtime) {
      succeeded = save(scene.checkpoint(true), target, options, runtime).findings.empty();
    });
    const bool is_old = has_old ? scene.is_in(target, false) : is_absent(target);
    REQUIRE((is_old ? !succeeded : scene.is_in(target, true)));
    REQUIRE(visible_writers(store) <= 1);
    if (fault == Fault::interrupt && is_old) REQUIRE(store->open_uploads() == 0);

    store->pass_time(25h);
    save(scene.checkpoint(false), target, scene.options());
    REQUIRE(scene.is_in(target, false));
    REQUIRE(visible_writers(store) == 1);
    REQUIRE(hidden_keys(store).empty());
    if (has_notes) REQUIRE(store->objects()["run/target/notes.txt"].bytes == "mine");
  }
  CHECK(step > 3);
}

void check_every_scene(Fault fault) {
  const ExtraFormat extra(made_up_format());
  for (const Scene& scene : bucket_scenes(fault)) {
    check_each_step(scene, fault, true, false);
    if (!scene.beside_other_file) check_each_step(scene, fault, false, false);
  }
  check_each_step({"safetensors"}, fault, true, true);
  check_each_step({"safetensors", false, 20}, fault, false, true);
}

Checkpoint filled_with(int value) {
  Checkpoint checkpoint;
  for (const char* name : {"a", "b", "c"})
    checkpoint.add(name, floats({8}, std::vector<float>(8, static_cast<float>(value))));
  return checkpoint;
}

SaveOptions in_shards(bool force) {
  SaveOptions options = to_format("safetensors");
  options.max_shard_size = 32;
  options.force = force;
  return options;
}

/// Of a checkpoint from `filled_with`, which must be of one save.
int value_in(const std::string& path) {
  const Checkpoint found = open(path);
  const int value = static_cast<int>(values_in<float>(found.tensor("a"))[0]);
  if (!differences(filled_with(value), found).empty()) fail_damaged("a mixture");
  return value;
}

}  // namespace

TEST_CASE("A save to a bucket that is killed at any request leaves the old checkpoint or the new") {
  check_every_scene(Fault::kill);
}

TEST_CASE("A save to a bucket whose request fails leaves the old checkpoint or the new") {
  check_every_scene(Fault::failure);
}

TEST_CASE("A save to a bucket that is interrupted leaves the old checkpoint or the new") {
  check_every_scene(Fault::interrupt);
}

TEST_CASE("Folders that are saved together to a bucket are replaced together") {
  const auto save_both = [](const ScratchBucket& store, int value, const Runtime& runtime) {
    const Checkpoint checkpoint = filled_with(value);
    save_together({{checkpoint, store / "job/rank-0", in_shards(true)},
                   {checkpoint, store / "job/rank-1", in_shards(true)}},
                  runtime);
  };
  for (int step = 0;; ++step) {
    INFO(step);
    const ScratchBucket store;
    save_both(store, 1, {});
    if (!disturb(store, Fault::kill, step, [&](const Runtime& each) { save_both(store, 2, each); }))
      break;
    const int value = value_in(store / "job/rank-0");
    REQUIRE(value_in(store / "job/rank-1") == value);
    store->pass_time(1min);
    save(filled_with(3), store / "job/rank-0", in_shards(true));
    REQUIRE(value_in(store / "job/rank-0") == 3);
    REQUIRE(value_in(store / "job/rank-1") == value);
  }
}

TEST_CASE("A reader of a bucket sees one version, at whichever request a save comes in") {
  for (int step = 0;; ++step) {
    INFO(step);
    const ScratchBucket store;
    store->set_page_size(2);
    save(filled_with(1), store / "model", in_shards(false));
    std::atomic<int> requests = 0;
    store->before_each([&](std::string_view, const std::string&) {
      if (requests++ == step)
        std::jthread([&] { save(filled_with(2), store / "model", in_shards(true)); }).join();
    });
    const std::string error = error_from([&] { value_in(store / "model"); });
    if (error != "no error") CHECK_HAS(error, "changed while it was read");
    if (requests <= step) break;
  }
}

TEST_CASE("Of several saves at once to a new place in a bucket, one wins") {
  for (const bool force : {false, true}) {
    for (int round = 0; round < 5; ++round) {
      const ScratchBucket store;
      store->before_each([](std::string_view, const std::string&) { std::this_thread::yield(); });
      std::vector<std::string> errors(4);
      {
        std::vector<std::jthread> savers;
        savers.reserve(errors.size());
        for (int i = 0; i < 4; ++i) {
          savers.emplace_back([&, i] {
            errors[static_cast<std::size_t>(i)] =
                error_from([&] { save(filled_with(i), store / "model", in_shards(force)); });
          });
        }
      }
      CHECK(errors[static_cast<std::size_t>(value_in(store / "model"))] == "no error");
      for (const std::string& error : errors) {
        if (force || error != "no error") CHECK_HAS(error, force ? "no error" : "already exists");
      }
      CHECK(std::ranges::count(errors, "no error") == (force ? 4 : 1));
      CHECK(hidden_keys(store).empty());
    }
  }
}

TEST_CASE("A new folder or file in a bucket is uploaded once, and never copied") {
  const ScratchBucket store;
  std::atomic<int> copies = 0;
  store->before_each([&](std::string_view request, const std::string& key) {
    copies += request == "copy" || key.find("/new/") != std::string::npos ? 1 : 0;
  });
  const Checkpoint large = checkpoint_of(R"({"a": "int8:9000000", "b": "int8:17000000"})");
  save(large, store / "model", in_shards(false));
  save(large, store / "model.pt");
  CHECK(copies == 0);
  CHECK(differences(large, open(store / "model")).empty());
  CHECK(differences(large, open(store / "model.pt")).empty());
  CHECK(hidden_keys(store).empty());
}

TEST_CASE("The uploads of a killed save are aborted once they are a day old, and no sooner") {
  const ScratchBucket store;
  std::atomic<bool> is_dead = false;
  store->before_each([&](std::string_view request, const std::string&) {
    if (request == "complete") is_dead = true;
    if (is_dead) fail(ErrorKind::io, "killed");
  });
  CHECK_FAILS(save(checkpoint_of(R"({"a": "int8:9000000"})"), store / "run/a.pt"), "killed");
  store->before_each({});
  store->pass_time(23h);
  save(filled_with(1), store / "run/b.pt");
  CHECK(store->open_uploads() == 1);
  store->pass_time(2h);
  save(filled_with(1), store / "run/c.pt");
  CHECK(store->open_uploads() == 0);
  CHECK(hidden_keys(store).empty());
}

TEST_CASE("Undoing a killed upload spares what another program has put there since") {
  const ScratchBucket store;
  std::atomic<bool> is_dead = false;
  store->before_each([&](std::string_view request, const std::string& key) {
    if (request == "put" && key.ends_with("index.json")) is_dead = true;
    if (is_dead) fail(ErrorKind::io, "killed");
  });
  CHECK_FAILS(save(filled_with(1), store / "model", in_shards(false)), "killed");
  store->before_each({});
  store->set("model/model-00001-of-00003.safetensors", "theirs");
  store->pass_time(1min);
  folder_at(store / "model")->clear_up({});
  REQUIRE(store->objects().size() == 1);
  CHECK(store->objects().begin()->second.bytes == "theirs");
}

TEST_CASE("Replacing a file spares the objects in a folder of the same name") {
  const ScratchBucket store;
  save(filled_with(1), store / "model", in_shards(false));
  const std::string theirs = "model/model-00001-of-00003.safetensors/notes.txt";
  store->set(theirs, "theirs");
  CHECK_FAILS(save(filled_with(2), store / "model", in_shards(true)), "is in the way");
  CHECK(store->objects()[theirs].bytes == "theirs");
  CHECK(hidden_keys(store).empty());
}

TEST_CASE("A lease keeps others out until it is given up or runs out") {
  const ScratchBucket store;
  auto first = Lease::take(store.bucket(), "lock");
  CHECK(Lease::try_take(store.bucket(), "lock") == nullptr);
  first.reset();
  CHECK(store->objects().empty());
  store->set("lock", "another machine's");
  CHECK(Lease::try_take(store.bucket(), "lock") == nullptr);
  store->pass_time(11s);
  CHECK(Lease::try_take(store.bucket(), "lock") != nullptr);
}

TEST_CASE("Keys that no file could have do not lead out of a folder") {
  const ScratchBucket store;
  for (const char* key : {"a/../secret", "a//b", "a/./c", "a/file", "a/sub/../../x", "ab/file"})
    store->set(key, "x");
  const FolderPtr folder = folder_at(store / "a");
  CHECK(folder->names() == std::vector<std::string>{"file", "sub"});
  CHECK(folder->names_in("sub").empty());
  CHECK(folder->has_file("./file"));
  CHECK_FAILS(folder->open("../ab/file"), "lies outside the folder");
}

TEST_CASE("One file among very many is found without listing them all") {
  const ScratchBucket store;
  store->set_page_size(10);
  for (int i = 0; i < 1000; ++i) store->set(fmt::format("many/{:04}.txt", i), "");
  save(filled_with(4), store / "many/z.safetensors");
  std::atomic<int> requests = 0;
  store->before_each([&](std::string_view, const std::string&) { ++requests; });
  CHECK(value_in(store / "many/z.safetensors") == 4);
  CHECK(requests <= 16);
}

TEST_CASE("The right to list one folder of a bucket is enough to save and read there") {
  const ScratchBucket store;
  store->deny_listing_above("users/me/");
  for (const int value : {1, 2}) {
    save(filled_with(value), store / "users/me", in_shards(true));
    CHECK(value_in(store / "users/me") == value);
  }
}

}  // namespace ckpt::test
