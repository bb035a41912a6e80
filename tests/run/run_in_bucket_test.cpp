// Run folders in a bucket, with a kill, a failure or another writer at every request.
#include <algorithm>
#include <atomic>
#include <filesystem>
#include <future>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/run.h"
#include "storage/path.h"
#include "support/helpers.h"
#include "support/memory_bucket.h"

namespace ckpt::test {
namespace {

using namespace std::chrono_literals;

// One file, a folder, and files that share a prefix.
constexpr const char* kShapes[] = {"torch", "oneflow-dir", "paddle-static"};

Checkpoint of_step(int step) {
  Checkpoint checkpoint;
  checkpoint.add("step", floats({1}, {static_cast<float>(step)}));
  checkpoint.add("w", floats({100}, std::vector<float>(100, static_cast<float>(step))));
  return checkpoint;
}

int step_in(const RunEntry& entry) {
  return static_cast<int>(values_in<float>(open(entry.path).tensor("step"))[0]);
}

/// With "?" after each that has no record.
std::string listed_ids(const Run& run) {
  std::vector<std::string> ids;
  for (const RunEntry& entry : run.list())
    ids.push_back(entry.id + (entry.sequence > 0 ? "" : "?"));
  return join(ids, " ");
}

struct RunInBucket {
  explicit RunInBucket(std::string_view format = "torch") : options(to_format(format)) {}

  /// Its loss is its step, and so is its id unless that is given.
  SaveReport save(int step, Retention keep = {}, const std::string& id = {}) const {
    return run.save(of_step(step),
                    {id.empty() ? std::to_string(step) : id, {{"loss", step}}, std::move(keep)},
                    options, {.threads = 1});
  }

  void fill(int steps) const {
    for (int step = 1; step <= steps; ++step) save(step);
    bucket->pass_time(1h);
  }

  /// Of the entries below the prefix, with the hidden ones.
  std::string names(const std::string& prefix = "run/") const {
    std::set<std::string> found;
    for (const auto& [key, object] : bucket->objects()) {
      if (!key.starts_with(prefix)) continue;
      const std::string name(split(std::string_view(key).substr(prefix.size()), '/')[0]);
      found.insert(without_suffix(without_suffix(name, ".pdopt"), ".pdparams"));
    }
    return join(std::vector(found.begin(), found.end()), " ");
  }

  /// Calls `event` before that request of `work`. False if it makes fewer.
  bool at_request(int number, const std::function<void()>& event,
                  const std::function<void()>& work) const {
    std::atomic<int> left = number;
    bucket->before_each([&](std::string_view, const std::string&) {
      if (left-- == 0) event();
    });
    work();
    bucket->before_each({});
    return left < 0;
  }

  /// Nothing that `work` asks reaches the bucket from that request on.
  bool killed_at(int number, const std::function<void()>& work) const {
    std::atomic<int> left = number;
    bucket->before_each([&](std::string_view, const std::string&) {
      if (left-- <= 0) fail(ErrorKind::io, "killed");
    });
    error_from(work);
    bucket->before_each({});
    return left < 0;
  }

  int requests_of(const std::function<void()>& work) const {
    std::atomic<int> count = 0;
    bucket->before_each([&](std::string_view, const std::string&) { ++count; });
    work();
    bucket->before_each({});
    return count;
  }

