#include "sources/concat.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "ckpt/text.h"
#include "model/dtype.h"
#include "model/tensor.h"
#include "sources/element_source.h"
#include "storage/remote/reading/foretelling.h"

namespace ckpt {
namespace {

std::uint64_t at(const Shape& shape, std::size_t axis) {
  return static_cast<std::uint64_t>(shape[axis]);
}

// A piece's elements keep their order in the whole. So those in a range of the whole are one
// stretch of the piece, which this finds: how many of them lie before `position`.
std::uint64_t elements_before(const TensorBox& piece, const Shape& strides,
                              std::uint64_t position) {
  std::uint64_t count = 0;
  std::uint64_t slab = element_count(piece.shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const std::uint64_t index = position / at(strides, axis);
    position %= at(strides, axis);
    if (index < at(piece.offset, axis)) break;
    if (index >= at(piece.offset, axis) + at(piece.shape, axis)) return count + slab;
    slab /= at(piece.shape, axis);
    count += (index - at(piece.offset, axis)) * slab;
  }
  return count;
}

class ConcatenatedBoxes final : public ElementSource, public Foretelling {
 public:
  ConcatenatedBoxes(DType dtype, const Shape& shape, std::vector<TensorBox> pieces)
      : ElementSource(element_count(shape), item_size(dtype)),
        shape_(shape),
        strides_(c_strides(shape)),
        pieces_(std::move(pieces)) {}

  Inputs inputs() const override {
    Inputs all;
    all.reserve(pieces_.size());
    for (const TensorBox& piece : pieces_) all.push_back(piece.bytes.get());
    return all;
  }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    const std::size_t size = element_size();
    for (const TensorBox& piece : pieces_) {
      ckpt::foretell(*piece.bytes,
                     {elements_before(piece, strides_, range.begin / size) * size,
                      elements_before(piece, strides_, divide_up(range.end, size)) * size},
                     ranges);
    }
  }

 private:
  void read_elements(std::uint64_t first, std::size_t count, std::byte* out) const override {
    for (const TensorBox& piece : pieces_) {
      const std::uint64_t begin = elements_before(piece, strides_, first);
      const std::uint64_t end = elements_before(piece, strides_, first + count);
      if (begin < end) read_piece(piece, begin, end, first, out);
    }
  }

  void read_piece(const TensorBox& piece, std::uint64_t begin, std::uint64_t end,
                  std::uint64_t first, std::byte* out) const {
    const std::size_t size = element_size();
    const std::uint64_t run = run_length(piece);
    const auto place = [&](std::uint64_t element) {
      return out + (position_of(piece, element) - first) * size;
    };
    const bool in_place = run * size >= kScratchBytes || begin / run == (end - 1) / run;
    const auto scratch = in_place ? nullptr : make_scratch(kScratchBytes);
    while (begin < end) {
      const std::uint64_t stop =
          std::min(end, in_place ? begin - begin % run + run : begin + kScratchBytes / size);
      piece.bytes->read(begin * size,
                        {in_place ? place(begin) : scratch.get(), (stop - begin) * size});
      for (const std::byte* from = scratch.get(); !in_place && begin < stop;) {
        const std::uint64_t length = std::min(stop - begin, run - begin % run);
        std::memcpy(place(begin), from, length * size);
        from += length * size;
        begin += length;
      }
      begin = stop;
    }
  }

  // How many of its elements at a time are neighbours in the whole too.
  std::uint64_t run_length(const TensorBox& piece) const {
    std::uint64_t run = 1;
    for (std::size_t axis = shape_.size(); axis-- > 0;) {
      run *= at(piece.shape, axis);
      if (piece.shape[axis] != shape_[axis]) break;
    }
    return run;
  }

  std::uint64_t position_of(const TensorBox& piece, std::uint64_t element) const {
    std::uint64_t position = 0;
    for (std::size_t axis = shape_.size(); axis-- > 0;) {
      position += (at(piece.offset, axis) + element % at(piece.shape, axis)) * at(strides_, axis);
      element /= at(piece.shape, axis);
    }
    return position;
  }

  Shape shape_;
  Shape strides_;
  std::vector<TensorBox> pieces_;
};

/// Pieces that are cut only along the first axis. There is one for each tensor and rank of a
/// job, so each costs just a pointer and a number.
class ConcatenatedRows final : public DerivedSource, public Foretelling {
 public:
  explicit ConcatenatedRows(std::vector<TensorBox> pieces) {
    std::ranges::sort(pieces, {}, [](const TensorBox& piece) { return piece.offset[0]; });
    parts_.reserve(pieces.size());
    std::uint64_t end = 0;
    for (TensorBox& piece : pieces) {
      end += piece.bytes->size();
      parts_.push_back({std::move(piece.bytes), end});
    }
  }

  std::uint64_t size() const override { return parts_.back().end; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    for_each_part({offset, offset + out.size()}, [&](const Source& part, ByteRange range) {
      part.read(range.begin, out.first(range.size()));
      out = out.subspan(range.size());
    });
  }

  void foretell(ByteRange range, RemoteRanges& ranges) const override {
    for_each_part(range,
                  [&](const Source& part, ByteRange own) { ckpt::foretell(part, own, ranges); });
  }

  Inputs inputs() const override {
    Inputs all;
    all.reserve(parts_.size());
    for (const Rows& part : parts_) all.push_back(part.bytes.get());
    return all;
  }

 private:
  struct Rows {
    SourcePtr bytes;
    std::uint64_t end;
  };

