#include "sources/generated.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "kernels/cast.h"
#include "kernels/random.h"
#include "model/tensor.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

using Element = std::array<std::byte, 16>;

std::uint64_t stored_elements(DType dtype, const Shape& shape) {
  return byte_size(dtype, shape) / item_size(dtype);
}

class Random final : public ElementSource {
 public:
  Random(DType dtype, std::uint64_t count, std::uint64_t key)
      : ElementSource(count, item_size(dtype)), dtype_(dtype), key_(key) {}

  Inputs inputs() const override { return {}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    fill_random(dtype_, key_, first, count, out);
  }

  DType dtype_;
  std::uint64_t key_;
};

class Constant final : public ElementSource {
 public:
  Constant(DType dtype, std::uint64_t count, Element element)
      : ElementSource(count, item_size(dtype)), element_(element) {}

  Inputs inputs() const override { return {}; }

 private:
  void read_elements(std::uint64_t /*first*/, std::size_t count, std::byte* out) const override {
    const std::size_t total = count * element_size();
    std::copy_n(element_.data(), element_size(), out);
    for (std::size_t filled = element_size(); filled < total; filled *= 2) {
      std::copy_n(out, std::min(filled, total - filled), out + filled);
    }
  }

  Element element_;
};

Tensor constant_tensor(DType dtype, Shape shape, Element element) {
  auto storage = std::make_shared<Constant>(dtype, stored_elements(dtype, shape), element);
  return make_tensor(dtype, std::move(shape), std::move(storage));
}

}  // namespace

Tensor random_tensor(DType dtype, Shape shape, std::uint64_t seed, std::string_view name) {
  auto storage = std::make_shared<Random>(dtype, stored_elements(dtype, shape),
                                          XXH3_64bits_withSeed(name.data(), name.size(), seed));
  return make_tensor(dtype, std::move(shape), std::move(storage));
}

Tensor zeros_tensor(DType dtype, Shape shape) {
  if (dtype == DType::float8_e8m0fnu) fail_usage("{} has no zero", to_string(dtype));
  return constant_tensor(dtype, std::move(shape), {});
}

Tensor ones_tensor(DType dtype, Shape shape) {
  if (!is_numeric(dtype)) fail_usage("{} is not a type of plain numbers", to_string(dtype));
  const std::byte one{1};
  Element element{};
  cast_elements(DType::uint8, &one, component_type(dtype), element.data(), 1);
  return constant_tensor(dtype, std::move(shape), element);
}

}  // namespace ckpt
