#include "formats/keras/hdf5/library.h"

#include <algorithm>
#include <atomic>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"
#include "model/derived_source.h"
#include "model/tensor.h"
#include "runtime/module_loader.h"
#include "sources/basic.h"
#include "sources/concat.h"
#include "sources/elementwise.h"
#include "storage/remote/reading/foretelling.h"

namespace ckpt::hdf5 {
namespace {

constinit std::atomic<const Library*> opened_library = nullptr;

const Library& library() {
  if (opened_library != nullptr) return *opened_library;
#ifdef CKPT_HDF5_BUILT_IN
  opened_library = ckpt_open_hdf5_1();
#else
  constexpr Module kHdf5{"libckpt_hdf5.so", kOpenLibrary, "CKPT_HDF5_MODULE",
                         "HDF5 is installed (on Debian, libhdf5-dev)"};
  opened_library =
      reinterpret_cast<decltype(&ckpt_open_hdf5_1)>(load_module(kHdf5, "an HDF5 file"))();
#endif
  return *opened_library;
}

void throw_if_failed(const std::optional<Failure>& failure) {
  if (failure)
    fail_at(failure->kind, printable(failure->cause), {}, name_of_path(failure->path),
            failure->code);
}

/// What the boxes of one dataset share.
struct StoredDataset {
  SourcePtr file;
  std::string path;
  std::shared_ptr<InflationSpool> spool;
};

class UnpackedBox final : public DerivedSource, public Foretelling {
 public:
  UnpackedBox(std::shared_ptr<const StoredDataset> dataset, Shape offset, Shape shape, DType dtype)
      : dataset_(std::move(dataset)),
        offset_(std::move(offset)),
        shape_(std::move(shape)),
        size_(byte_size(dtype, shape_)) {}

  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    const std::uint64_t start = spooled();
    dataset_->spool->file().read_at(out, start + offset);
  }
  // Only HDF5 knows where the chunks are.
  void foretell(ByteRange /*range*/, RemoteRanges& /*ranges*/) const override {}
  Inputs inputs() const override { return {dataset_->file.get()}; }

 private:
  std::uint64_t spooled() const {
    const std::lock_guard lock(mutex_);
    if (spooled_at_) return *spooled_at_;
    const std::uint64_t start = dataset_->spool->reserve(size_);
    throw_if_failed(library().read(
        *dataset_->file, dataset_->path, offset_, shape_,
        [&](std::span<const std::byte> bytes) { dataset_->spool->file().write_at(bytes, start); }));
    return spooled_at_.emplace(start);
  }

  std::shared_ptr<const StoredDataset> dataset_;
  Shape offset_;
  Shape shape_;
  std::uint64_t size_;
  mutable std::mutex mutex_;
  mutable std::optional<std::uint64_t> spooled_at_;
};

// Whole chunks, so that each is unpacked once. HDF5 needs some kilobytes for each.
Shape box_shape(const Dataset& dataset) {
  constexpr std::uint64_t kMostChunks = 512;
  Shape box = dataset.chunk;
  auto room = static_cast<std::int64_t>(
      std::clamp<std::uint64_t>(4 * kMiB / byte_size(*dataset.dtype, box), 1, kMostChunks));
  for (std::size_t axis = box.size(); axis-- > 0;) {
    const std::int64_t chunks = std::min(room, (dataset.shape[axis] - 1) / box[axis] + 1);
    box[axis] *= chunks;
    room /= chunks;
  }
  return box;
}

SourcePtr unpacked_bytes(const Dataset& dataset,
                         const std::shared_ptr<const StoredDataset>& stored) {
  const Shape step = box_shape(dataset);
  Shape grid = dataset.shape;
  for (std::size_t axis = 0; axis < grid.size(); ++axis)
    grid[axis] = (grid[axis] - 1) / step[axis] + 1;
  std::vector<TensorBox> boxes(element_count(grid));
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    TensorBox& box = boxes[i];
    box.offset = unravel(i, grid);
    for (std::size_t axis = 0; axis < grid.size(); ++axis) {
      box.offset[axis] *= step[axis];
      box.shape.push_back(std::min(step[axis], dataset.shape[axis] - box.offset[axis]));
    }
    box.bytes = std::make_shared<UnpackedBox>(stored, box.offset, box.shape, *dataset.dtype);
  }
  return concat_boxes(*dataset.dtype, dataset.shape, std::move(boxes)).storage;
}

}  // namespace

Listing list_file(const Source& file, const Wanted& wanted) {
  Listing listing;
  throw_if_failed(library().list(file, wanted, listing));
  return listing;
}

std::string name_of_path(std::string path) {
  std::ranges::replace(path, '/', '.');
  return path;
}

Tensor dataset_tensor(const SourcePtr& file, const Object& object,
                      const std::shared_ptr<InflationSpool>& spool) {
  const Dataset& dataset = *object.dataset;
  const std::uint64_t size = byte_size(*dataset.dtype, dataset.shape);
  SourcePtr bytes =
      size == 0 ? memory_source({})
      : dataset.offset
          ? slice(file, *dataset.offset, size)
          : unpacked_bytes(
                dataset, std::make_shared<StoredDataset>(StoredDataset{file, object.path, spool}));
  if (dataset.is_big_endian) bytes = byte_swapped(std::move(bytes), *dataset.dtype);
  return make_tensor(*dataset.dtype, dataset.shape, std::move(bytes));
}

}  // namespace ckpt::hdf5
