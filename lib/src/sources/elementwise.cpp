#include "sources/elementwise.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "kernels/cast.h"
#include "kernels/measure.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

template <class T, class Change>
void change_each(std::byte* data, std::size_t count, Change change) {
  for (std::size_t i = 0; i < count; ++i) {
    store(data + i * sizeof(T), static_cast<T>(change(load<T>(data + i * sizeof(T)))));
  }
}

class ByteSwapped final : public ElementSource {
 public:
  ByteSwapped(SourcePtr storage, std::size_t width)
      : ElementSource(storage->size() / width, width), storage_(std::move(storage)) {}

  Inputs inputs() const override { return {storage_.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    storage_->read(first * element_size(), {out, count * element_size()});
    if (element_size() == 2) {
      change_each<std::uint16_t>(out, count, [](auto x) { return __builtin_bswap16(x); });
    } else if (element_size() == 4) {
      change_each<std::uint32_t>(out, count, [](auto x) { return __builtin_bswap32(x); });
    } else {
      change_each<std::uint64_t>(out, count, [](auto x) { return __builtin_bswap64(x); });
    }
  }

  SourcePtr storage_;
};

class SignsApplied final : public ElementSource {
 public:
  SignsApplied(SourcePtr storage, DType dtype, bool conjugate, bool negate)
      : ElementSource(storage->size() / item_size(dtype), item_size(dtype)),
        storage_(std::move(storage)),
        dtype_(dtype),
        flip_first_(negate),
        flip_second_(family(dtype) == Family::complex && conjugate != negate) {}

  Inputs inputs() const override { return {storage_.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::size_t size = element_size();
    const std::size_t part = item_size(component_type(dtype_));
    const bool inexact = is_inexact(dtype_);
    storage_->read(first * size, {out, count * size});
    for (std::byte* element = out; element != out + count * size; element += size) {
      if (inexact) {
        if (flip_first_) element[part - 1] ^= std::byte{0x80};
        if (flip_second_) element[size - 1] ^= std::byte{0x80};
      } else if (flip_first_) {
        std::uint64_t number = 0;
        std::memcpy(&number, element, size);
        number = -number;
        std::memcpy(element, &number, size);
      }
    }
  }

  SourcePtr storage_;
  DType dtype_;
  bool flip_first_;
  bool flip_second_;
};

class CheckedBools final : public ElementSource {
 public:
  CheckedBools(SourcePtr bytes, std::string name)
      : ElementSource(bytes->size(), 1), bytes_(std::move(bytes)), name_(std::move(name)) {}

  Inputs inputs() const override { return {bytes_.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    bytes_->read(first, {out, count});
    if (std::all_of(out, out + count, [](std::byte each) { return each <= std::byte{1}; })) return;
    fail_at(ErrorKind::unsupported, "it has bytes other than 0 and 1, which are no bools", {},
            name_);
  }

  SourcePtr bytes_;
  std::string name_;
};

class Cast final : public ElementSource {
 public:
  Cast(SourcePtr elements, DType from, DType to, CastOptions options)
      : ElementSource(elements->size() / item_size(from), item_size(to)),
        elements_(std::move(elements)),
        from_(from),
        to_(to),
        options_(std::move(options)) {}

  std::optional<CastOutcome> outcome() const {
    if (!options_.watched) return std::nullopt;
    return gave_nonzero_   ? CastOutcome::nonzero
           : took_nonzero_ ? CastOutcome::zeroed
                           : CastOutcome::zeros;
  }

  Inputs inputs() const override { return {elements_.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::size_t in_size = item_size(from_);
    const std::size_t step = std::min(count, kScratchBytes / in_size);
    const auto scratch = make_scratch(step * in_size);
    for (std::size_t done = 0; done < count; done += step) {
      const std::size_t batch = std::min(step, count - done);
      elements_->read((first + done) * in_size, {scratch.get(), batch * in_size});
      if (!cast_elements(from_, scratch.get(), to_, out + done * element_size(), batch) &&
          !options_.allow_overflow) {
        fail_overflow(scratch.get());
      }
      if (options_.watched && !gave_nonzero_) {
        watch({scratch.get(), batch * in_size},
              {out + done * element_size(), batch * element_size()});
      }
    }
  }

  // Ordinary data settles it with its first elements, and is not looked at again.
  void watch(std::span<const std::byte> in, std::span<const std::byte> out) const {
    if (!is_zero(to_, out)) {
      gave_nonzero_ = true;
    } else if (!took_nonzero_ && !is_zero(from_, in)) {
      took_nonzero_ = true;
    }
  }

  static bool is_zero(DType dtype, std::span<const std::byte> data) {
    const bool no_bits =
        data[0] == std::byte{0} && std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0;
    // Minus zero has a bit, and to float8_e8m0fnu no bits are a number.
    return (no_bits && dtype != DType::float8_e8m0fnu) || all_zero(component_type(dtype), data);
  }

  [[noreturn]] void fail_overflow(const std::byte* in) const {
    const DType from = component_type(from_);
    std::byte ignored[8];
    while (cast_elements(from, in, component_type(to_), ignored, 1)) in += item_size(from);
    double value = 0;
    widen_to_double(from, in, &value, 1);
    fail_at(ErrorKind::unsupported,
            say("the value {:.9g} overflows {}", value, to_string(to_),
                advice("cast this tensor to a wider dtype"), use({Option::allow_overflow})),
            {}, options_.name);
  }

  SourcePtr elements_;
  DType from_;
  DType to_;
  CastOptions options_;
  mutable std::atomic<bool> took_nonzero_ = false;
  mutable std::atomic<bool> gave_nonzero_ = false;
};

// Whether the view holds each element of its span once, in whatever order.
bool is_permutation(const Tensor& tensor) {
  std::vector<std::size_t> order(tensor.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](std::size_t a, std::size_t b) { return tensor.strides[a] < tensor.strides[b]; });
  std::int64_t expected = 1;
  for (const std::size_t axis : order) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return expected > 0;
}

}  // namespace

SourcePtr byte_swapped(SourcePtr storage, DType dtype) {
  const std::size_t width = item_size(component_type(dtype));
  if (width == 1) return storage;
  return std::make_shared<ByteSwapped>(std::move(storage), width);
}

SourcePtr with_signs_applied(SourcePtr storage, DType dtype, bool conjugate, bool negate) {
  return std::make_shared<SignsApplied>(std::move(storage), dtype, conjugate, negate);
}

Tensor checked_bools(const Tensor& tensor, std::string name) {
  return make_tensor(tensor.dtype, tensor.shape,
                     std::make_shared<CheckedBools>(dense_bytes(tensor), std::move(name)));
}

Tensor cast_tensor(const Tensor& tensor, DType to, CastOptions options) {
  if (tensor.dtype == to) return tensor;
  // Casting beneath a transposition leaves that the large reads it needs, and less data to move.
  const bool beneath = is_permutation(tensor);
  SourcePtr elements =
      beneath ? slice(tensor.storage,
                      static_cast<std::uint64_t>(tensor.offset) * item_size(tensor.dtype),
                      byte_size(tensor))
              : dense_bytes(tensor);
  return {to, tensor.shape, beneath ? tensor.strides : c_strides(tensor.shape), 0,
          std::make_shared<Cast>(std::move(elements), tensor.dtype, to, std::move(options))};
}

std::optional<CastOutcome> cast_outcome(const Tensor& tensor) {
  const auto* cast = dynamic_cast<const Cast*>(tensor.storage.get());
  return cast != nullptr ? cast->outcome() : std::nullopt;
}

}  // namespace ckpt
