#include "ckpt/ranks.h"
#include "formats/torch_ranks/mesh.h"
#include "sources/basic.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {

TEST_CASE("FSDP's files for each rank give the whole tensors") {
  check_fixtures("fsdp1");
  check_fixtures("fsdp2");
}

TEST_CASE("FSDP's files in the corpus give the whole tensors") {
  check_corpus("sharded", "fsdp");
}

TEST_CASE("a damaged rank's file gives an error or a valid result") {
  damage_fixture("fsdp1", "sharded", 6);
  damage_fixture("fsdp2", "strided", 4);
}

TEST_CASE("merge_ranks goes by the recorded placements, in any order of the ranks") {
  std::vector<Checkpoint> ranks;
  for (const int rank : {2, 0, 1})
    ranks.push_back(open(fmt::format("fixtures/fsdp2/rows/model_world_size_3_rank_{}.pt", rank)));
  CHECK(verify(open("fixtures/fsdp2/rows"), merge_ranks(ranks, {})).findings.empty());
}

TEST_CASE("a strided shard that no later axis cuts has a box in each section") {
  using torch_ranks::MeshAxis;
  const torch_ranks::Mesh mesh = {{2, MeshAxis::Way::shard, 0, 3}};
  std::vector<TensorBox> boxes;
  // The sections of "abcdefghijk" are "abcd", "efgh" and "ijk".
  const std::string locals[] = {"abefij", "cdghk"};
  for (const std::int64_t rank : {0, 1}) {
    const torch_ranks::Share share({11}, mesh, {rank});
    REQUIRE(share.shape() == Shape{std::ssize(locals[rank])});
    share.add_boxes(make_tensor(DType::uint8, share.shape(), memory_source(locals[rank])), boxes);
  }
  CHECK(bytes_in(concat_boxes(DType::uint8, {11}, boxes)) == "abcdefghijk");
}

}  // namespace ckpt::test
