#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ckpt/tensor.h"
#include "kernels/strided_copy.h"

namespace ckpt {

/// A read costs about as much as copying this many bytes, so smaller gaps are read along.
constexpr std::uint64_t kReadCostBytes = 4096;

/// A half-open range of positions in C order.
struct Positions {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t size() const { return end - begin; }
};

/// Reads parts of a strided view with few, long reads of its storage. The view is taken as a
/// matrix: its rows are the axes up to the one along which the storage runs, and its columns the
/// rest, so that a block of the matrix is close together in both the storage and the result.
class Gather {
 public:
  /// The tensor is not empty.
  explicit Gather(const Tensor& tensor);

  /// The same view as another matrix, whose rows are the first `count` of its `axes()`.
  Gather with_row_axes(std::size_t count) const;
  const Source& storage() const { return *storage_; }
  std::size_t axes() const { return axes_.size(); }

  std::uint64_t rows() const { return rows_; }
  std::uint64_t columns() const { return columns_; }

  /// About what it costs to read a block of that size, as a multiple of copying its bytes.
  double cost(std::uint64_t rows, std::uint64_t columns) const;
  /// Likewise for a range of that many elements.
  double cost(std::uint64_t count) const;

  void read(Positions range, std::byte* out) const;
  /// Into `out`, with `pitch` elements from one row to the next.
  void read_block(Positions rows, Positions columns, std::byte* out, std::uint64_t pitch) const;

 private:
  struct Box {
    std::uint64_t in_offset = 0;
    std::uint64_t out_offset = 0;
    std::vector<Axis> axes;
  };

  void take_row_axes(std::size_t count);
  static std::vector<Box> boxes_of(std::span<const Axis> axes, Positions range);
  bool is_worth_mapping(std::span<const Axis> axes) const;
  void map_box(std::uint64_t in_offset, std::vector<Axis> axes, std::byte* out,
               std::byte* scratch) const;
  void read_box(std::uint64_t in_offset, std::vector<Axis> axes, std::byte* out,
                std::byte* scratch) const;
  void read_runs(std::uint64_t in_offset, std::span<const Axis> outer, std::uint64_t run,
                 std::byte* scratch) const;

  SourcePtr storage_;
  std::uint64_t offset_;
  std::size_t item_size_;
  std::vector<Axis> axes_;
  std::size_t row_axes_ = 0;
  std::uint64_t rows_ = 1;
  std::uint64_t columns_ = 1;
};

}  // namespace ckpt
