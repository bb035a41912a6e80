#include "formats/torch_ranks/mesh.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "model/tensor.h"
#include "sources/views.h"

namespace ckpt::torch_ranks {
namespace {

struct Chunk {
  std::int64_t begin;
  std::int64_t end;
};

// As `torch.chunk` cuts: all are as long as the first, until nothing is left.
Chunk chunk_of(Chunk whole, std::int64_t index, std::int64_t count) {
  const std::int64_t length = (whole.end - whole.begin + count - 1) / count;
  return {std::min(whole.end, whole.begin + index * length),
          std::min(whole.end, whole.begin + (index + 1) * length)};
}

std::string placement_text(const MeshAxis& axis) {
  if (axis.way == MeshAxis::Way::replicate) return "Replicate";
  if (axis.way == MeshAxis::Way::sum) return "Partial";
  return axis.split_factor == 1 ? fmt::format("Shard({})", axis.dim)
                                : fmt::format("_StridedShard({}, {})", axis.dim, axis.split_factor);
}

}  // namespace

std::string describe_mesh(const Mesh& mesh) {
  std::vector<std::string> placements;
  Shape shape;
  for (const MeshAxis& axis : mesh) {
    placements.push_back(placement_text(axis));
    shape.push_back(axis.size);
  }
  return fmt::format("({}) on a mesh of {}", join(placements, ", "), format_shape(shape));
}

Share::Share(const Shape& whole, const Mesh& mesh, const Shape& coordinate) {
  for (const std::int64_t length : whole) dims_.push_back({{0, length}});
  for (std::size_t i = 0; i < mesh.size(); ++i) {
    if (mesh[i].way == MeshAxis::Way::shard)
      dims_[mesh[i].dim] = shard_of(dims_[mesh[i].dim], mesh[i], coordinate[i]);
  }
}

std::int64_t Share::length_of(const Stretches& stretches) {
  std::int64_t length = 0;
  for (const Stretch& each : stretches) length += each.length;
  return length;
}

// The chunks count within what the earlier axes have kept.
Share::Stretches Share::shard_of(const Stretches& kept, const MeshAxis& axis, std::int64_t index) {
  const Chunk all{0, length_of(kept)};
  Stretches shard;
  for (std::int64_t section = 0; section < axis.split_factor; ++section) {
    const Chunk own = chunk_of(chunk_of(all, section, axis.split_factor), index, axis.size);
    std::int64_t at = 0;
    for (const Stretch& each : kept) {
      const std::int64_t begin = std::max(own.begin, at);
      const std::int64_t end = std::min(own.end, at + each.length);
      if (begin < end) shard.push_back({each.start + begin - at, end - begin});
      at += each.length;
    }
  }
  return shard;
}

Shape Share::shape() const {
  Shape lengths;
  for (const Stretches& each : dims_) lengths.push_back(length_of(each));
  return lengths;
}

std::uint64_t Share::box_count() const {
  std::uint64_t count = 1;
  for (const Stretches& each : dims_) count *= each.size();
  return count;
}

void Share::add_boxes(const Tensor& local, std::vector<TensorBox>& boxes) const {
  Shape offset;
  add_boxes_from(local, offset, boxes);
}

// `offset` has the dimensions that are cut already.
void Share::add_boxes_from(const Tensor& local, Shape& offset,
                           std::vector<TensorBox>& boxes) const {
  const std::size_t dim = offset.size();
  if (dim == dims_.size()) return boxes.push_back({offset, local.shape, dense_bytes(local)});
  std::int64_t at = 0;
  for (const Stretch& each : dims_[dim]) {
    offset.push_back(each.start);
    add_boxes_from(slice_along(local, dim, at, each.length), offset, boxes);
    offset.pop_back();
    at += each.length;
  }
}

}  // namespace ckpt::torch_ranks
