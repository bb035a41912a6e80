#pragma once

#include <optional>

#include "ckpt/sharded.h"
#include "distributed/sharded/messages.h"
#include "formats/dcp/entries.h"
#include "save/save_plan.h"
#include "sources/queued.h"
#include "storage/staging.h"

namespace ckpt::sharded {

/// What every rank does in a sharded save, in the order of these functions.
class OwnPart {
 public:
  /// The arguments must outlive it. Throws if the format cannot hold the values.
  OwnPart(const Contents& source, const Sharding& sharding, const SaveOptions& options,
          const Runtime& runtime);

  /// Reads all the data, for its digests.
  std::vector<Holding> holdings() const;
  std::vector<Extent> plan(Duties duties);
  void write(OutputFolder& output) const;
  /// The digests of `request.to_digest`.
  std::vector<std::string> read_back(const OutputFolder& output, const ReadBack& request) const;

  const std::vector<Warning>& warnings() { return checked_.report().warnings; }

 private:
  struct Item {
    const DcpEntry* entry = nullptr;
    std::optional<Tensor> elements = {};  // Unset unless it is a piece of a tensor.
    Shape whole_shape = {};
    Shape offset = {};
  };

  const Graph& graph() const { return checked_.contents().graph; }
  void add_items(const std::map<std::string, SpreadTensor>& spread);
  void add_pieces(const DcpEntry& entry, const SpreadTensor& whole);
  void compare_with_file(const Folder& folder) const;

  const Runtime& runtime_;
  unsigned rank_;
  OrderedReads ordered_;
  SavePlan checked_;
  std::vector<DcpEntry> entries_;
  std::vector<Item> items_;
  Duties duties_;
  std::vector<Extent> extents_;
  OutputPlan file_;  // Empty if the rank has nothing to write.
};

}  // namespace ckpt::sharded
