#include "sources/quantized/unpacked.h"

#include <algorithm>
#include <numeric>

#include "base/bytes.h"
#include "model/tensor.h"
#include "sources/element_source.h"

namespace ckpt {
namespace {

constexpr std::size_t kFieldBatch = kScratchBytes / sizeof(float);

class UnpackedRows final : public ElementSource {
 public:
  UnpackedRows(SourcePtr bytes, std::uint64_t count, std::uint64_t columns, PackedFields fields)
      : ElementSource(count, sizeof(float)),
        bytes_(std::move(bytes)),
        fields_(std::move(fields)),
        columns_(columns),
        row_bytes_(count == 0 ? 0 : bytes_->size() / (count / columns)) {
    // Rows without padding are read as one.
    if (row_bytes_ * 8 != columns_ * fields_.bits) return;
    columns_ = count;
    row_bytes_ = bytes_->size();
  }

  Inputs inputs() const override {
    Inputs all = {bytes_.get()};
    if (fields_.table) all.push_back(fields_.table.get());
    return all;
  }

 private:
  using Table = std::array<float, 256>;

  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    Table table;
    const std::span<float> used = std::span(table).first(std::size_t{1} << fields_.bits);
    if (fields_.table) {
      fields_.table->read(0, std::as_writable_bytes(used));
    } else {
      std::iota(used.begin(), used.end(), fields_.lowest);
    }
    // Eight fields fill whole bytes. A piece may begin and end inside such a group, which is then
    // loaded as eight bytes.
    const auto scratch = make_scratch(std::min(count, kFieldBatch) + 32);
    while (count > 0) {
      const std::uint64_t column = first % columns_;
      const std::size_t size = std::min<std::uint64_t>({count, kFieldBatch, columns_ - column});
      const std::uint64_t begin = column / 8 * fields_.bits;
      const std::size_t length =
          std::min(divide_up(column + size, 8) * fields_.bits, row_bytes_) - begin;
      bytes_->read(first / columns_ * row_bytes_ + begin, {scratch.get(), length});
      std::fill_n(scratch.get() + length, 8, std::byte{0});
      decode(scratch.get(), column % 8, size, table, out);
      first += size;
      count -= size;
      out += size * sizeof(float);
    }
  }

  void decode(const std::byte* in, std::size_t skipped, std::size_t count, const Table& table,
              std::byte* out) const {
    const unsigned bits = fields_.bits;
    const std::uint64_t mask = (1U << bits) - 1;
    std::array<unsigned, 8> shifts{};
    for (std::size_t i = 0; i < 8; ++i) shifts[i] = fields_.order[i] * bits;
    for (; count > 0; in += bits, skipped = 0) {
      const auto group = load<std::uint64_t>(in);
      const std::size_t size = std::min(count, 8 - skipped);
      const auto put = [&](std::size_t to, std::size_t from) {
        store(out + to * sizeof(float), table[group >> shifts[from] & mask]);
      };
      if (size == 8) {
        for (std::size_t i = 0; i < 8; ++i) put(i, i);
      } else {
        for (std::size_t i = 0; i < size; ++i) put(i, skipped + i);
      }
      out += size * sizeof(float);
      count -= size;
    }
  }

  SourcePtr bytes_;
  PackedFields fields_;
  std::uint64_t columns_;
  std::uint64_t row_bytes_;
};

class UnpackedColumns final : public ElementSource {
 public:
  UnpackedColumns(const Tensor& words, const Shape& shape, unsigned bits, float lowest)
      : ElementSource(element_count(shape), sizeof(float)),
        words_(dense_bytes(words)),
        word_rows_(static_cast<std::uint64_t>(words.shape[shape.size() - 2])),
        rows_(static_cast<std::uint64_t>(shape[shape.size() - 2])),
        columns_(static_cast<std::uint64_t>(shape.back())),
        bits_(bits),
        lowest_(lowest) {}

  Inputs inputs() const override { return {words_.get()}; }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    const std::size_t most = std::min<std::uint64_t>({count, columns_, kFieldBatch / 2});
    const auto words = std::make_unique_for_overwrite<std::uint32_t[]>(2 * most);
    const auto fetch = [&](std::uint64_t word, std::size_t size, std::uint32_t* to) {
      words_->read(word * sizeof(*to), std::as_writable_bytes(std::span(to, size)));
    };
    // Several rows in turn come from the same words.
    std::pair<std::uint64_t, std::size_t> held;
    while (count > 0) {
      const std::uint64_t row = first / columns_;
      const std::uint64_t column = first % columns_;
      const std::size_t size = std::min<std::uint64_t>({count, most, columns_ - column});
      const std::uint64_t bit = row % rows_ * bits_;
      const std::uint64_t word = (row / rows_ * word_rows_ + bit / 32) * columns_ + column;
      if (held != std::pair(word, size)) fetch(word, size, words.get());
      held = {word, size};
      const auto shift = static_cast<unsigned>(bit % 32);
      // A field may go on in the word below.
      const bool straddles = shift + bits_ > 32;
      if (straddles) fetch(word + columns_, size, words.get() + most);
      decode(words.get(), straddles ? words.get() + most : nullptr, shift, size, out);
      first += size;
      count -= size;
      out += size * sizeof(float);
    }
  }

  void decode(const std::uint32_t* words, const std::uint32_t* below, unsigned shift,
              std::size_t count, std::byte* out) const {
    const std::uint32_t mask = (1U << bits_) - 1;
    const float lowest = lowest_;
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint32_t rest = below != nullptr ? below[i] << (32 - shift) : 0;
      const auto field = static_cast<std::int32_t>((words[i] >> shift | rest) & mask);
      store(out + i * sizeof(float), static_cast<float>(field) + lowest);
    }
  }

  SourcePtr words_;
  std::uint64_t word_rows_;
  std::uint64_t rows_;
  std::uint64_t columns_;
  unsigned bits_;
  float lowest_;
};

}  // namespace

Tensor unpack_rows(SourcePtr bytes, const Shape& shape, PackedFields fields) {
  return make_tensor(
      DType::float32, shape,
      std::make_shared<UnpackedRows>(std::move(bytes), element_count(shape),
                                     static_cast<std::uint64_t>(shape.back()), std::move(fields)));
}

Tensor unpack_columns(const Tensor& words, std::int64_t rows, unsigned bits, float lowest) {
  Shape shape = words.shape;
  shape[shape.size() - 2] = rows;
  return make_tensor(DType::float32, shape,
                     std::make_shared<UnpackedColumns>(words, shape, bits, lowest));
}

}  // namespace ckpt
