#include "sources/quantized/scaled.h"

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/error.h"
#include "kernels/scale.h"
#include "model/tensor.h"
#include "sources/element_source.h"
#include "sources/elementwise.h"

namespace ckpt {
namespace {

SourcePtr elements_as(const Tensor& tensor, DType dtype, const std::string& name) {
  return dense_bytes(cast_tensor(tensor, dtype, {name}));
}

class Scaled final : public ElementSource {
 public:
  Scaled(const Tensor& values, const Scaling& scaling, std::string name, bool allow_overflow)
      : ElementSource(element_count(values.shape), sizeof(float)),
        values_(elements_as(values, DType::float32, name)),
        scales_(elements_as(scaling.scales, DType::float64, name)),
        zeros_(scaling.zeros ? elements_as(*scaling.zeros, DType::float32, name) : nullptr),
        grid_(scaling.grid),
        name_(std::move(name)),
        divides_(scaling.divides),
        allow_overflow_(allow_overflow) {}

  Inputs inputs() const override {
    Inputs all = {values_.get(), scales_.get()};
    if (zeros_) all.push_back(zeros_.get());
    return all;
  }

 private:
  static constexpr std::size_t kMostScales = 4096;

  /// The scales and zero points that were read last.
  struct Window {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::array<double, kMostScales> scales;
    std::array<float, kMostScales> zeros;
  };

  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    constexpr std::size_t kBatch = kScratchBytes / sizeof(float);
    const auto window = std::make_unique_for_overwrite<Window>();
    for (std::size_t done = 0; done < count; done += kBatch) {
      const std::size_t batch = std::min(kBatch, count - done);
      std::byte* const values = out + done * sizeof(float);
      values_->read((first + done) * sizeof(float), {values, batch * sizeof(float)});
      for (std::size_t at = 0; at < batch;)
        at += scale_in_row(first + done + at, batch - at, values + at * sizeof(float), *window);
    }
  }

  // Scales as many of the values as share a row and a window, and returns how many that is.
  std::size_t scale_in_row(std::uint64_t first, std::size_t count, std::byte* values,
                           Window& window) const {
    const std::uint64_t width = grid_.block_columns;
    const std::uint64_t row = first / grid_.columns;
    const std::uint64_t column = first % grid_.columns;
    const std::uint64_t across = divide_up(grid_.columns, width);
    const std::uint64_t grid_row = row / grid_.rows * divide_up(grid_.rows, grid_.block_rows) +
                                   row % grid_.rows / grid_.block_rows;
    const std::uint64_t total = scales_->size() / sizeof(double);
    const std::uint64_t begin = (grid_row * across + column / width) % total;
    const std::size_t size = std::min<std::uint64_t>(
        {count, grid_.columns - column, kMostScales * width - column % width});
    const std::uint64_t needed = divide_up(column % width + size, width);
    if (begin < window.begin || begin + needed > window.end) {
      const std::uint64_t rows_ahead = divide_up(count - size, grid_.columns);
      const std::uint64_t wanted = needed + divide_up(rows_ahead, grid_.block_rows) * across;
      fill(window, begin, std::min<std::uint64_t>({wanted, kMostScales, total - begin}));
    }
    const std::size_t skipped = begin - window.begin;
    const ScaleRuns runs{window.scales.data() + skipped,
                         zeros_ ? window.zeros.data() + skipped : nullptr, width, column % width};
    if (!apply_scales(values, size, runs) && !allow_overflow_) {
      fail_at(ErrorKind::unsupported,
              say("a value times its scale overflows float32", use({Option::allow_overflow})), {},
              name_);
    }
    return size;
  }

  void fill(Window& window, std::uint64_t begin, std::size_t count) const {
    const std::span<double> scales = std::span(window.scales).first(count);
    scales_->read(begin * sizeof(double), std::as_writable_bytes(scales));
    if (zeros_)
      zeros_->read(begin * sizeof(float),
                   std::as_writable_bytes(std::span(window.zeros).first(count)));
    // As a double, a reciprocal is close enough to give the bits of a division of floats.
    if (divides_) std::ranges::transform(scales, scales.begin(), [](double x) { return 1 / x; });
    window.begin = begin;
    window.end = begin + count;
  }

  SourcePtr values_;
  SourcePtr scales_;
  SourcePtr zeros_;
  BlockGrid grid_;
  std::string name_;
  bool divides_;
  bool allow_overflow_;
};

}  // namespace

Tensor scaled(const Tensor& values, const Scaling& scaling, std::string name, bool allow_overflow) {
  // A block that reaches past the matrix is as large as the matrix.
  Scaling fitted = scaling;
  fitted.grid.block_rows = std::min(scaling.grid.block_rows, scaling.grid.rows);
  fitted.grid.block_columns = std::min(scaling.grid.block_columns, scaling.grid.columns);
  return make_tensor(DType::float32, values.shape,
                     std::make_shared<Scaled>(values, fitted, std::move(name), allow_overflow));
}

}  // namespace ckpt
