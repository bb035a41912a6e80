#include "sources/arithmetic/weighted_sum.h"

#include <algorithm>
#include <cmath>

#include "kernels/accumulate.h"
#include "kernels/cast.h"
#include "model/tensor.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

/// A complex number counts as two elements.
class WeightedSum final : public ElementSource {
 public:
  WeightedSum(const std::vector<Term>& terms, std::optional<double> constant, DType dtype,
              CastOptions options)
      : ElementSource(
            element_count(terms.at(0).tensor.shape) * (family(dtype) == Family::complex ? 2 : 1),
            item_size(component_type(dtype))),
        constant_(constant),
        dtype_(component_type(dtype)),
        options_(std::move(options)) {
    parts_.reserve(terms.size());
    for (const auto& [tensor, weight] : terms) {
      const DType own = component_type(tensor.dtype);
      parts_.push_back({dense_bytes(tensor), own, weight, bytes_per_sum_});
      bytes_per_sum_ += item_size(own);
      // Only float64 values or absurd weights can get beyond float64.
      constexpr double kHarmlessWeight = 1e200;
      may_leave_float64_ |= own == DType::float64 || std::abs(weight) > kHarmlessWeight;
    }
  }

  Inputs inputs() const override {
    Inputs all;
    all.reserve(parts_.size());
    for (const Part& part : parts_) all.push_back(part.elements.get());
    return all;
  }

 private:
  struct Part {
    SourcePtr elements;
    DType dtype;
    double weight;
    std::size_t bytes_before;  // Of one element of each earlier part.
  };

  // As many sums as stay in the first cache while all the parts are added.
  static constexpr std::size_t kBatch = 1024;

  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    constexpr std::size_t kRoom = 3 * kScratchBytes;
    const std::size_t step = std::min(count, kRoom / bytes_per_sum_ / 64 * 64 + 64);
    const auto scratch = make_scratch(step * bytes_per_sum_);
    for (std::size_t done = 0; done < count; done += step) {
      const std::size_t length = std::min(step, count - done);
      for (const Part& part : parts_) {
        const std::size_t size = item_size(part.dtype);
        part.elements->read((first + done) * size,
                            {scratch.get() + step * part.bytes_before, length * size});
      }
      for (std::size_t at = 0; at < length; at += kBatch) {
        alignas(64) double batch[kBatch];
        const std::span<double> sums(batch, std::min(kBatch, length - at));
        const auto elements_of = [&](const Part& part) {
          return scratch.get() + step * part.bytes_before + at * item_size(part.dtype);
        };
        for (const Part& part : parts_) add(part, elements_of(part), sums);
        finish(sums);
        if (may_leave_float64_) require_finite(sums, elements_of);
        if (!cast_elements(DType::float64, std::as_bytes(sums).data(), dtype_,
                           out + (done + at) * element_size(), sums.size()))
          overflow(dtype_);
      }
    }
  }

  void add(const Part& part, const std::byte* elements, std::span<double> sums) const {
    const DType wide =
        is_inexact(part.dtype) && part.dtype != DType::float64 ? DType::float32 : DType::float64;
    alignas(64) std::byte widened[kBatch * sizeof(double)];
    if (part.dtype != wide) cast_elements(part.dtype, elements, wide, widened, sums.size());
    add_weighted(wide, part.dtype == wide ? elements : widened, part.weight, &part == parts_.data(),
                 sums);
  }

  void finish(std::span<double> sums) const {
    if (constant_) {
      for (double& sum : sums) sum += *constant_;
    }
    if (is_inexact(dtype_)) return;
    for (double& sum : sums) sum = std::nearbyint(sum);
  }

  // A sum need not be finite if one of its elements is not.
  template <class ElementsOf>
  void require_finite(std::span<const double> sums, const ElementsOf& elements_of) const {
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const auto is_finite = [&](const Part& part) {
        double element = 0;
        widen_to_double(part.dtype, elements_of(part) + i * item_size(part.dtype), &element, 1);
        return std::isfinite(element);
      };
      if (!std::isfinite(sums[i]) && std::ranges::all_of(parts_, is_finite))
        overflow(DType::float64);
    }
  }

  void overflow(DType dtype) const {
    if (options_.allow_overflow) return;
    fail_at(ErrorKind::unsupported,
            say("a result overflows {}", to_string(dtype), use({Option::allow_overflow})), {},
            options_.name);
  }

  std::vector<Part> parts_;
  std::size_t bytes_per_sum_ = 0;
  std::optional<double> constant_;
  DType dtype_;
  bool may_leave_float64_ = false;
  CastOptions options_;
};

}  // namespace

Tensor weighted_sum(const std::vector<Term>& terms, std::optional<double> constant, DType dtype,
                    CastOptions options) {
  // It is a cast that watches for values that round to zero, and it costs one more pass.
  const DType own = options.watched && family(dtype) == Family::floating ? DType::float64 : dtype;
  const Tensor sums = make_tensor(own, terms.at(0).tensor.shape,
                                  std::make_shared<WeightedSum>(terms, constant, own, options));
  return cast_tensor(sums, dtype, std::move(options));
}

}  // namespace ckpt