  ScratchBucket bucket;
  Run run{bucket / "run"};
  SaveOptions options;
};

// As another process would, with nothing of what this thread has open.
void elsewhere(const std::function<void()>& work) {
  std::async(std::launch::async, work).get();
}

}  // namespace

TEST_CASE("A run in a bucket keeps its order and its rules without the index", "[training]") {
  for (const auto* format : kShapes) {
    INFO(format);
    RunInBucket place(format);
    place.bucket->set_page_size(3);
    CHECK_FALSE(place.run.latest());
    place.save(5, {2, {{1, "loss"}}});
    for (const int step : {9, 8, 7}) CHECK(place.save(step, {2}).warnings.empty());
    place.run.save(of_step(10), {});
    CHECK(place.names("run/.ckpt-run/") == "1.json 3.json 4.json 5.json index.json");
    CHECK_FAILS(place.save(9), "was used before");
    CHECK_FAILS(place.save(8), "--force");
    place.bucket->erase("run/.ckpt-run/index.json");
    CHECK(listed_ids(place.run) == "5 8 7");
    CHECK(place.run.final_snapshot().value().sequence == 5);
    place.options.force = place.options.verify = true;
    place.save(11, {1}, "8");
    CHECK(listed_ids(place.run) == "5 8");
    CHECK(step_in(place.run.latest(true).value()) == 11);
  }
}

TEST_CASE("A run in a bucket that is killed at any request resumes and goes on") {
  for (const auto* format : kShapes) {
    bool killed = true;
    for (int request = 0; killed; ++request) {
      INFO(format << ", request " << request);
      const RunInBucket place(format);
      place.fill(1);
      killed = place.killed_at(request, [&] { place.save(2, {1}); });
      std::vector<Warning> warnings;
      const RunEntry latest = place.run.latest(true, &warnings).value();
      REQUIRE(warnings.empty());
      REQUIRE(latest.id == std::to_string(step_in(latest)));
      const std::string ids = listed_ids(place.run);
      REQUIRE((latest.id == "1" ? ids == "1" : ids == "1 2" || ids == "2"));
      place.bucket->pass_time(25h);
      // Without force: the step after the latest was never committed. Or else it is passed by.
      const int next = request % 2 == 0 ? step_in(latest) + 1 : 9;
      REQUIRE(place.save(next, {1}).warnings.empty());
      REQUIRE(place.names() == fmt::format(".ckpt-run checkpoint-{}", next));
      REQUIRE(listed_ids(place.run) == std::to_string(next));
    }
  }
}

TEST_CASE("Replacing a checkpoint of a run in a bucket is whole after a kill at any request") {
  for (const auto* format : kShapes) {
    bool killed = true;
    for (int request = 0; killed; ++request) {
      INFO(format << ", request " << request);
      RunInBucket place(format);
      place.fill(2);
      place.options.force = true;
      killed = place.killed_at(request, [&] { place.save(3, {}, "1"); });
      const bool replaced = step_in(place.run.latest(true).value()) == 3;
      REQUIRE(listed_ids(place.run) == (replaced ? "2 1" : "1 2"));
      REQUIRE(step_in({"", place.bucket / "run/checkpoint-1"}) == (replaced ? 3 : 1));
      place.bucket->pass_time(25h);
      REQUIRE(place.save(4, {1}).warnings.empty());
      REQUIRE(place.names() == ".ckpt-run checkpoint-4");
    }
  }
}

TEST_CASE("A request of a run that fails is reported and costs no checkpoint") {
  for (const auto* format : {"torch", "oneflow-dir"}) {
    bool failed = true;
    for (int request = 0; failed; ++request) {
      INFO(format << ", request " << request);
      const RunInBucket place(format);
      place.fill(2);
      const auto refuse = [] { fail(ErrorKind::io, "the store is down"); };
      std::string outcome;
      std::string latest = "2";
      place.at_request(request, refuse,
                       [&] { error_from([&] { latest = place.run.latest(true).value().id; }); });
      REQUIRE(latest == "2");
      failed = place.at_request(request, refuse, [&] {
        // A lease that cannot be given up must run out before the pruning.
        auto saving = std::async(std::launch::async, [&] {
          outcome = error_from([&] { place.save(3, {1, {{1, "loss"}}}); });
        });
        while (saving.wait_for(20ms) != std::future_status::ready) place.bucket->pass_time(11s);
      });
      if (outcome != "no error") CHECK_HAS(outcome, "the store is down");
      if (outcome == "no error") REQUIRE(place.run.latest(true).value().id == "3");
      place.bucket->pass_time(25h);
      place.save(4, {1, {{1, "loss"}}});
      REQUIRE(listed_ids(place.run) == "1 4");
    }
  }
}

TEST_CASE("Ctrl-C at any request of a save leaves a run in a bucket in order") {
  bool interrupted = true;
  for (int request = 0; interrupted; ++request) {
    INFO(request);
    const RunInBucket place;
    place.fill(1);
    std::atomic<bool> cancelled = false;
    std::string outcome;
    interrupted = place.at_request(
        request, [&] { cancelled = true; },
        [&] {
          outcome = error_from([&] {
            place.run.save(of_step(2), {"2", {}, {1}}, {}, {.cancelled = &cancelled});
          });
        });
    REQUIRE(place.run.latest(true).value().id == (outcome == "no error" ? "2" : "1"));
    REQUIRE_FALSE(place.bucket->objects().contains("run/.ckpt-run/lease"));
  }
}

TEST_CASE("Latest in a bucket never goes back when another writer saves and prunes meanwhile") {
  for (const auto* format : {"torch", "oneflow-dir"}) {
    for (const bool replaces : {false, true}) {
      bool overtaken = true;
      for (int request = 0; overtaken; ++request) {
        INFO(format << ", replaces: " << replaces << ", request " << request);
        RunInBucket place(format);
        place.fill(2);
        place.options.force = true;
        const auto save = [&] { place.save(3, {1, {{1, "loss"}}}, replaces ? "2" : "3"); };
        std::optional<RunEntry> latest;
        overtaken = place.at_request(
            request, [&] { elsewhere(save); }, [&] { latest = place.run.latest(true); });
        REQUIRE(latest.value().sequence >= 2);
      }
    }
  }
}

TEST_CASE("A save that stalls until its lease is taken is still recorded") {
  bool overtaken = true;
  for (int request = 0; overtaken; ++request) {
    INFO(request);
    const RunInBucket place;
    place.fill(1);
    const auto overtake = [&] {
      place.bucket->pass_time(11s);
      elsewhere([&] { place.save(3); });
    };
    overtaken = place.at_request(request, overtake, [&] { place.save(2); });
    const std::string ids = listed_ids(place.run);
    REQUIRE((overtaken ? ids == "1 2 3" || ids == "1 3 2" : ids == "1 2"));
    for (const RunEntry& entry : place.run.list()) {
      VerifyOptions options;
      options.manifest = place.bucket / fmt::format("run/.ckpt-run/{}.json", entry.sequence);
      REQUIRE(verify(open(entry.path), options).findings.empty());
    }
  }
}

TEST_CASE("Of several savers of one id in a bucket only one succeeds", "[training]") {
  for (const auto* format : kShapes) {
    INFO(format);
    const RunInBucket place(format);
    std::vector<std::future<std::string>> savers;
    savers.reserve(3);
    for (int step = 0; step < 3; ++step) {
      savers.push_back(std::async(std::launch::async, [&, step] {
        return error_from([&] { place.save(step, {}, "same"); });
      }));
    }
    std::vector<int> winners;
    for (int step = 0; auto& saver : savers) {
      if (const std::string outcome = saver.get(); outcome == "no error") {
        winners.push_back(step);
      } else {
        CHECK_HAS(outcome, "--force");
      }
      ++step;
    }
    const RunEntry latest = place.run.latest(true).value();
    CHECK(winners == std::vector{step_in(latest)});
    CHECK(latest.metrics.at("loss") == step_in(latest));
  }
}

TEST_CASE("Pruning in a bucket spares whatever is not ours", "[training]") {
  const RunInBucket place("oneflow-dir");
  place.fill(7);
  const auto bytes = [&](const char* key) { return place.bucket->objects().at(key).bytes; };
  save(of_step(0), place.bucket / "run/checkpoint-0", place.options);
  place.bucket->set("run/checkpoint-1/notes.txt", "mine");
  place.bucket->set("run/checkpoint-2/step/out", bytes("run/checkpoint-7/step/out"));
  SaveOptions forced = place.options;
  forced.force = true;
  save(of_step(99), place.bucket / "run/checkpoint-3", forced);
  // Cut short, it is still ours.
  place.bucket->set("run/checkpoint-4/w/out", bytes("run/checkpoint-4/w/out").substr(0, 300));
  place.bucket->set("run/checkpoint-5/../notes.txt", "mine");
  place.bucket->set("run/checkpoint-5/w/out/notes.txt", "mine");
  place.bucket->set("run/checkpoint-50/notes.txt", "mine");
  place.bucket->set("run/checkpoint-7/w/out", bytes("run/checkpoint-1/w/out"));
  const PruneReport report = place.run.prune({1});
  CHECK(std::ranges::count(report.warnings, "not-pruned", &Warning::kind) == 3);
  CHECK(listed_ids(place.run) == "0? 5? 50? 1 2 3 6 7");
  CHECK(place.names("run/checkpoint-5/") == ".. w");
  CHECK_FALSE(place.bucket->objects().contains("run/checkpoint-5/w/out"));
  CHECK(bytes("run/checkpoint-5/w/out/notes.txt") == "mine");
  CHECK(place.run.latest(true).value().id == "6");
}

TEST_CASE("Pruning in a bucket spares what is written while it checks", "[training]") {
  const RunInBucket place;
  place.fill(2);
  // Without its mark, as after a copy, all of it is read first.
  const std::string key = "run/checkpoint-1";
  place.bucket->set(key, place.bucket->objects().at(key).bytes);
  bool was_read = false;
  place.bucket->before_each([&](std::string_view request, const std::string& asked) {
    was_read |= request == "read" && asked.ends_with("1.json");
    if (was_read && request == "status" && asked == key) place.bucket->set(key, "mine");
  });
  CHECK_HAS(place.run.prune({1}, false, {.threads = 1}).warnings.at(0).message, "something else");
  CHECK(place.bucket->objects().at(key).bytes == "mine");
}

TEST_CASE("A checkpoint that a bucket will not remove stays in the run", "[training]") {
  const RunInBucket place("oneflow-dir");
  place.fill(3);
  place.bucket->before_each([](std::string_view request, const std::string& key) {
    if (request == "remove" && key.starts_with("run/checkpoint-1/"))
      fail(ErrorKind::io, "access is denied");
  });
  CHECK_HAS(place.run.prune({1}).warnings.at(0).message, "access is denied");
  CHECK(listed_ids(place.run) == "1 3");
}

TEST_CASE("Reading a run in a bucket writes nothing and lists only the run", "[training]") {
  const RunInBucket place("oneflow-dir");
  place.bucket->deny_listing_above("run/");
  place.fill(2);
  place.bucket->before_each([](std::string_view request, const std::string&) {
    if (request == "put" || request == "remove") fail(ErrorKind::unsupported, "it was written");
  });
  CHECK(listed_ids(place.run) == "1 2");
  CHECK(place.run.latest(true).value().id == "2");
  CHECK(place.run.prune({1}, true).removed.at(0).id == "1");
  place.bucket->deny_listing_above("other/");
  CHECK_FAILS(place.run.latest(), "s3:ListBucket");
}

TEST_CASE("An object is not taken for a run", "[training]") {
  const RunInBucket place;
  place.bucket->set("run", "mine");
  CHECK_FAILS(place.save(1), "a run is a folder");
  CHECK_FAILS(place.run.latest(), "a run is a folder");
}

TEST_CASE("The requests of a run do not grow with its length", "[training]") {
  for (const auto* format : {"torch", "oneflow-dir"}) {
    std::vector<int> saves, resumes;
    for (const int length : {4, 34}) {
      const RunInBucket place(format);
      // So that no object seems newer than its manifest when the clock ticks between two listings.
      place.bucket->before_each([&](std::string_view request, const std::string& key) {
        if (request == "put" && key.ends_with(".json")) place.bucket->pass_time(1min);
      });
      place.fill(length);
      // Half of them were deleted by hand, which leaves their manifests.
      for (const auto& [key, object] : place.bucket->objects()) {
        const auto id = parse_integer(split(split(key, '-').back(), '/')[0]);
        if (id && *id % 2 == 1) place.bucket->erase(key);
      }
      place.save(98);
      const Retention keep{static_cast<std::uint64_t>(length / 2 + 1)};
      saves.push_back(place.requests_of([&] { CHECK(place.save(99, keep).pruned.size() == 1); }));
      resumes.push_back(place.requests_of([&] { place.run.latest(true); }));
    }
    INFO(format);
    // A slow save renews its leases.
    CHECK(saves[1] <= saves[0] + 4);
    CHECK(resumes[1] == resumes[0]);
  }
}

TEST_CASE("A run that was killed in a bucket goes on in a copy on a disk") {
  bool killed = true;
  for (int request = 0; killed; ++request) {
    INFO(request);
    RunInBucket place;
    place.fill(1);
    killed = place.killed_at(request, [&] { place.save(2); });
    const Scratch scratch;
    for (const auto& [key, object] : place.bucket->objects())
      write_file(scratch / key, object.bytes);
    const Run copy(scratch / "run");
    REQUIRE(listed_ids(copy) == listed_ids(place.run));
    place.options.sync = false;
    REQUIRE(copy.save(of_step(3), {"3", {}, {1}}, place.options).warnings.empty());
    REQUIRE(listed_ids(copy) == "3");
  }
}

TEST_CASE("A pending manifest from a bucket still reads", "[training]") {
  const Run run("fixtures/ckpt-v1/run-from-bucket");
  CHECK(listed_ids(run) == "20 3");
  CHECK(run.latest(true).value().sequence == 2);
  CHECK(run.prune({1}, true).removed.at(0).id == "20");
}

TEST_CASE("Version 1 of the run index goes on in a bucket", "[training]") {
  const RunInBucket place;
  const std::string top = "fixtures/ckpt-v1/";
  for (const auto& file : std::filesystem::recursive_directory_iterator(top + "run")) {
    const std::string path = file.path().string();
    if (file.is_regular_file()) place.bucket->set(path.substr(top.size()), read_file(path));
  }
  CHECK(listed_ids(place.run) == "20 3");
  CHECK(place.run.latest(true).value().id == "3");
  CHECK(place.save(1, {1}).warnings.empty());
  CHECK(listed_ids(place.run) == "20 1");
}

}  // namespace ckpt::test
