#include "sources/gather.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "model/tensor.h"
#include "runtime/job.h"
#include "sources/element_source.h"
#include "storage/range_reader.h"

namespace ckpt {
namespace {

void assign_dense_out_strides(std::span<Axis> axes) {
  std::uint64_t stride = 1;
  for (std::size_t i = axes.size(); i-- > 0;) {
    axes[i].out_stride = stride;
    stride *= axes[i].extent;
  }
}

// Drops axes of one element and fuses neighbours that run on from each other.
std::vector<Axis> simplified_axes(const Tensor& tensor) {
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    const Axis axis{static_cast<std::uint64_t>(tensor.shape[i]),
                    static_cast<std::uint64_t>(tensor.strides[i])};
    if (axis.extent == 1) continue;
    if (!axes.empty() && axes.back().in_stride == axis.in_stride * axis.extent) {
      axes.back() = {axes.back().extent * axis.extent, axis.in_stride};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

bool lies_further_apart(const Axis& a, const Axis& b) {
  return a.in_stride > b.in_stride;
}

std::uint64_t elements_spanned_by(std::span<const Axis> axes) {
  std::uint64_t span = 1;
  for (const Axis& axis : axes) span += (axis.extent - 1) * axis.in_stride;
  return span;
}

// Cuts a box in two along one axis. `take` gets each part, and its offsets in the whole.
template <class Take>
void for_each_half(std::vector<Axis> axes, std::size_t cut, const Take& take) {
  const Axis whole = axes[cut];
  const std::uint64_t half = axes[cut].extent = std::bit_floor(whole.extent - 1);
  take(axes, 0, 0);
  axes[cut].extent = whole.extent - half;
  take(std::move(axes), half * whole.in_stride, half * whole.out_stride);
}

/// The inner axes that lie so close together that one read takes them all.
struct Run {
  /// The axes are sorted by their stride in the storage, largest first.
  Run(std::span<const Axis> axes, std::size_t item_size) : outer(axes.size()) {
    for (; outer > 0 && axes[outer - 1].in_stride <= length + kReadCostBytes / item_size; --outer)
      length += (axes[outer - 1].extent - 1) * axes[outer - 1].in_stride;
  }

  std::size_t outer;  ///< How many axes it leaves.
  std::uint64_t length = 1;
};

}  // namespace

Gather::Gather(const Tensor& tensor)
    : storage_(tensor.storage),
      offset_(static_cast<std::uint64_t>(tensor.offset)),
      item_size_(item_size(tensor.dtype)),
      axes_(simplified_axes(tensor)) {
  // Subtracting one puts the zero strides of expanded axes last.
  const auto fastest = std::min_element(
      axes_.begin(), axes_.end(),
      [](const Axis& a, const Axis& b) { return a.in_stride - 1 < b.in_stride - 1; });
  take_row_axes(static_cast<std::size_t>(fastest - axes_.begin()) + 1);
}

Gather Gather::with_row_axes(std::size_t count) const {
  Gather other = *this;
  other.take_row_axes(count);
  return other;
}

void Gather::take_row_axes(std::size_t count) {
  row_axes_ = count;
  rows_ = columns_ = 1;
  assign_dense_out_strides(std::span(axes_).first(row_axes_));
  assign_dense_out_strides(std::span(axes_).subspan(row_axes_));
  for (std::size_t i = 0; i < axes_.size(); ++i)
    (i < row_axes_ ? rows_ : columns_) *= axes_[i].extent;
}

double Gather::cost(std::uint64_t rows, std::uint64_t columns) const {
  std::vector<Axis> box;
  double elements = 1;
  for (std::size_t i = axes_.size(); i-- > 0;) {
    std::uint64_t& left = i < row_axes_ ? rows : columns;
    const std::uint64_t extent = std::min(axes_[i].extent, left);
    if (extent > 1) box.push_back({extent, axes_[i].in_stride});
    elements *= static_cast<double>(extent);
    left = divide_up(left, extent);
  }
  std::sort(box.begin(), box.end(), lies_further_apart);
  const Run run(box, item_size_);
  auto bytes = static_cast<double>(run.length * item_size_ + kReadCostBytes);
  for (const Axis& axis : std::span(box).first(run.outer))
    bytes *= static_cast<double>(axis.extent);
  return bytes / (elements * static_cast<double>(item_size_));
}

double Gather::cost(std::uint64_t count) const {
  return cost(divide_up(count, columns_), std::min(count, columns_));
}

// Cuts a range into boxes, each as large as its start's alignment and the range's end allow.
std::vector<Gather::Box> Gather::boxes_of(std::span<const Axis> axes, Positions range) {
  if (axes.empty()) return {Box{}};
  std::vector<Box> boxes;
  for (std::uint64_t at = range.begin; at < range.end;) {
    std::size_t outer = 0;
    while (at % axes[outer].out_stride != 0 || axes[outer].out_stride > range.end - at) ++outer;
    Box box{0, at - range.begin, {axes.begin() + static_cast<std::ptrdiff_t>(outer), axes.end()}};
    for (const Axis& axis : axes)
      box.in_offset += at / axis.out_stride % axis.extent * axis.in_stride;
    Axis& cut = box.axes[0];
    cut.extent =
        std::min(cut.extent - at / cut.out_stride % cut.extent, (range.end - at) / cut.out_stride);
    at += cut.extent * cut.out_stride;
    boxes.push_back(std::move(box));
  }
  return boxes;
}

// A range may begin and end inside a row. Cut at those two columns it is three blocks, and no
// column's run in the storage is read twice.
void Gather::read(Positions range, std::byte* out) const {
  const std::uint64_t begin_column = range.begin % columns_;
  const std::uint64_t end_column = range.end % columns_;
  const auto [left, right] = std::minmax(begin_column, end_column);
  for (const Positions strip : {Positions{0, left}, {left, right}, {right, columns_}}) {
    const Positions rows{range.begin / columns_ + (strip.begin < begin_column ? 1 : 0),
                         range.end / columns_ + (strip.begin < end_column ? 1 : 0)};
    if (strip.size() == 0 || rows.begin >= rows.end) continue;
    read_block(rows, strip, out + (rows.begin * columns_ + strip.begin - range.begin) * item_size_,
               columns_);
  }
}

void Gather::read_block(Positions rows, Positions columns, std::byte* out,
                        std::uint64_t pitch) const {
  const auto scratch = make_scratch(kScratchBytes);
  const std::vector<Box> column_boxes = boxes_of(std::span(axes_).subspan(row_axes_), columns);
  for (Box& row_box : boxes_of(std::span(axes_).first(row_axes_), rows)) {
    for (Axis& axis : row_box.axes) axis.out_stride *= pitch;
    for (const Box& column_box : column_boxes) {
      std::vector<Axis> axes = row_box.axes;
      axes.insert(axes.end(), column_box.axes.begin(), column_box.axes.end());
      std::sort(axes.begin(), axes.end(), lies_further_apart);
      const std::uint64_t position = row_box.out_offset * pitch + column_box.out_offset;
      const auto take = is_worth_mapping(axes) ? &Gather::map_box : &Gather::read_box;
      (this->*take)(offset_ + row_box.in_offset + column_box.in_offset, std::move(axes),
                    out + position * item_size_, scratch.get());
    }
  }
}

// Mapping a page costs about an eighth of copying it, but its gaps are mapped too.
bool Gather::is_worth_mapping(std::span<const Axis> axes) const {
  std::uint64_t wanted = 1;
  for (const Axis& axis : axes) wanted *= axis.extent;
  return job_context().may_map && wanted * item_size_ >= 2 * kScratchBytes &&
         elements_spanned_by(axes) / 8 <= wanted && place_of(*storage_, 0);
}

// Straight from the page cache, a window at a time. The axes are sorted as for `read_box`.
void Gather::map_box(std::uint64_t in_offset, std::vector<Axis> axes, std::byte* out,
                     std::byte* scratch) const {
  constexpr std::uint64_t kWindow = 2 * kMiB;
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  const std::uint64_t begin = in_offset * item_size_;
  const std::uint64_t size = elements_spanned_by(axes) * item_size_;
  if (size > kWindow) {
    return for_each_half(
        std::move(axes), 0, [&](std::vector<Axis> half, std::uint64_t from, std::uint64_t to) {
          map_box(in_offset + from, std::move(half), out + to * item_size_, scratch);
        });
  }
  const auto copy = [&](const std::byte* window) { copy_strided(window, out, axes, item_size_); };
  if (!look_in_cache(*storage_, {begin, begin + size}, copy))
    read_box(in_offset, std::move(axes), out, scratch);
}

// The axes are sorted by their stride in the storage, largest first.
void Gather::read_box(std::uint64_t in_offset, std::vector<Axis> axes, std::byte* out,
                      std::byte* scratch) const {
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  const auto [outer, run] = Run(axes, item_size_);
  std::vector<Axis> packed = axes;
  std::vector<Axis> runs(axes.begin(), axes.begin() + static_cast<std::ptrdiff_t>(outer));
  std::uint64_t needed = run;
  for (std::size_t i = outer; i-- > 0 && needed * item_size_ <= kScratchBytes;) {
    packed[i].in_stride = runs[i].out_stride = needed;
    needed *= axes[i].extent;
  }
  if (needed * item_size_ <= kScratchBytes) {
    read_runs(in_offset, runs, run, scratch);
    copy_strided(scratch, out, packed, item_size_);
    return;
  }
  // Halve the box: along the storage while runs are long, so that tiles stay wide enough to write.
  constexpr std::uint64_t kLongRunBytes = 4 * kKiB;
  const bool has_long_runs = run * item_size_ > kLongRunBytes && axes.back().in_stride > 0 &&
                             axes.back().extent * item_size_ > kLongRunBytes;
  const std::size_t cut = has_long_runs ? axes.size() - 1 : 0;
  for_each_half(std::move(axes), cut,
                [&](std::vector<Axis> half, std::uint64_t from, std::uint64_t to) {
                  read_box(in_offset + from, std::move(half), out + to * item_size_, scratch);
                });
}

void Gather::read_runs(std::uint64_t in_offset, std::span<const Axis> outer, std::uint64_t run,
                       std::byte* scratch) const {
  if (outer.empty()) return storage_->read(in_offset * item_size_, {scratch, run * item_size_});
  for (std::uint64_t i = 0; i < outer[0].extent; ++i) {
    read_runs(in_offset + i * outer[0].in_stride, outer.subspan(1), run,
              scratch + i * outer[0].out_stride * item_size_);
  }
}

}  // namespace ckpt
