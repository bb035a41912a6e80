// Compiled without fused multiply-add, so that the bits are NumPy's on every processor.
#include "sources/arithmetic/weighted_sum.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "kernels/cast.h"
#include "model/tensor.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

/// The sums as float64. A complex number counts as two.
class WeightedSum final : public ElementSource {
 public:
  WeightedSum(const std::vector<Term>& terms, std::optional<double> constant, DType dtype,
              CastOptions options)
      : ElementSource(
            element_count(terms.at(0).tensor.shape) * (family(dtype) == Family::complex ? 2 : 1),
            sizeof(double)),
        constant_(constant),
        to_integers_(family(dtype) == Family::integer),
        options_(std::move(options)) {
    // Only float64 values or absurd weights can get beyond float64.
    constexpr double kHarmlessWeight = 1e200;
    parts_.reserve(terms.size());
    for (const auto& [tensor, weight] : terms) {
      parts_.push_back({dense_bytes(tensor), component_type(tensor.dtype), weight});
      may_overflow_ |= parts_.back().dtype == DType::float64 || std::abs(weight) > kHarmlessWeight;
    }
    may_overflow_ &= !options_.allow_overflow;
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
  };

  // As many doubles as stay in the first cache.
  static constexpr std::size_t kBatch = 1024;

  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::size_t step = std::min(count, kScratchBytes / sizeof(double));
    const auto scratch = make_scratch(step * sizeof(double));
    for (std::size_t done = 0; done < count; done += step) {
      const std::size_t length = std::min(step, count - done);
      std::byte* const sums = out + done * sizeof(double);
      for (const Part& part : parts_) {
        const std::size_t size = item_size(part.dtype);
        part.elements->read((first + done) * size, {scratch.get(), length * size});
        for (std::size_t at = 0; at < length; at += kBatch) {
          double values[kBatch];
          const std::size_t batch = std::min(kBatch, length - at);
          widen_to_double(part.dtype, scratch.get() + at * size, values, batch);
          add(part.weight, {values, batch}, &part == parts_.data(), sums + at * sizeof(double));
        }
      }
      finish(sums, length);
    }
  }

  void add(double weight, std::span<const double> values, bool is_first, std::byte* sums) const {
    for (std::size_t i = 0; may_overflow_ && i < values.size(); ++i) {
      const double before = is_first ? 0 : load<double>(sums + i * sizeof(double));
      if (std::isfinite(values[i])) require_finite(before, before + weight * values[i]);
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::byte* const sum = sums + i * sizeof(double);
      store(sum, is_first ? weight * values[i] : load<double>(sum) + weight * values[i]);
    }
  }

  void finish(std::byte* sums, std::size_t count) const {
    if (!constant_ && !to_integers_) return;
    for (std::byte* sum = sums; sum != sums + count * sizeof(double); sum += sizeof(double)) {
      const auto before = load<double>(sum);
      const double after = constant_ ? before + *constant_ : before;
      if (may_overflow_) require_finite(before, after);
      store(sum, to_integers_ ? std::nearbyint(after) : after);
    }
  }

  void require_finite(double before, double after) const {
    if (std::isfinite(after) || !std::isfinite(before)) return;
    fail_at(ErrorKind::unsupported, say("a value overflows float64", use({Option::allow_overflow})),
            {}, options_.name);
  }

  std::vector<Part> parts_;
  std::optional<double> constant_;
  bool to_integers_;
  bool may_overflow_ = false;
  CastOptions options_;
};

}  // namespace

Tensor weighted_sum(const std::vector<Term>& terms, std::optional<double> constant, DType dtype,
                    CastOptions options) {
  const Tensor sums = make_tensor(
      family(dtype) == Family::complex ? DType::complex128 : DType::float64,
      terms.at(0).tensor.shape, std::make_shared<WeightedSum>(terms, constant, dtype, options));
  return cast_tensor(sums, dtype, std::move(options));
}

}  // namespace ckpt
