#include "ckpt/tree.h"

#include <numeric>
#include <sstream>

#include "async/snapshot.h"
#include "ckpt/async.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

using namespace std::string_literals;

// A list of an object whose attribute `up` is that list, the same object again, and a Counter.
Checkpoint sample() {
  return open_bytes(
      "\x80\x02]q\x01(cm\nNode\n)\x81q\x02}Vup\nh\x01sbh\x02"
      "ccollections\nCounter\n}K\x05K\x02s\x85Re.",
      "a.pkl");
}

std::string pickled(const Checkpoint& checkpoint) {
  std::ostringstream out;
  save(checkpoint, out, to_format("pickle"));
  return out.str();
}

}  // namespace

TEST_CASE("An exact tree gives the same file again", "[tree]") {
  const Tree tree = to_tree(sample(), TreeDetail::exact);
  const std::vector<Tree>& items = std::get<Tree::List>(tree.value).items;
  REQUIRE(items.size() == 3);
  CHECK(items[0].id != 0);
  CHECK(items[0].id == items[1].id);
  CHECK(std::get<Tree::Object>(items[2].value).class_name == "collections.Counter");
  CHECK(pickled(from_tree(tree)) == pickled(sample()));
}

TEST_CASE("A plain tree has members, and its objects cannot be saved", "[tree]") {
  const Tree tree = to_tree(sample());
  const auto& node = std::get<Tree::Object>(std::get<Tree::List>(tree.value).items[0].value);
  CHECK(std::get<std::string>(node.members.keys.at(0).value) == "up");
  CHECK_FAILS(from_tree(tree), "unsupported: an object of class 'm.Node'");
}

TEST_CASE("The parts of an object are checked", "[tree]") {
  const Tree name{Tree::Object{"m.C", {}, Tree::Making::name, {{"m"s}, {"C"s}}}};
  const auto call = [](std::vector<Tree> parts) {
    return from_tree({Tree::Object{"m.C", {}, Tree::Making::reduce, std::move(parts)}, 1});
  };
  const Tree none;
  const Tree arguments{Tree::Tuple{}};
  CHECK_NOTHROW(call({name, arguments, none, none, none, none}));
  CHECK_FAILS(call({name, arguments}), "has 6 parts");
  CHECK_FAILS(call({none, arguments, none, none, none, none}), "wrong type");
  CHECK_FAILS(call({name, arguments, none, none, arguments, none}), "wrong type");
  CHECK_FAILS(call({name, {Tree::Tuple{{{Tree::None{}, 1}}}}, none, none, none, none}),
              "among the arguments");
}

TEST_CASE("Overlapping views are staged once", "[tree]") {
  std::vector<float> values(10'000);
  std::iota(values.begin(), values.end(), 0.0F);
  const SourcePtr memory = host_memory(values.data(), 4 * values.size());
  SnapshotPool pool(64'000);
  Checkpoint live;
  for (std::int64_t start = 1; start < 20; ++start)
    live.add(std::to_string(start), Tensor{DType::float32, {9'000}, {1}, start, memory});
  live.add("bytes", Tensor{DType::uint8, {100}, {1}, 3, memory});
  Checkpoint staged = live;
  REQUIRE(take_snapshot(staged, pool, {}));
  CHECK(differences(live, staged).empty());
}

}  // namespace ckpt::test
