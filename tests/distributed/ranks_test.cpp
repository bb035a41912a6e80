#include "ckpt/ranks.h"

#include "ckpt/async.h"
#include "ckpt/transform.h"
#include "model/tensor.h"
#include "runtime/rank_group.h"
#include "sources/concat.h"
#include "sources/generated.h"
#include "storage/local/entries.h"
#include "support/helpers.h"
#include "support/property.h"

namespace ckpt::test {
namespace {

TensorBox piece_of(Tensor whole, const Shape& offset, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    whole.offset += offset[axis] * whole.strides[axis];
  whole.shape = shape;
  return {offset, shape, dense_bytes(whole)};
}

// Halves a box at random until the pieces are small, so that their edges do not line up.
void shatter(const Tensor& whole, Shape offset, Shape shape, int depth,
             std::vector<TensorBox>& pieces) {
  const auto axis = static_cast<std::size_t>(pick(0, std::ssize(shape) - 1));
  if (depth == 0 || shape[axis] < 2) return pieces.push_back(piece_of(whole, offset, shape));
  const std::int64_t extent = shape[axis];
  shape[axis] = pick(1, extent - 1);
  shatter(whole, offset, shape, depth - 1, pieces);
  offset[axis] += shape[axis];
  shape[axis] = extent - shape[axis];
  shatter(whole, offset, shape, depth - 1, pieces);
}

}  // namespace

TEST_CASE("Any range of a mosaic is that range of the whole") {
  check_property(200, [] {
    Shape shape(static_cast<std::size_t>(pick(1, 4)));
    for (std::int64_t& extent : shape) extent = pick(1, 8);
    if (pick(0, 8) == 8) shape = {3, 90'000};
    const Tensor whole = random_tensor(DType::float32, shape, 1, "w");
    std::vector<TensorBox> pieces;
    shatter(whole, Shape(shape.size()), shape, 4, pieces);
    const std::string bytes = bytes_in(whole);
    const auto begin = static_cast<std::size_t>(pick(0, std::ssize(bytes) - 1));
    const Tensor joined = concat_boxes(whole.dtype, shape, pieces);
    require(bytes_in(joined) == bytes, "the whole differs");
    require(read_string(*joined.storage, begin, (bytes.size() - begin) / 2) ==
                bytes.substr(begin, (bytes.size() - begin) / 2),
            "a range differs");
  });
}

TEST_CASE("Pieces that do not tile a tensor are refused by place") {
  const Tensor whole = random_tensor(DType::int8, {4, 4}, 1, "w");
  const TensorBox top = piece_of(whole, {0, 0}, {2, 4});
  const TensorBox left = piece_of(whole, {2, 0}, {2, 3});
  CHECK_FAILS(concat_boxes(whole.dtype, {4, 4}, {top, left}),
              "2 of the 16 elements of [4, 4] are in none, first at index [2, 3]");
  // As many elements as the whole has, but two of them twice.
  CHECK_FAILS(concat_boxes(whole.dtype, {4, 4}, {top, left, piece_of(whole, {1, 3}, {2, 1})}),
              "overlap");
  CHECK_FAILS(concat_boxes(whole.dtype, {3, 4}, {top, left}), "lies outside");
  CHECK_FAILS(concat_boxes(whole.dtype, {}, {}), "gap");
}

TEST_CASE("Cutting and merging are inverses for any number of ranks") {
  const Checkpoint whole = checkpoint_of(
      R"({"a": "float32:5x3", "b": {"c": "int64:2x9x2"}, "sum": "int32:4", "epoch": 3})");
  const Placement placement{{{"a", 0}, {"b", -2}}, {"sum"}};
  for (unsigned size = 1; size < 12; ++size) {
    std::vector<Checkpoint> ranks;
    for (unsigned rank = 0; rank < size; ++rank)
      ranks.push_back(cut_for_rank(whole, placement, {rank, size}));
    CHECK(differences(whole, merge_ranks(ranks, placement)).empty());
  }
}

TEST_CASE("Outputs that are saved together all appear or none does") {
  const Scratch scratch;
  const Checkpoint good = checkpoint_of(R"({"a": "float32:5"})");
  Checkpoint bad;
  bad.add("a", floats({1}, {1e30F}));
  Transforms to_half;
  to_half.casts = {{DType::float16}};
  transform(bad, to_half);
  CHECK_FAILS(save_together({{good, scratch / "new/0/a.pt", {}},
                             {good, scratch / "new/1/a.pt", {}},
                             {bad, scratch / "2.pt", {}}}),
              "overflows");
  CHECK(list_folder(scratch.path()).empty());
}

TEST_CASE("A save on another rank than the destination touches nothing") {
  const Scratch scratch;
  const Checkpoint checkpoint = checkpoint_of(R"({"a": "float32:5"})");
  AsyncOptions options;
  options.global_dst_rank = 1;
  options.world = World{0, 2};
  CHECK_FALSE(save(checkpoint, scratch / "new/a.pt", options).written);
  CHECK_FALSE(async_save(checkpoint, scratch / "new/a.pt", options).wait().written);
  CHECK(list_folder(scratch.path()).empty());
  options.world = World{1, 2};
  CHECK(async_save(checkpoint, scratch / "new/a.pt", options).wait().written);
  CHECK(differences(checkpoint, open(scratch / "new/a.pt")).empty());
  options.global_dst_rank = 2;
  CHECK_FAILS(async_save(checkpoint, scratch / "b.pt", options),
              "usage: --global-dst-rank 2 is not in [0, 2)");
}

TEST_CASE("Work is divided by size") {
  const std::vector<std::uint64_t> sizes = {1, 90, 40, 50, 0};
  CHECK(balanced_owners(sizes, 2) == std::vector<unsigned>{0, 0, 1, 1, 1});
}

}  // namespace ckpt::test
