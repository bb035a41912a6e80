#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/orbax/ocdbt.h"
#include "formats/orbax/zarr_metadata.h"
#include "model/contents.h"
#include "sources/concat.h"
#include "sources/zstd/chunks.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {

/// In which arrays the writer stored chunks of zeros too, so that none may be missing.
enum class ZerosStored { unknown, without_fill_value, always };

/// The Zarr arrays of one tree, whose keys are files of its folder or lie in its OCDBT store.
class ZarrArrays {
 public:
  ZarrArrays(const Folder& folder, ZerosStored zeros, std::shared_ptr<ZstdChunks> zstd);

  /// Reads only its metadata and its shards' indexes. Unset if there is no such array.
  std::optional<Tensor> read(const std::string& name);
  /// Tells a `Prefetcher` what `read` will need. Several threads may call it at once.
  void want(const std::string& name, const Prefetcher::Want& want) const;

  /// Whether some array that was read has its files under that entry of the folder.
  bool owns(const std::string& entry) const { return !ocdbt_ && entries_.contains(entry); }
  /// Of chunks that were taken for zeros, and of keys that no array has.
  void add_warnings(Contents& contents) const;

 private:
  SourcePtr find(const std::string& key) const;
  SourcePtr take(const std::string& key);
  std::optional<std::string> metadata_key(const std::string& name) const;
  ZarrLayout layout_at(const std::string& key) const;
  void add_stored(const std::string& name, const ZarrLayout& layout, const Shape& index,
                  std::vector<TensorBox>& boxes);
  SourcePtr decoded(const std::string& key, const ZarrLayout& layout, SourcePtr stored) const;
  SourcePtr zeros_for(const std::string& key, const ZarrLayout& layout);

  const Folder& folder_;
  ZerosStored zeros_;
  std::shared_ptr<ZstdChunks> zstd_;
  std::optional<OcdbtValues> ocdbt_;
  std::set<std::string_view> taken_;  // Keys of `ocdbt_`.
  std::set<std::string> entries_;
  std::vector<std::string> absent_;
};

}  // namespace ckpt
