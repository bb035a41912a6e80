#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sources/concat.h"

// Where the elements of a DTensor's piece lie in the whole.
namespace ckpt::torch_ranks {

/// One axis of a device mesh, with a tensor's placement on it.
struct MeshAxis {
  enum class Way : std::uint8_t { replicate, shard, sum };

  std::int64_t size = 1;
  Way way = Way::replicate;
  std::size_t dim = 0;
  std::int64_t split_factor = 1;  ///< Above 1, the shard is strided.

  bool operator==(const MeshAxis&) const = default;
};

using Mesh = std::vector<MeshAxis>;

/// "(Replicate, Shard(0)) on a mesh of [2, 4]"
std::string describe_mesh(const Mesh& mesh);

/// The elements that a rank keeps.
class Share {
 public:
  Share(const Shape& whole, const Mesh& mesh, const Shape& coordinate);

  /// That of the rank's local tensor.
  Shape shape() const;
  std::uint64_t box_count() const;
  /// Adds the boxes of the whole that the local tensor fills.
  void add_boxes(const Tensor& local, std::vector<TensorBox>& boxes) const;

 private:
  struct Stretch {
    std::int64_t start;
    std::int64_t length;
  };
  using Stretches = std::vector<Stretch>;

  static std::int64_t length_of(const Stretches& stretches);
  static Stretches shard_of(const Stretches& kept, const MeshAxis& axis, std::int64_t index);
  void add_boxes_from(const Tensor& local, Shape& offset, std::vector<TensorBox>& boxes) const;

  std::vector<Stretches> dims_;
};

}  // namespace ckpt::torch_ranks
