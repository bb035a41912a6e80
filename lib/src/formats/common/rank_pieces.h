#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/contents.h"

// Torch files that hold one rank's share of a model, and look like the whole.
namespace ckpt {

/// Whether `value` is a DTensor or a ShardedTensor, of which a file has only its own rank's piece.
bool is_rank_piece(const Graph& graph, Value value);

bool has_rank_pieces(const Contents& contents);

/// The name KIND_world_size_N_rank_R.pt, which verl gives its files.
struct WorldFile {
  std::string kind;
  std::int64_t world_size = 0;

  std::string name_of(std::string_view rank) const;
  /// How to merge those in `folder` by their paths.
  Message way_by_ranks(std::string_view folder) const;
};

/// The kind that a folder is read as.
constexpr std::string_view kModelKind = "model";

std::optional<WorldFile> parse_world_file(std::string_view name);

/// How to get the whole tensors that the file at `path` has pieces of. `path` may be empty.
Message way_to_the_whole(const std::string& path);

/// Pieces, and the files of DeepSpeed's ZeRO and of model-parallel Megatron.
void warn_of_rank_pieces(Contents& contents);

/// Throws if `root` leads to a piece, which `step` would pass off as a tensor of the model.
void require_no_rank_piece(const Contents& contents, Value root, const Message& step);

}  // namespace ckpt
