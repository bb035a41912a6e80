#include <algorithm>
#include <atomic>

#include "base/crc32.h"
#include "base/text.h"
#include "runtime/workers.h"
#include "sources/checksummed.h"
#include "sources/elementwise.h"
#include "sources/generated.h"
#include "sources/latin1_text.h"
#include "support/helpers.h"
#include "support/property.h"

namespace ckpt::test {
namespace {

std::string random_bytes(std::int64_t size) {
  return bytes_in(random_tensor(DType::uint8, {size}, 1, "bytes"));
}

std::string element_at(const Tensor& tensor, const std::string& storage, std::uint64_t position) {
  std::int64_t at = tensor.offset;
  const Shape index = unravel(position, tensor.shape);
  for (std::size_t axis = 0; axis < index.size(); ++axis) at += index[axis] * tensor.strides[axis];
  return storage.substr(static_cast<std::size_t>(at) * item_size(tensor.dtype),
                        item_size(tensor.dtype));
}

void require_any_range(const Source& source, const std::string& wanted) {
  require(source.size() == wanted.size(), "the size is wrong");
  require(read_string(source, 0, wanted.size()) == wanted, "the whole is wrong");
  const auto size = static_cast<std::int64_t>(wanted.size());
  const std::int64_t begin = pick(0, size);
  const auto count = static_cast<std::size_t>(pick(0, size - begin));
  require(read_string(source, static_cast<std::size_t>(begin), count) ==
              wanted.substr(static_cast<std::size_t>(begin), count),
          "a range is wrong");
}

class Counted final : public Source {
 public:
  explicit Counted(std::string bytes) : inner_(memory_source(std::move(bytes))) {}
  std::uint64_t size() const override { return inner_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    ++reads;
    bytes_read += out.size();
    inner_->read(offset, out);
  }

  mutable std::atomic<std::uint64_t> reads = 0;
  mutable std::atomic<std::uint64_t> bytes_read = 0;

 private:
  SourcePtr inner_;
};

}  // namespace

TEST_CASE("Any range of any view reads as its elements in C order") {
  check_property(300, [] {
    Tensor tensor;
    tensor.dtype = pick_from(
        std::vector{DType::uint8, DType::int16, DType::float32, DType::int64, DType::complex128});
    const std::int64_t rank = pick(0, 4);
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      tensor.shape.push_back(pick(0, rank <= 2 ? 140 : 7));
      tensor.strides.push_back(pick_from(Shape{0, 1, 1, 2, 7, 140, 3000}));
    }
    tensor.offset = pick(0, 5);
    const std::string storage = random_bytes(
        static_cast<std::int64_t>((spanned_elements(tensor) + 5) * item_size(tensor.dtype)));
    tensor.storage = memory_source(storage);
    std::string wanted;
    for (std::uint64_t i = 0; i < element_count(tensor.shape); ++i)
      wanted += element_at(tensor, storage, i);
    require_any_range(*dense_bytes(tensor), wanted);
  });
}

TEST_CASE("A large transposed view is read once and in long pieces") {
  for (const Shape& shape : {Shape{301, 20011}, Shape{301, 151, 133}}) {
    const auto storage = random_bytes(static_cast<std::int64_t>(byte_size(DType::float32, shape)));
    const auto counted = std::make_shared<Counted>(storage);
    const Tensor tensor{DType::float32, shape, fortran_strides(shape), 0, counted};
    const SourcePtr dense = dense_bytes(tensor);
    std::string out(storage.size(), '\0');
    constexpr std::size_t kBlock = 1'000'003;
    parallel_for({.threads = 3}, divide_up(out.size(), kBlock), [&](std::size_t block, unsigned) {
      dense->read(block * kBlock,
                  writable_bytes(out).subspan(block * kBlock,
                                              std::min(kBlock, out.size() - block * kBlock)));
    });
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < out.size() / 4; i += 97)
      wrong += out.substr(4 * i, 4) != element_at(tensor, storage, i) ? 1U : 0U;
    CHECK(wrong == 0);
    CHECK(counted->bytes_read < storage.size() * 11 / 10);
    CHECK(counted->reads < storage.size() / 1000);
  }
}

