#include "async/saver.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <sstream>

#include "async/writing.h"
#include "base/error.h"
#include "base/limits.h"
#include "ckpt/tree.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

/// Holds the background thread back until it is opened.
class Gate {
 public:
  BackgroundSaver::Write then(BackgroundSaver::Write write) const {
    return [opened = opened_, next = std::move(write)](const Checkpoint& checkpoint) {
      opened.wait();
      return next(checkpoint);
    };
  }
  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
  std::shared_future<void> opened_ = promise_.get_future();
};

Checkpoint over(const std::vector<float>& values) {
  Checkpoint checkpoint;
  checkpoint.add("w", make_tensor(DType::float32, {static_cast<std::int64_t>(values.size())},
                                  host_memory(values.data(), values.size() * 4)));
  return checkpoint;
}

SaveReport fail_to_write(const Checkpoint& /*checkpoint*/) {
  fail(ErrorKind::io, "the disk is full");
}

bool stays_blocked(const std::future<void>& call) {
  return call.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout;
}

}  // namespace

TEST_CASE("Changing a tensor after the call never changes the file", "[training]") {
  const Scratch scratch;
  std::vector<float> values(3'000'000);
  std::iota(values.begin(), values.end(), 0.0F);
  const Tensor whole =
      make_tensor(DType::float32, {1500, 2000}, host_memory(values.data(), values.size() * 4));
  Checkpoint live;
  live.add("whole", whole);
  live.add("tied", whole);
  live.add("turned", transposed(whole));
  live.add("column", Tensor{DType::float32, {1500}, {2000}, 7, whole.storage});
  live.add("empty", Tensor{DType::float32, {0}, {1}, 0, whole.storage});
  save(live, scratch / "before.npz");

  Gate gate;
  BackgroundSaver saver(64 * kMiB);
  const SaveHandle handle = saver.submit(live, gate.then(to(scratch / "a.pt")));
  CHECK_FALSE(handle.done());
  std::fill(values.begin(), values.end(), -1.0F);
  gate.open();
  CHECK(handle.wait().format == "torch");
  const Checkpoint saved = open(scratch / "a.pt");
  CHECK(differences(open(scratch / "before.npz"), saved).empty());
  CHECK(view_key(saved.tensor("whole")) == view_key(saved.tensor("tied")));
  CHECK(live.tensor("whole").storage == whole.storage);
}

TEST_CASE("Saves from many threads land in the order of their calls", "[training]") {
  const Scratch scratch;
  std::mutex calling;
  float last = 0;
  {
    std::vector<std::jthread> callers(4);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int i = 0; i < 10; ++i) {
          std::unique_lock lock(calling);
          const SaveHandle handle =
              async_save(over(std::vector<float>(50'000, ++last)), scratch / "a.safetensors");
          lock.unlock();
          if (i % 3 == 0) handle.wait();
        }
      });
    }
  }
  wait_for_saves();
  CHECK(values_in<float>(open(scratch / "a.safetensors").tensor("w")).back() == 40);
}

TEST_CASE("A full budget makes the call wait and so does sync_other_task", "[training]") {
  const Scratch scratch;
  const std::vector<float> values(150'000);
  for (const bool after_others : {false, true}) {
    Gate gate;
    BackgroundSaver saver(after_others ? 64 * kMiB : kMiB);
    const SaveHandle first = saver.submit(over(values), gate.then(to(scratch / "a.pt")));
    auto second = std::async(std::launch::async, [&] {
      saver.submit(over(values), to(scratch / "b.pt"), after_others);
    });
    CHECK(stays_blocked(second));
    gate.open();
    second.get();
    first.wait();
  }
}

TEST_CASE("What exceeds the whole budget is written before the call returns", "[training]") {
  const Scratch scratch;
  BackgroundSaver saver(kMiB);
  CHECK(saver.submit(over(std::vector<float>(300'000, 5)), to(scratch / "a.pt")).done());
  CHECK(values_in<float>(open(scratch / "a.pt").tensor("w")).back() == 5);
}

TEST_CASE("A failure surfaces once at whatever comes first", "[training]") {
  const std::vector<float> values(1);
  BackgroundSaver saver(kMiB);
  const SaveHandle waited = saver.submit(over(values), fail_to_write);
  CHECK_FAILS(waited.wait(), "the disk is full");
  CHECK(error_from([&] { saver.drain(); }) == "no error");

  saver.submit(over(values), fail_to_write);
  CHECK_FAILS(saver.drain(), "the disk is full");
  CHECK(error_from([&] { saver.drain(); }) == "no error");

  const SaveHandle forgotten = saver.submit(over(values), fail_to_write);
  while (!forgotten.done()) std::this_thread::yield();
  CHECK_FAILS(saver.submit(over(values), fail_to_write), "the disk is full");
  CHECK(error_from([&] { saver.drain(); }) == "no error");
}

TEST_CASE("A tree of values goes to a stream and comes back", "[training]") {
  Tree::Dict dict;
  dict.keys = {{std::int64_t{7}}, {std::string("w")}};
  dict.values = {{Tree::Tuple{{{0.5}, {Tree::BigInteger{"99999999999999999999"}}}}},
                 {Tree::Array{floats({2}, {1, 2})}}};
  std::ostringstream out;
  AsyncOptions options;
  options.format = "torch";
  async_save(from_tree({dict}), out, options).wait();
  const Checkpoint copy = from_tree(to_tree(open_bytes(out.str())));
  CHECK(json_of(copy) == R"({"7": [0.5, 99999999999999999999], "w": "<tensor float32 [2]>"})");
  out.setstate(std::ios::badbit);
  CHECK_FAILS(async_save(copy, out, options).wait(), "cannot write to the stream");
}

}  // namespace ckpt::test
