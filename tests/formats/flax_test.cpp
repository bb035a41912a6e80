#include "formats/flax/reading.h"
#include "formats/flax/writing.h"
#include "model/names.h"
#include "sources/generated.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {
namespace {

std::string flax_bytes(const Checkpoint& checkpoint, FlaxStyle style = {}) {
  const Contents& contents = contents_of(checkpoint);
  const PlannedBytes plan = write_flax_tree(contents.graph, contents.root, style);
  std::string bytes(plan.size(), '\0');
  plan.read(0, writable_bytes(bytes));
  return bytes;
}

std::string flax_error(std::string_view bytes) {
  return error_from([&] { open_bytes(bytes, "flax.msgpack"); });
}

class PlanAsFile final : public Source {
 public:
  explicit PlanAsFile(PlannedBytes plan) : plan_(std::move(plan)) {}
  std::uint64_t size() const override { return plan_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    plan_.read(offset, out);
  }

 private:
  PlannedBytes plan_;
};

}  // namespace

TEST_CASE("Flax's files are read", "[flax]") {
  check_fixtures("flax");
}

TEST_CASE("The corpus of Flax and Orbax is read", "[flax][orbax]") {
  check_corpus("jax");
}

TEST_CASE("Damaged Flax files are errors", "[flax]") {
  damage_fixture("flax", "checkpoint_1000", 25);
  damage_fixture("flax", "chunked.msgpack", 15);
}

TEST_CASE("The writer gives the very bytes that Flax does", "[flax]") {
  for (const std::string path : {"fixtures/flax/checkpoint_1000", "fixtures/flax/dtypes.msgpack"})
    CHECK(flax_bytes(open(path)) == read_file(path));
  const std::string chunked = "fixtures/flax/chunked.msgpack";
  CHECK(flax_bytes(open(chunked), {.chunk_bytes = 16}) == read_file(chunked));
}

TEST_CASE("An array of over 4 GiB is written in chunks and read as one", "[flax]") {
  const Tensor large = random_tensor(DType::float32, {5, (1 << 28) + 1}, 0, "");
  Graph graph;
  const Value root = graph.add_tensor({.view = large});
  const auto file = std::make_shared<PlanAsFile>(write_flax_tree(graph, root, {}));
  const Tensor back = graph.tensor(read_flax_tree(graph, file)).view;
  CHECK(back.shape == large.shape);
  for (const std::uint64_t seam : {kGiB, 5 * kGiB})
    CHECK(read_string(*back.storage, seam - 9, 20) == read_string(*large.storage, seam - 9, 20));
}

TEST_CASE("Flat names are nested for Flax where they can be", "[flax]") {
  const Checkpoint flat =
      checkpoint_of(R"({"a.b.c": 1, "x": 2, "a.d": 3, "x.y.z": 4, ".p..q.": 5, "": 6})");
  const Checkpoint nested = open_bytes(flax_bytes(flat, {.nests_names = true}), "a.msgpack");
  CHECK(
      json_of(nested) ==
      json_of(checkpoint_of(
          R"({"a": {"b": {"c": 1}, "d": 3}, "x": 2, "x.y": {"z": 4}, ".p": {".q.": 5}, "": 6})")));
  CHECK(differences(flat, nested).empty());
}

TEST_CASE("Malformed MessagePack is refused", "[flax]") {
  using namespace std::string_literals;
  const std::string array = "\xC7\x0C\1\x93\x91\2\xA4int8\xC4\2\0\1"s;
  REQUIRE(flax_error("\x81\xA1w" + array) == "no error");
  CHECK_HAS(flax_error("\x81\xA1w" + array + "x"), "1 more byte");
  CHECK_HAS(flax_error("\x82\xA1w" + array + "\xA1w\1"), "the key 'w' is there twice");
  CHECK_HAS(flax_error("\xC7\x0C\1\x93\x91\3\xA4int8\xC4\2\0\1"s),
            "2 bytes, which is not int8 [3]");
  CHECK_HAS(flax_error("\xC7\x0C\1\x93\x91\2\xA4int4\xC4\2\0\1"s), "the dtype 'int4' is not");
  CHECK_HAS(flax_error("\xC7\x0B" + array.substr(2)), "instead of the recorded 11");
  CHECK_HAS(flax_error("\xD4\x09\0"s), "extension 9");
  CHECK_HAS(flax_error("\xDD\xFF\xFF\xFF\xFF\1"), "truncated");
  CHECK_HAS(flax_error("\xDB\x7F\xFF\xFF\xFFx"), "truncated");
  CHECK_HAS(flax_error(std::string(2000, '\x91')), "nested more than 1000");
  CHECK_HAS(flax_error("\x81\xA1w\xB2//GDAPlaceholder:w"), "_gda");
  CHECK_HAS(flax_error("\x82\xA6"
                       "driver\xA4zarr\xA7kvstore\x80"),
            "T5X");
  CHECK_HAS(flax_error("\x83\xB9__msgpack_chunked_array__\xC3\xA5shape\x81\xA1"
                       "0\2\xA6"
                       "chunks\x81\xA1"
                       "1" +
                       array),
            "its list of chunks has a gap");
}

}  // namespace ckpt::test
