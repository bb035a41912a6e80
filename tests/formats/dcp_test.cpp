// Megatron's folders, and what the library's callers can ask of the distributed formats.
#include "engine/write_engine.h"
#include "formats/dcp/megatron.h"
#include "formats/dcp/torch_files.h"
#include "sources/views.h"
#include "storage/local/entries.h"
#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {
namespace {

SaveOptions in_pieces(std::string_view format, std::optional<unsigned> ranks,
                      std::vector<Split> split = {}) {
  SaveOptions options = to_format(format);
  options.ranks = ranks;
  options.split = std::move(split);
  options.verify = true;
  return options;
}

}  // namespace

TEST_CASE("Megatron's folders read as Megatron says", "[dcp]") {
  check_fixtures("megatron");
  check_fixtures("megatron-legacy");
}

TEST_CASE("The corpus's Megatron folder reads as expected", "[dcp]") {
  check_corpus("sharded", "megatron");
}

TEST_CASE("A damaged run of Megatron's gives an error or a valid result", "[dcp]") {
  damage_fixture("megatron-legacy", "run", 3);
}

TEST_CASE("Blocks that cannot make up Megatron's shape are damage", "[dcp]") {
  const std::vector<TensorBox> one = {{{0, 0}, {2, 3}, memory_source("abcdef")}};
  CHECK_FAILS(fold_megatron_blocks(DType::int8, {2, 3}, one, {6}), "spans several blocks");
  CHECK_FAILS(fold_megatron_blocks(DType::int8, {2, 3}, one, {2, 3}), "cannot be blocks");
  CHECK_FAILS(fold_megatron_blocks(DType::int8, {2, 3}, one, {8}), "cannot be blocks");
  CHECK_FAILS(fold_megatron_blocks(DType::int8, {0, 3}, {}, {0}), "cannot be blocks");
}

TEST_CASE("Pieces along any axis and for any number of ranks read back as the whole", "[dcp]") {
  const Checkpoint source =
      checkpoint_of(R"({"m": {"w": "bfloat16:3x8x2", "none": "int8:0x4x2"}, "l": ["int64:5"]})");
  for (const auto* format : {"torch-dcp", "paddle-dcp"}) {
    for (const unsigned ranks : {1U, 3U, 1'000'000U}) {
      for (const Split& split : std::vector<Split>{{"m", 0}, {"m", -1}, {"m", 1, {2, 1, 1}}}) {
        INFO(format << ", " << ranks << " ranks, axis " << split.axis);
        const Scratch scratch;
        CHECK(save(source, scratch / "out", in_pieces(format, ranks, {split})).findings.empty());
        CHECK(differences(source, open(scratch / "out")).empty());
      }
    }
  }
}

TEST_CASE("Ranks and splits are refused where they would have no effect", "[dcp]") {
  const Scratch scratch;
  const auto attempt = [&](const SaveOptions& options) {
    return error_from([&] { save(checkpoint_of(R"({"w": "int8:4"})"), scratch / "x", options); });
  };
  CHECK_HAS(attempt(in_pieces("torch", 2)), "is for torch-dcp and paddle-dcp");
  CHECK_HAS(attempt(in_pieces("npz", {}, {{"w", 0}})), "is for torch-dcp and paddle-dcp");
  CHECK_HAS(attempt(in_pieces("torch-dcp", 0)), "at least 1");
  CHECK_HAS(attempt(in_pieces("torch-dcp", {}, {{"w", 0}})), "needs");
  CHECK_HAS(attempt(in_pieces("paddle-dcp", 2, {{"v", 0}})), "matches no tensor");
  CHECK_HAS(attempt(in_pieces("paddle-dcp", 2, {{"w", 0, {1, 0}}})), "must be positive");
  CHECK(path_type(scratch / "x") == PathType::missing);
}

TEST_CASE("Torch's metadata is made from what each rank says of its own file", "[dcp]") {
  const Scratch scratch;
  const Runtime runtime;
  const Checkpoint source = checkpoint_of(R"({"model": {"w": "float32:3x4"}})");
  const Tensor whole = source.tensor("model.w");
  const auto put = [&](const PlannedFile& file) {
    std::string bytes;
    write_stream(
        file.bytes,
        [&](std::span<const std::byte> block) {
          bytes.append(reinterpret_cast<const char*>(block.data()), block.size());
        },
        runtime, [] {});
    write_file(scratch / file.path, bytes);
  };
  std::vector<StoredItem> items;
  for (const unsigned rank : {1U, 0U}) {
    const std::int64_t left = std::int64_t{2} * rank;
    TorchDataFile file(rank, runtime);
    items.push_back(file.add_piece({"model.w", {"model", "w"}}, whole.shape, {0, left},
                                   slice_along(whole, 1, left, 2)));
    put(std::move(file).finish());
  }
  put(plan_torch_metadata(items, runtime));
  CHECK(differences(source, open(scratch.path())).empty());
}

}  // namespace ckpt::test