  template <class Visit>
  void for_each_part(ByteRange range, Visit&& visit) const {
    auto part = std::ranges::upper_bound(parts_, range.begin, {}, &Rows::end);
    for (; range.begin < range.end; ++part) {
      const std::uint64_t start = part->end - part->bytes->size();
      visit(*part->bytes, ByteRange{range.begin - start, std::min(range.end, part->end) - start});
      range.begin = part->end;
    }
  }

  std::vector<Rows> parts_;
};

bool are_rows(const std::vector<TensorBox>& pieces, const Shape& shape) {
  return pieces.size() > 1 && std::ranges::all_of(pieces, [&](const TensorBox& piece) {
           return std::equal(shape.begin() + 1, shape.end(), piece.shape.begin() + 1);
         });
}

void require_inside(const TensorBox& piece, DType dtype, const Shape& shape) {
  bool inside = piece.offset.size() == shape.size() && piece.shape.size() == shape.size();
  for (std::size_t axis = 0; inside && axis < shape.size(); ++axis)
    inside = piece.offset[axis] >= 0 && piece.offset[axis] <= shape[axis] - piece.shape[axis];
  if (!inside) {
    fail_damaged("its piece of shape {} at {} lies outside its shape {}", format_shape(piece.shape),
                 format_shape(piece.offset), format_shape(shape));
  }
  if (piece.bytes->size() != byte_size(dtype, piece.shape)) {
    fail_damaged("its piece at {} has {} bytes, which is not {}", format_shape(piece.offset),
                 piece.bytes->size(), describe(dtype, piece.shape));
  }
}

bool overlap(const TensorBox& a, const TensorBox& b) {
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.offset[axis] >= b.offset[axis] + b.shape[axis] ||
        b.offset[axis] >= a.offset[axis] + a.shape[axis])
      return false;
  }
  return true;
}

// Sweeps along the axis with the most cuts, so that each piece meets few others.
void require_apart(std::vector<TensorBox>& pieces) {
  if (pieces.size() < 2) return;
  if (pieces[0].shape.empty()) fail_damaged("it is a scalar, but has several pieces");
  std::pair<std::size_t, std::size_t> best;
  for (std::size_t axis = 0; axis < pieces[0].shape.size(); ++axis) {
    std::set<std::int64_t> cuts;
    for (const TensorBox& piece : pieces) cuts.insert(piece.offset[axis]);
    best = std::max(best, {cuts.size(), axis});
  }
  const std::size_t axis = best.second;
  std::stable_sort(pieces.begin(), pieces.end(), [&](const TensorBox& a, const TensorBox& b) {
    return a.offset[axis] < b.offset[axis];
  });
  for (auto one = pieces.begin(); one != pieces.end(); ++one) {
    for (auto other = one + 1;
         other != pieces.end() && other->offset[axis] < one->offset[axis] + one->shape[axis];
         ++other) {
      if (overlap(*one, *other))
        fail_damaged("its pieces at {} and {} overlap", format_shape(one->offset),
                     format_shape(other->offset));
    }
  }
}

// The pieces are apart, so a prefix has a gap just when they have fewer elements in it than it has.
void require_no_gap(const std::vector<TensorBox>& pieces, const Shape& shape) {
  const std::uint64_t total = element_count(shape);
  std::uint64_t covered = 0;
  for (const TensorBox& piece : pieces) covered += element_count(piece.shape);
  if (covered == total) return;
  const Shape strides = c_strides(shape);
  std::uint64_t whole_until = 0;
  for (std::uint64_t broken_at = total; broken_at - whole_until > 1;) {
    const std::uint64_t middle = whole_until + (broken_at - whole_until) / 2;
    std::uint64_t before = 0;
    for (const TensorBox& piece : pieces) before += elements_before(piece, strides, middle);
    (before == middle ? whole_until : broken_at) = middle;
  }
  fail_damaged("its pieces leave a gap: {} of the {} elements of {} are in none, first at index {}",
               total - covered, total, format_shape(shape),
               format_shape(unravel(whole_until, shape)));
}

}  // namespace

Tensor concat_boxes(DType dtype, const Shape& shape, std::vector<TensorBox> pieces) {
  element_count(shape);
  std::erase_if(pieces, [](const TensorBox& piece) { return element_count(piece.shape) == 0; });
  for (const TensorBox& piece : pieces) require_inside(piece, dtype, shape);
  require_apart(pieces);
  require_no_gap(pieces, shape);
  if (pieces.size() == 1) return make_tensor(dtype, shape, pieces[0].bytes);
  if (bit_width(dtype) < 8)
    fail_unsupported("pieces of packed {} data cannot be joined", to_string(dtype));
  if (are_rows(pieces, shape))
    return make_tensor(dtype, shape, std::make_shared<ConcatenatedRows>(std::move(pieces)));
  return make_tensor(dtype, shape,
                     std::make_shared<ConcatenatedBoxes>(dtype, shape, std::move(pieces)));
}

Tensor concatenate(const std::vector<Tensor>& parts, std::size_t axis) {
  Shape shape = parts.at(0).shape;
  Shape offset(shape.size());
  std::vector<TensorBox> pieces;
  pieces.reserve(parts.size());
  for (const Tensor& part : parts) {
    pieces.push_back({offset, part.shape, dense_bytes(part)});
    offset[axis] += part.shape[axis];
  }
  shape[axis] = offset[axis];
  return concat_boxes(parts[0].dtype, shape, std::move(pieces));
}

}  // namespace ckpt
