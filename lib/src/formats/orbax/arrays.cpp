#include "formats/orbax/arrays.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/text.h"
#include "sources/basic.h"
#include "sources/generated.h"
#include "sources/views.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kMostChunks = 65'536;  // Of one array, and absent ones of a tree.
constexpr std::uint64_t kIndexEntryBytes = 16;

// The array of a lone value has no name, and lies at the top.
std::string key_below(const std::string& name, std::string_view key) {
  return name.empty() ? std::string(key) : fmt::format("{}/{}", name, key);
}

/// How many boxes it takes along each axis to cover `whole`.
Shape grid_of(const Shape& whole, const Shape& box) {
  Shape grid;
  for (std::size_t axis = 0; axis < whole.size(); ++axis)
    grid.push_back(whole[axis] / box[axis] + (whole[axis] % box[axis] != 0 ? 1 : 0));
  return grid;
}

std::uint64_t chunks_per_key(const ZarrLayout& layout) {
  return element_count(grid_of(layout.stored_shape, layout.chunk_shape));
}

std::uint64_t shard_index_bytes(const ZarrLayout& layout) {
  return chunks_per_key(layout) * kIndexEntryBytes + sizeof(std::uint32_t);
}

template <class Visit>
void for_each_stored_box(const ZarrLayout& layout, Visit&& visit) {
  const Shape grid = grid_of(layout.shape, layout.stored_shape);
  const std::uint64_t count = element_count(grid);
  if (count > kMostChunks / chunks_per_key(layout))
    fail(ErrorKind::limit, "an array has more than {} chunks", kMostChunks);
  for (std::uint64_t at = 0; at < count; ++at) visit(unravel(at, grid));
}

/// The chunks of a shard in C order. One that is absent is null.
std::vector<SourcePtr> chunks_in_shard(const SourcePtr& shard, const ZarrLayout& layout) {
  const std::uint64_t size = shard_index_bytes(layout);
  if (shard->size() < size) fail_truncated("the shard has no room for its index");
  const std::string tail = read_string(*shard, shard->size() - size, size);
  const std::string_view index = checked_by_crc32c(tail, "the shard's index");
  const SourcePtr data = slice(shard, 0, shard->size() - size);
  std::vector<SourcePtr> chunks;
  for (std::size_t at = 0; at < index.size(); at += kIndexEntryBytes) {
    const auto offset = load<std::uint64_t>(&index[at]);
    const auto length = load<std::uint64_t>(&index[at + sizeof offset]);
    chunks.push_back((offset & length) == UINT64_MAX ? nullptr : slice(data, offset, length));
  }
  return chunks;
}

// A chunk at the edge is stored at full size.
SourcePtr cut_to(const Shape& shape, const ZarrLayout& layout, SourcePtr chunk) {
  if (shape == layout.chunk_shape) return chunk;
  Tensor tensor = make_tensor(layout.dtype, layout.chunk_shape, std::move(chunk));
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    tensor = slice_along(std::move(tensor), axis, 0, shape[axis]);
  return dense_bytes(tensor);
}

}  // namespace

ZarrArrays::ZarrArrays(const Folder& folder, ZerosStored zeros, std::shared_ptr<ZstdChunks> zstd)
    : folder_(folder), zeros_(zeros), zstd_(std::move(zstd)) {
  if (folder.has_file(kOcdbtManifest)) ocdbt_ = read_ocdbt(folder);
}

SourcePtr ZarrArrays::find(const std::string& key) const {
  if (!ocdbt_) return folder_.has_file(key) ? folder_.open(key) : nullptr;
  const auto found = ocdbt_->find(key);
  return found == ocdbt_->end() ? nullptr : found->second;
}

SourcePtr ZarrArrays::take(const std::string& key) {
  SourcePtr value = find(key);
  if (value && ocdbt_) taken_.insert(ocdbt_->find(key)->first);
  if (value && !ocdbt_) entries_.insert(key.substr(0, key.find('/')));
  return value;
}

std::optional<std::string> ZarrArrays::metadata_key(const std::string& name) const {
  for (const std::string_view file : {kZarr2Metadata, kZarr3Metadata}) {
    std::string key = key_below(name, file);
    if (!ocdbt_ && !stays_inside(key)) fail_damaged("its array lies outside the folder");
    if (ocdbt_ ? ocdbt_->contains(key) : folder_.has_file(key)) return key;
  }
  return std::nullopt;
}

ZarrLayout ZarrArrays::layout_at(const std::string& key) const {
  return in_file(folder_.path_of(key), [&] { return parse_zarr_metadata(read_text(*find(key))); });
}

