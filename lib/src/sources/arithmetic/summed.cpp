#include "sources/arithmetic/summed.h"

#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "kernels/cast.h"
#include "model/dtype.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

// False if a sum does not fit.
template <class T>
bool add_each(std::byte* total, const std::byte* part, std::size_t count) {
  bool fits = true;
  for (std::size_t at = 0; at < count * sizeof(T); at += sizeof(T)) {
    const T a = load<T>(total + at);
    const T b = load<T>(part + at);
    T sum{};
    if constexpr (std::is_floating_point_v<T>) {
      sum = a + b;
      fits &= std::isfinite(sum) || !std::isfinite(a) || !std::isfinite(b);
    } else {
      fits &= !__builtin_add_overflow(a, b, &sum);
    }
    store(total + at, sum);
  }
  return fits;
}

bool add_elements(DType dtype, std::byte* total, const std::byte* part, std::size_t count) {
  if (dtype == DType::float32) return add_each<float>(total, part, count);
  if (dtype == DType::float64) return add_each<double>(total, part, count);
  if (dtype == DType::int64) return add_each<std::int64_t>(total, part, count);
  if (dtype == DType::uint64) return add_each<std::uint64_t>(total, part, count);
  const DType wide = is_inexact(dtype) ? DType::float32 : DType::int64;
  const auto sums = make_scratch(count * item_size(wide));
  const auto terms = make_scratch(count * item_size(wide));
  cast_elements(dtype, total, wide, sums.get(), count);
  cast_elements(dtype, part, wide, terms.get(), count);
  return add_elements(wide, sums.get(), terms.get(), count) &&
         cast_elements(wide, sums.get(), dtype, total, count);
}

class Summed final : public ElementSource {
 public:
  Summed(DType dtype, std::vector<SourcePtr> parts, std::string name)
      : ElementSource(parts.at(0)->size() / item_size(dtype), item_size(dtype)),
        dtype_(dtype),
        parts_(std::move(parts)),
        name_(std::move(name)) {}

  Inputs inputs() const override {
    Inputs all;
    all.reserve(parts_.size());
    for (const SourcePtr& part : parts_) all.push_back(part.get());
    return all;
  }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::size_t size = element_size();
    parts_[0]->read(first * size, {out, count * size});
    const std::size_t step = kScratchBytes / std::max<std::size_t>(size, 4);
    const auto scratch = make_scratch(step * size);
    for (std::size_t done = 0; done < count; done += step) {
      const std::size_t batch = std::min(step, count - done);
      for (const SourcePtr& part : std::span(parts_).subspan(1)) {
        part->read((first + done) * size, {scratch.get(), batch * size});
        if (add_elements(dtype_, out + done * size, scratch.get(), batch)) continue;
        throw Error(ErrorKind::unsupported,
                    fmt::format("the sum of its parts overflows {}", to_string(dtype_)), {}, name_);
      }
    }
  }

  DType dtype_;
  std::vector<SourcePtr> parts_;
  std::string name_;
};

}  // namespace

bool can_sum(DType dtype) {
  return is_numeric(dtype) && dtype != DType::boolean && dtype != DType::float8_e8m0fnu;
}

SourcePtr summed(DType dtype, std::vector<SourcePtr> parts, std::string name) {
  return std::make_shared<Summed>(component_type(dtype), std::move(parts), std::move(name));
}

}  // namespace ckpt
