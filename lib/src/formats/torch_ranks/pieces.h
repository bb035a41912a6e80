#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/torch_ranks/mesh.h"
#include "model/graph.h"

// What one rank's pickle says of a DTensor or a ShardedTensor.
namespace ckpt::torch_ranks {

/// What every rank must agree on. A plain tensor is one on a mesh without axes.
struct Distribution {
  DType dtype = DType::float32;
  Shape shape;
  Mesh mesh = {};
  bool has_offsets = false;  ///< It is a ShardedTensor, which has no mesh.

  bool operator==(const Distribution&) const = default;
  std::string text() const;
};

struct LocalPiece {
  /// Its coordinate in the mesh, with 0 on the axes that replicate, or its offsets and its shape.
  Shape place;
  Tensor tensor;
};

struct OwnPieces {
  Distribution distribution;
  std::vector<LocalPiece> pieces;   ///< A rank may have none.
  std::uint64_t job_size = 0;       ///< The job had at least so many ranks.
  std::uint64_t further_boxes = 0;  ///< A strided shard is more than one box of the whole.
};

/// `value` is a tensor with a storage, or `is_rank_piece`.
OwnPieces pieces_in(const Graph& graph, Value value);

}  // namespace ckpt::torch_ranks