TEST_CASE("A permuted view is not read again for every small block") {
  const std::string storage = random_bytes(8 << 20);
  const std::pair<Shape, Shape> views[] = {{{256, 2048, 4}, {4, 1024, 1}},
                                           {{1024, 2048}, {1, 1024}},
                                           {{16, 131072}, {1, 16}},
                                           {{128, 1820, 9}, {9, 1152, 1}},
                                           {{64, 32, 2, 512}, {2, 65536, 1, 128}},
                                           {{500, 2048}, {2, 1024}}};
  for (const auto& [shape, strides] : views) {
    // Those of a cast, and those of a reader that takes a row at a time.
    for (const std::size_t block : {std::size_t{131'072}, std::size_t{10'001}}) {
      const auto counted = std::make_shared<Counted>(storage);
      const Tensor tensor{DType::float32, shape, strides, 0, counted};
      const SourcePtr dense = dense_bytes(tensor);
      std::string out(dense->size(), '\0');
      parallel_for({.threads = 3}, divide_up(out.size(), block), [&](std::size_t i, unsigned) {
        dense->read(i * block, writable_bytes(out).subspan(
                                   i * block, std::min(block, out.size() - i * block)));
      });
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < out.size() / 4; i += 997)
        wrong += out.substr(4 * i, 4) != element_at(tensor, storage, i) ? 1U : 0U;
      INFO(format_shape(shape) << " in blocks of " << block);
      CHECK(wrong == 0);
      CHECK(counted->bytes_read + 4096 * counted->reads <
            storage.size() * (block > 65536 ? 6 : 14));
    }
  }
}

TEST_CASE("A range of a transposed view that cuts rows takes one read for each column") {
  const auto storage = std::make_shared<Counted>(random_bytes(2'000'000));
  const Tensor view = transposed(make_tensor(DType::uint8, {100, 20'000}, storage));
  const std::string found = read_string(*dense_bytes(view), 1030, 50'050);
  CHECK(storage->reads == 100);
  const std::string stored = read_string(*storage, 0, storage->size());
  std::string wanted;
  for (std::size_t i = 0; i < found.size(); ++i) wanted += element_at(view, stored, 1030 + i);
  CHECK((found == wanted));
}

TEST_CASE("Protocol 2 text converts both ways from any offset") {
  check_property(40, [] {
    const std::string bytes = random_bytes(pick_from(Shape{0, 1, 15, 33, 65536, 200001}));
    const std::string text = latin1_to_utf8(bytes);
    require_any_range(*latin1_encoded(memory_source(bytes), {}), text);
    require_any_range(*latin1_decoded(memory_source(text), bytes.size()), bytes);
  });
  for (const std::string text : {"a\xC4\x80", "a\xC3z", "a\x80", "ab\xC3"}) {
    CHECK_FAILS(read_string(*latin1_decoded(memory_source(text), 2), 0, 2), "damaged");
  }
}

TEST_CASE("Casts and byte swaps and random data read the same from any offset") {
  check_property(40, [] {
    const Tensor tensor = random_tensor(DType::float32, {pick(1, 300), 200}, 7, "w");
    require_any_range(*tensor.storage, bytes_in(tensor));
    const Tensor flipped = make_tensor(DType::float32, transposed(tensor).shape,
                                       memory_source(bytes_in(transposed(tensor))));
    require_any_range(*dense_bytes(cast_tensor(transposed(tensor), DType::float16, {})),
                      bytes_in(cast_tensor(flipped, DType::float16, {})));
    std::string swapped = bytes_in(tensor);
    for (auto at = swapped.begin(); at != swapped.end(); at += 4) std::reverse(at, at + 4);
    require_any_range(*byte_swapped(tensor.storage, DType::complex64), swapped);
  });
}

TEST_CASE("A CRC is checked by reading only what nobody read") {
  const std::string bytes = random_bytes(3'000'000);
  for (const std::uint32_t damage : {0U, 1U}) {
    const auto counted = std::make_shared<Counted>(bytes);
    const ChecksummedSource source(counted, crc32_of(bytes_of(bytes)) ^ damage, "record");
    read_string(source, 2'000'000, 500'000);
    read_string(source, 100'000, 2'000'000);
    counted->bytes_read = 0;
    CHECK(ChecksummedSource::find_damaged({&source}, {}).size() == damage);
    CHECK(counted->bytes_read == 600'000);
  }
  CHECK(crc32_of(bytes_of("123456789")) == 0xCBF43926);
}

}  // namespace ckpt::test
