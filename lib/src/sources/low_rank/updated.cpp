#include "sources/low_rank/updated.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/bytes.h"
#include "base/error.h"
#include "kernels/accumulate.h"
#include "kernels/cast.h"
#include "model/tensor.h"
#include "sources/element_source.h"
#include "sources/elementwise.h"
#include "sources/low_rank/product_grid.h"

namespace ckpt {
namespace {

constexpr std::string_view kNotFinite = "a NaN or an infinity";

template <class T>
constexpr DType kWorkingDType = std::is_same_v<T, float> ? DType::float32 : DType::float64;

template <class T>
Tensor as_working_dtype(const Tensor& tensor) {
  return cast_tensor(tensor, kWorkingDType<T>, {.name = {}, .allow_overflow = true});
}

// A number, so that loops need no branch and become vector code.
template <class T>
int finite_flag(T number) {
  return std::abs(number) <= std::numeric_limits<T>::max() ? 1 : 0;
}

// Whether all that were finite still are.
template <class T>
bool stay_finite(const T* old, std::span<const T> sums) {
  int lost = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) lost |= finite_flag(old[i]) & ~finite_flag(sums[i]);
  return lost == 0;
}

template <class T>
void add_squares_to(double* totals, std::span<const T> numbers) {
  for (std::size_t i = 0; i < numbers.size(); ++i)
    totals[i] += static_cast<double>(numbers[i]) * static_cast<double>(numbers[i]);
}

// In several totals, so that an addition need not wait for the one before.
template <class T>
double sum_of_squares(std::span<const T> numbers) {
  std::array<double, 32> totals = {};
  for (std::size_t at = 0; at < numbers.size(); at += totals.size())
    add_squares_to(totals.data(),
                   numbers.subspan(at, std::min(totals.size(), numbers.size() - at)));
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

template <class T>
class Updated final : public ElementSource {
 public:
  Updated(const Tensor& weight, const LowRankUpdate& update, UpdateOptions options)
      : ElementSource(element_count(weight.shape), item_size(weight.dtype)),
        dtype_(weight.dtype),
        weight_(dense_bytes(weight)),
        grid_(as_working_dtype<T>(update.left), as_working_dtype<T>(update.right), update.scale),
        by_columns_(update.lengths_are_of_columns),
        options_(std::move(options)) {
    if (!update.lengths) return;
    lengths_ = dense_bytes(as_working_dtype<double>(*update.lengths));
    factors_ =
        std::make_unique<LazyNumbers>(options_.store, by_columns_ ? grid_.columns() : grid_.rows(),
                                      by_columns_ ? grid_.patch_width() : grid_.patch_height(),
                                      [this](Positions lines) { return factors_for(lines); });
  }

  Inputs inputs() const override {
    Inputs all = {weight_.get(), grid_.left().storage.get(), grid_.right().storage.get()};
    if (lengths_) all.push_back(lengths_.get());
    return all;
  }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    weight_->read(first * element_size(), {out, count * element_size()});
    const std::uint64_t width = grid_.columns();
    for (std::uint64_t at = first, end = first + count; at < end;) {
      // Rows that are computed one by one need only the columns that are asked for.
      const std::uint64_t stop =
          grid_.patch_height() == 1 ? std::min(end, round_up(at + 1, width)) : end;
      update_range({at, stop}, out + (at - first) * element_size());
      at = stop;
    }
  }

  // `data` holds the weight's elements in `range`.
  void update_range(Positions range, std::byte* data) const {
    const std::uint64_t width = grid_.columns();
    const Positions rows{range.begin / width, divide_up(range.end, width)};
    const Positions columns = rows.size() == 1
                                  ? Positions{range.begin % width, (range.end - 1) % width + 1}
                                  : Positions{0, width};
    if (factors_) factors_->prepare(by_columns_ ? columns : rows);
    grid_.visit(rows, columns, [&](const Patch<T>& patch) { apply(patch, range, data); });
  }

  void apply(const Patch<T>& patch, Positions range, std::byte* data) const {
    constexpr std::uint64_t kStep = 1024;
    const std::uint64_t width = grid_.columns();
    // A patch reaches beyond the range, but never into a further block of factors.
    const Positions lines = by_columns_ ? patch.columns : patch.rows;
    const std::vector<double> factors = factors_ ? factors_->read(lines) : std::vector<double>();
    const std::uint64_t run = patch.columns.size() == width ? patch.size() : patch.columns.size();
    for (std::uint64_t done = 0; done < patch.size(); done += run) {
      const std::uint64_t start =
          (patch.rows.begin + done / patch.columns.size()) * width + patch.columns.begin;
      const std::uint64_t end = std::min(start + run, range.end);
      for (std::uint64_t at = std::max(start, range.begin); at < end; at += kStep) {
        const std::uint64_t index = done + (at - start);
        const std::span<T> sums(patch.elements + index, std::min(kStep, end - at));
        std::byte* elements = data + (at - range.begin) * element_size();
        if constexpr (std::is_same_v<T, float>) {
          // This spares a weight that needs no cast three passes over its elements.
          if (dtype_ == DType::float32 && !factors_) {
            require(add_floats(elements, sums), kNotFinite);
            continue;
          }
        }
        T old[kStep];
        cast_elements(dtype_, elements, kWorkingDType<T>, reinterpret_cast<std::byte*>(old),
                      sums.size());
        std::transform(sums.begin(), sums.end(), old, sums.begin(), std::plus());
        if (factors_) rescale(sums, index, patch.columns.size(), factors);
        require(stay_finite<T>(old, sums), kNotFinite);
        require(cast_elements(kWorkingDType<T>, std::as_bytes(sums).data(), dtype_, elements,
                              sums.size()),
                "a value that overflows the weight's dtype");
      }
    }
  }

  // `sums` start at `index` in a patch that is `width` wide.
  void rescale(std::span<T> sums, std::uint64_t index, std::uint64_t width,
               const std::vector<double>& factors) const {
    while (!sums.empty()) {
      const std::size_t count = std::min<std::uint64_t>(sums.size(), width - index % width);
      if (by_columns_) {
        const double* factor = &factors[index % width];
        for (std::size_t i = 0; i < count; ++i) sums[i] *= static_cast<T>(factor[i]);
      } else {
        const auto factor = static_cast<T>(factors[index / width]);
        for (T& sum : sums.first(count)) sum *= factor;
      }
      sums = sums.subspan(count);
      index += count;
    }
  }

  void require(bool is_sound, std::string_view what) const {
    if (is_sound || options_.allow_overflow) return;
    fail_at(ErrorKind::unsupported,
            say("merging the adapter gives {}, so its training may have diverged", what,
                with({Option::allow_overflow}, "lets that pass")),
            {}, options_.name);
  }

  // For each of these rows or columns, its wanted length over the one that it has in the sum.
  std::vector<double> factors_for(Positions lines) const {
    const Tensor weight = as_working_dtype<T>(
        make_tensor(dtype_, {grid_.left().shape[0], grid_.right().shape[1]}, weight_));
    const auto old =
        std::make_unique_for_overwrite<T[]>(grid_.patch_height() * grid_.patch_width());
    std::vector<double> squares(lines.size());
    const auto add_squares = [&](const Patch<T>& patch) {
      read_matrix_block(weight, patch.rows, patch.columns, old.get());
      std::transform(old.get(), old.get() + patch.size(), patch.elements, old.get(), std::plus());
      const std::uint64_t width = patch.columns.size();
      for (std::uint64_t row = 0; row < patch.rows.size(); ++row) {
        const std::span<const T> sums(old.get() + row * width, width);
        if (by_columns_) {
          add_squares_to(squares.data(), sums);
        } else {
          squares[row] += sum_of_squares(sums);
        }
      }
    };
    grid_.visit(by_columns_ ? Positions{0, grid_.rows()} : lines,
                by_columns_ ? lines : Positions{0, grid_.columns()}, add_squares);

    std::vector<double> factors(lines.size());
    lengths_->read(lines.begin * sizeof(double), std::as_writable_bytes(std::span(factors)));
    for (std::size_t i = 0; i < factors.size(); ++i) factors[i] /= std::sqrt(squares[i]);
    return factors;
  }

  DType dtype_;
  SourcePtr weight_;
  ProductGrid<T> grid_;
  bool by_columns_;
  UpdateOptions options_;
  SourcePtr lengths_;                     // As doubles. May be null.
  std::unique_ptr<LazyNumbers> factors_;  // Likewise. A block is one patch high or wide.
};

}  // namespace

Tensor updated(const Tensor& weight, const LowRankUpdate& update, UpdateOptions options) {
  if (element_count(weight.shape) == 0) return weight;
  SourcePtr elements;
  if (weight.dtype == DType::float64) {
    elements = std::make_shared<Updated<double>>(weight, update, std::move(options));
  } else {
    elements = std::make_shared<Updated<float>>(weight, update, std::move(options));
  }
  return make_tensor(weight.dtype, weight.shape, std::move(elements));
}

}  // namespace ckpt