void ZarrArrays::want(const std::string& name, const Prefetcher::Want& want) const {
  const std::optional<std::string> key = metadata_key(name);
  if (!key) return;
  const SourcePtr metadata = find(*key);
  want(metadata, {0, metadata->size()});
  const ZarrLayout layout = layout_at(*key);
  for_each_stored_box(layout, [&](const Shape& index) {
    const SourcePtr stored = find(key_below(name, layout.key_of(index)));
    if (!stored) return;
    const std::uint64_t size = stored->size();
    const std::uint64_t needed = layout.sharded ? std::min(size, shard_index_bytes(layout)) : 0;
    want(stored, {size - needed, size});
  });
}

std::optional<Tensor> ZarrArrays::read(const std::string& name) {
  const std::optional<std::string> key = metadata_key(name);
  if (!key) return std::nullopt;
  take(*key);
  const ZarrLayout layout = layout_at(*key);
  std::vector<TensorBox> boxes;
  for_each_stored_box(layout, [&](const Shape& index) { add_stored(name, layout, index, boxes); });
  return concat_boxes(layout.dtype, layout.shape, std::move(boxes));
}

void ZarrArrays::add_stored(const std::string& name, const ZarrLayout& layout, const Shape& index,
                            std::vector<TensorBox>& boxes) {
  const std::string key = key_below(name, layout.key_of(index));
  const SourcePtr stored = take(key);
  std::vector<SourcePtr> chunks(chunks_per_key(layout), stored);
  if (stored && layout.sharded)
    chunks = in_file(folder_.path_of(key), [&] { return chunks_in_shard(stored, layout); });
  const Shape grid = grid_of(layout.stored_shape, layout.chunk_shape);
  for (std::size_t at = 0; at < chunks.size(); ++at) {
    Shape offset = unravel(at, grid);
    Shape shape = layout.chunk_shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      offset[axis] = index[axis] * layout.stored_shape[axis] + offset[axis] * shape[axis];
      shape[axis] = std::clamp<std::int64_t>(layout.shape[axis] - offset[axis], 0, shape[axis]);
    }
    if (element_count(shape) == 0) continue;
    SourcePtr chunk = chunks[at] ? decoded(key, layout, chunks[at]) : zeros_for(key, layout);
    boxes.push_back({offset, shape, cut_to(shape, layout, std::move(chunk))});
  }
}

SourcePtr ZarrArrays::decoded(const std::string& key, const ZarrLayout& layout,
                              SourcePtr stored) const {
  const std::uint64_t size = byte_size(layout.dtype, layout.chunk_shape);
  if (layout.zstd) return zstd_->add(std::move(stored), size, folder_.path_of(key));
  if (stored->size() != size) {
    fail_damaged("its chunk {} has {} bytes, which is not {}", quote(key), stored->size(),
                 describe(layout.dtype, layout.chunk_shape));
  }
  return stored;
}

SourcePtr ZarrArrays::zeros_for(const std::string& key, const ZarrLayout& layout) {
  if (zeros_ == ZerosStored::always ||
      (zeros_ == ZerosStored::without_fill_value && !layout.has_fill_value))
    fail_damaged("a chunk is missing: {}", quote(key));
  if (!layout.fills_with_zeros)
    fail_unsupported("the chunk {} is absent, and its fill value is not zero", quote(key));
  const std::uint64_t size = byte_size(layout.dtype, layout.chunk_shape);
  if (absent_.size() == kMostChunks)
    fail(ErrorKind::limit, "more than {} chunks are absent", kMostChunks);
  if (size > limits::kExpandedBytes)
    fail(ErrorKind::limit, "an absent chunk has more than {} bytes", limits::kExpandedBytes);
  absent_.push_back(key);
  return dense_bytes(zeros_tensor(DType::uint8, {static_cast<std::int64_t>(size)}));
}

void ZarrArrays::add_warnings(Contents& contents) const {
  if (!absent_.empty()) {
    contents.warn("missing-chunk", absent_[0],
                  fmt::format("absent chunks are read as zeros, since this version of Orbax may "
                              "have left out chunks of zeros: {}",
                              quote_some(absent_)));
  }
  if (!ocdbt_ || taken_.size() == ocdbt_->size()) return;
  std::vector<std::string> others;
  for (const auto& entry : *ocdbt_) {
    if (!taken_.contains(entry.first)) others.push_back(entry.first);
  }
  contents.warn("unlisted-tensor", others[0],
                fmt::format("the store has keys that belong to no value of the tree, and are not "
                            "read: {}",
                            quote_some(others)));
}

}  // namespace ckpt
