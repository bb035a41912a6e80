#include "sources/arithmetic/means.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "kernels/cast.h"
#include "model/tensor.h"
#include "sources/element_source.h"
#include "storage/local/temporary_file.h"

namespace ckpt {
namespace {

/// A dense tensor as three axes, of which the middle one is averaged over.
struct Slabs {
  SourcePtr elements;
  DType dtype;
  std::uint64_t outer;
  std::uint64_t length;
  std::uint64_t inner;
};

/// One mean for each outer and inner position. Many of them are kept in a temporary file.
class Means {
 public:
  explicit Means(const Slabs& slabs) : size_(item_size(slabs.dtype)) {
    if (slabs.outer * slabs.inner * size_ > kScratchBytes) file_ = make_temporary_file();
    for (std::uint64_t outer = 0; outer < slabs.outer; ++outer) {
      for (std::uint64_t column = 0; column < slabs.inner; column += kWidth)
        add_columns(slabs, outer, column, std::min(kWidth, slabs.inner - column));
    }
    if (file_.is_open()) flush();
    window_ = {};
    values_ = {};
  }

  void read(std::uint64_t first, std::uint64_t count, std::byte* out) const {
    if (file_.is_open()) return file_.read_at({out, count * size_}, first * size_);
    std::copy_n(held_.data() + first * size_, count * size_, out);
  }

 private:
  static constexpr std::uint64_t kWidth = kScratchBytes / sizeof(double);

  // Short rows come out of one read.
  const double* values_at(const Slabs& slabs, std::uint64_t position, std::uint64_t count) {
    if (position < window_start_ || position + count > window_start_ + values_.size()) {
      window_start_ = position;
      values_.resize(std::min(kWidth, slabs.outer * slabs.length * slabs.inner - position));
      window_.resize(values_.size() * size_);
      slabs.elements->read(position * size_, window_);
      widen_to_double(slabs.dtype, window_.data(), values_.data(), values_.size());
    }
    return values_.data() + (position - window_start_);
  }

  void add_columns(const Slabs& slabs, std::uint64_t outer, std::uint64_t column,
                   std::uint64_t width) {
    std::vector<double> sums(width);
    for (std::uint64_t row = outer * slabs.length; row < (outer + 1) * slabs.length; ++row) {
      const double* values = values_at(slabs, row * slabs.inner + column, width);
      for (std::size_t i = 0; i < width; ++i) sums[i] += values[i];
    }
    for (double& sum : sums) sum /= static_cast<double>(slabs.length);
    held_.resize(held_.size() + width * size_);
    cast_elements(DType::float64, reinterpret_cast<const std::byte*>(sums.data()), slabs.dtype,
                  held_.data() + held_.size() - width * size_, width);
    if (held_.size() > kScratchBytes) flush();
  }

  void flush() {
    file_.write_at(held_, written_);
    written_ += std::exchange(held_, {}).size();
  }

  std::size_t size_;
  std::vector<std::byte> held_;
  Descriptor file_;
  std::uint64_t written_ = 0;
  std::uint64_t window_start_ = 0;
  std::vector<std::byte> window_;
  std::vector<double> values_;
};

class RepeatedMean final : public ElementSource {
 public:
  RepeatedMean(Slabs slabs, std::uint64_t repeats)
      : ElementSource(slabs.outer * repeats * slabs.inner, item_size(slabs.dtype)),
        slabs_(std::move(slabs)),
        repeats_(repeats) {}

  Inputs inputs() const override { return {slabs_.elements.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::shared_ptr<const Means> means = claim(count);
    const std::uint64_t inner = slabs_.inner;
    const std::size_t size = element_size();
    for (std::uint64_t done = 0; done < count;) {
      const std::uint64_t position = first + done;
      const std::uint64_t run = std::min(count - done, inner - position % inner);
      if (done >= inner && position / inner % repeats_ != 0) {
        std::copy_n(out + (done - inner) * size, run * size, out + done * size);
      } else {
        means->read(position / inner / repeats_ * inner + position % inner, run, out + done * size);
      }
      done += run;
    }
  }

  // The means go once all has been read, so that a model's worth never piles up.
  std::shared_ptr<const Means> claim(std::uint64_t count) const {
    const std::lock_guard lock(mutex_);
    if (!means_) means_ = std::make_shared<const Means>(slabs_);
    served_ += count * element_size();
    if (served_ < size()) return means_;
    served_ = 0;
    return std::exchange(means_, nullptr);
  }

  Slabs slabs_;
  std::uint64_t repeats_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Means> means_;
  mutable std::uint64_t served_ = 0;
};

}  // namespace

Tensor repeated_mean(const Tensor& tensor, std::size_t axis, std::int64_t count) {
  const auto at = tensor.shape.begin() + static_cast<std::ptrdiff_t>(axis);
  Slabs slabs{dense_bytes(tensor), tensor.dtype, element_count({tensor.shape.begin(), at}),
              static_cast<std::uint64_t>(*at), element_count({at + 1, tensor.shape.end()})};
  Shape shape = tensor.shape;
  shape[axis] = count;
  element_count(shape);
  return make_tensor(
      tensor.dtype, shape,
      std::make_shared<RepeatedMean>(std::move(slabs), static_cast<std::uint64_t>(count)));
}

}  // namespace ckpt
