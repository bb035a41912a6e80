#include "sources/quantized/picked.h"

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "model/tensor.h"
#include "sources/element_source.h"
#include "sources/elementwise.h"

namespace ckpt {
namespace {

constexpr std::size_t kMostPicks = 4096;

class Picked final : public ElementSource {
 public:
  Picked(const Tensor& matrix, std::size_t axis, const Tensor& positions, const Shape& shape)
      : ElementSource(element_count(shape), sizeof(float)),
        matrix_(dense_bytes(cast_tensor(matrix, DType::float32, {}))),
        positions_(dense_bytes(cast_tensor(positions, DType::uint32, {}))),
        choices_(static_cast<std::uint64_t>(matrix.shape[axis])),
        columns_(static_cast<std::uint64_t>(shape[1])),
        picks_rows_(axis == 0) {}

  Inputs inputs() const override { return {matrix_.get(), positions_.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    while (count > 0) {
      const std::uint64_t row = first / columns_;
      const std::uint64_t column = first % columns_;
      const std::size_t size = std::min<std::uint64_t>({count, kMostPicks, columns_ - column});
      if (picks_rows_) {
        matrix_->read((positions(row, 1)[0] * columns_ + column) * sizeof(float),
                      {out, size * sizeof(float)});
      } else {
        pick_in_row(row, positions(column, size), out);
      }
      first += size;
      count -= size;
      out += size * sizeof(float);
    }
  }

  std::vector<std::uint32_t> positions(std::uint64_t first, std::size_t count) const {
    std::vector<std::uint32_t> found(count);
    positions_->read(first * sizeof(std::uint32_t), std::as_writable_bytes(std::span(found)));
    if (std::ranges::max(found) >= choices_) fail_damaged("an index is out of range");
    return found;
  }

  void pick_in_row(std::uint64_t row, const std::vector<std::uint32_t>& picks,
                   std::byte* out) const {
    std::vector<float> piece;
    for (std::uint64_t begin = 0; begin < choices_; begin += kMostPicks) {
      piece.resize(std::min<std::uint64_t>(kMostPicks, choices_ - begin));
      matrix_->read((row * choices_ + begin) * sizeof(float),
                    std::as_writable_bytes(std::span(piece)));
      for (std::size_t i = 0; i < picks.size(); ++i) {
        if (picks[i] - begin < piece.size())
          store(out + i * sizeof(float), piece[picks[i] - begin]);
      }
    }
  }

  SourcePtr matrix_;
  SourcePtr positions_;
  std::uint64_t choices_;
  std::uint64_t columns_;
  bool picks_rows_;
};

}  // namespace

Tensor pick_along(const Tensor& matrix, std::size_t axis, const Tensor& positions) {
  Shape shape = matrix.shape;
  shape[axis] = positions.shape[0];
  return make_tensor(DType::float32, shape,
                     std::make_shared<Picked>(matrix, axis, positions, shape));
}

}  // namespace ckpt
