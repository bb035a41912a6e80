#include "formats/dcp/torch_items.h"

#include "base/limits.h"
#include "formats/safetensors/format.h"
#include "formats/torch/containers.h"
#include "model/names.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

Contents read_item(const SourcePtr& bytes, const std::string& path = {}) {
  const std::string head = read_string(*bytes, 0, std::min<std::uint64_t>(bytes->size(), 64));
  return starts_like_legacy_stream(head) ? read_legacy_stream(bytes)
                                         : read_torch_zip(ZipArchive(bytes, path));
}

const TensorNode& tensor_in(const Contents& item) {
  if (!item.graph.is(item.root, Kind::tensor) ||
      item.graph.tensor(item.root).layout != Layout::dense)
    fail_unsupported("a piece of it is not a dense tensor");
  return item.graph.tensor(item.root);
}

SourcePtr elements_of(const Tensor& found, DType dtype, const Shape& shape) {
  if (found.dtype != dtype || found.shape != shape) {
    fail_damaged("a piece of it is {}, where the metadata says {}",
                 describe(found.dtype, found.shape), describe(dtype, shape));
  }
  return dense_bytes(found);
}

/// Decompressed and checked by the first read, so that listing the checkpoint stays quick.
class CompressedPiece final : public Source {
 public:
  CompressedPiece(SourcePtr stream, std::shared_ptr<ZstdSpool> spool, DType dtype, Shape shape)
      : stream_(std::move(stream)),
        spool_(std::move(spool)),
        dtype_(dtype),
        shape_(std::move(shape)) {}

  std::uint64_t size() const override { return byte_size(dtype_, shape_); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    elements().read(offset, out);
  }

 private:
  const Source& elements() const {
    const std::lock_guard lock(mutex_);
    if (!elements_) {
      const Contents item = read_item(spool_->add(*stream_, size() + kMiB));
      for (const auto& record : item.checksums) record->check({.threads = 1});
      elements_ = elements_of(tensor_in(item).view, dtype_, shape_);
    }
    return *elements_;
  }

  SourcePtr stream_;
  std::shared_ptr<ZstdSpool> spool_;
  DType dtype_;
  Shape shape_;
  mutable std::mutex mutex_;
  mutable SourcePtr elements_;
};

}  // namespace

void want_ends_of_item(const SourcePtr& item, const Prefetcher::Want& want) {
  const std::uint64_t size = std::min(2 * kKiB, item->size());
  want(item, {0, size});
  want(item, {item->size() - size, item->size()});
}

std::string TorchItems::path_of(const ItemLocation& location) const {
  return folder_.path_of(location.file);
}

SourcePtr TorchItems::range(const ItemLocation& location, std::uint64_t length) {
  SourcePtr& file = files_[location.file];
  if (!file) file = folder_.open(location.file);
  return slice(file, location.offset, length);
}

Value TorchItems::value(const ItemLocation& location) {
  return in_file(path_of(location), [&] {
    const SourcePtr bytes = range(location, location.length);
    return contents_.absorb(read_item(
        location.zstd ? spool_->add(*bytes, limits::most_grown_from(location.length)) : bytes,
        path_of(location)));
  });
}

SourcePtr TorchItems::piece(const ItemLocation& location, std::string_view name, DType dtype,
                            const Shape& shape) {
  return in_file(path_of(location), [&]() -> SourcePtr {
    SourcePtr bytes = range(location, location.length);
    if (location.zstd)
      return std::make_shared<CompressedPiece>(std::move(bytes), spool_, dtype, shape);
    // A `torch.save` file is always longer than its tensor.
    if (location.length != byte_size(dtype, shape)) {
      const Contents item = read_item(bytes, path_of(location));
      const TensorNode& tensor = tensor_in(item);
      contents_.merge_warnings(item);
      return elements_of(tensor.view, dtype, shape);
    }
    const auto [tensors, is_new] = safetensors_.try_emplace(location.file);
    if (is_new) {
      const Contents all =
          read_safetensors(range(location, files_[location.file]->size() - location.offset));
      for (const Named& each : named_tensors(all.graph, all.root))
        tensors->second.emplace(each.name, all.graph.tensor(each.value));
    }
    const auto found = tensors->second.find(name);
    if (found == tensors->second.end()) fail_damaged("this file lacks its piece");
    return elements_of(found->second.view, dtype, shape);
  });
}

}  // namespace ckpt
