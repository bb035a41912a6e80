#pragma once

#include <map>
#include <string>

#include "formats/common/input.h"
#include "sources/zstd.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {

/// Where one piece of a tensor, or one other value, lies in the data files.
struct ItemLocation {
  std::string file;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  bool zstd = false;
};

/// An item is a zip file, with its pickle at one end and its directory at the other.
void want_ends_of_item(const SourcePtr& item, const Prefetcher::Want& want);

/// Reads the items of torch's `.distcp` files. Each is a whole `torch.save` file, perhaps
/// compressed, or a tensor of the one safetensors file that ends the data file.
class TorchItems {
 public:
  TorchItems(const Folder& folder, Contents& contents) : folder_(folder), contents_(contents) {}

  Value value(const ItemLocation& location);
  /// Its elements in C order.
  SourcePtr piece(const ItemLocation& location, std::string_view name, DType dtype,
                  const Shape& shape);

 private:
  std::string path_of(const ItemLocation& location) const;
  SourcePtr range(const ItemLocation& location, std::uint64_t length);

  const Folder& folder_;
  Contents& contents_;
  std::map<std::string, SourcePtr> files_;
  std::map<std::string, std::map<std::string, TensorNode, std::less<>>> safetensors_;
  std::shared_ptr<ZstdSpool> spool_ = std::make_shared<ZstdSpool>();
};

}  // namespace ckpt
