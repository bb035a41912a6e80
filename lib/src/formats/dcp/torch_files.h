#pragma once

#include <optional>
#include <span>
#include <string>

#include "formats/dcp/entries.h"

// The files of torch-dcp. A data file is planned from its own rank's values alone, and the metadata
// from descriptions that hold no data, so the two can be made in different processes.
namespace ckpt {

constexpr std::string_view kTorchMetadata = ".metadata";

/// Torch leaves empty dicts out, and an item for one would make it load the rest as in version 2.3.
/// So their paths are in this attribute of the metadata, which it does not look at.
constexpr std::string_view kEmptyDicts = "ckpt_empty_dicts";

/// What the metadata has to know of one piece, or of one value that is not a tensor.
struct StoredItem {
  std::string name;
  KeyPath path;
  unsigned rank = 0;
  std::uint64_t begin = 0;   ///< In that rank's file.
  std::uint64_t length = 0;  ///< 0 for an empty dict.

  std::optional<DType> dtype = {};  ///< This and the rest are those of a piece.
  Shape whole_shape = {};
  Shape offset = {};
  Shape shape = {};
};

std::string torch_data_file_name(unsigned rank);

/// One rank's `__R_0.distcp`.
class TorchDataFile {
 public:
  /// `runtime` must outlive it.
  TorchDataFile(unsigned rank, const Runtime& runtime) : rank_(rank), runtime_(runtime) {}

  /// `elements` lie at `offset` in a tensor of `whole_shape`. Of `entry`, only the name and the
  /// path are used.
  StoredItem add_piece(const DcpEntry& entry, const Shape& whole_shape, const Shape& offset,
                       const Tensor& elements);
  StoredItem add_value(const DcpEntry& entry, const Graph& graph);

  /// An empty one is not written.
  bool is_empty() const { return bytes_.size() == 0; }
  PlannedFile finish() &&;

 private:
  StoredItem append(const DcpEntry& entry, const PlannedBytes& item);

  unsigned rank_;
  const Runtime& runtime_;
  PlannedBytes bytes_;
};

/// From the items of all ranks, in any order. Those of one name agree about it, and cover each
/// element once. Names keep the order in which they first come.
PlannedFile plan_torch_metadata(std::span<const StoredItem> items, const Runtime& runtime);

}  // namespace ckpt
