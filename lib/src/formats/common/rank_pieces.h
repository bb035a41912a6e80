#pragma once

#include <string_view>

#include "model/contents.h"

// Torch files that hold one rank's share of a model, and look like the whole.
namespace ckpt {

/// Whether `value` is a DTensor or a ShardedTensor, of which a file has only its own rank's piece.
bool is_rank_piece(const Graph& graph, Value value);

/// Those, and the files of DeepSpeed's ZeRO and of model-parallel Megatron.
void warn_of_rank_pieces(Contents& contents);

/// Throws if `root` leads to a piece, which `step` would pass off as a tensor of the model.
void require_no_rank_piece(const Graph& graph, Value root, const Message& step);

}  // namespace ckpt
