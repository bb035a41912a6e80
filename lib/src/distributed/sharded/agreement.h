#pragma once

#include <map>

#include "distributed/sharded/messages.h"
#include "formats/dcp/torch_files.h"

namespace ckpt::sharded {

/// Rank 0's picture of the whole checkpoint, and of who writes what.
class Agreement {
 public:
  /// Throws unless the offers, one for each rank, add up to one checkpoint.
  explicit Agreement(std::vector<Offer> offers);
  Agreement(const Agreement&) = delete;
  Agreement& operator=(const Agreement&) = delete;

  const std::vector<Duties>& duties() const { return duties_; }
  /// The ranks' answers to their duties. The functions below need them.
  void place(const std::vector<std::vector<Extent>>& extents);

  /// The data files have only their sizes.
  OutputPlan files(const Runtime& runtime) const;
  /// Of the tensors that are one piece, by name.
  std::map<std::string, std::string> known_digests() const;
  /// The other tensors, divided among the ranks.
  std::vector<std::vector<WrittenTensor>> unknown_digests() const;
  /// Adds the counts and the warnings.
  void describe_in(SaveReport& report) const;

 private:
  struct Copy {
    unsigned rank = 0;
    std::size_t position = 0;
  };

  /// What is written once.
  struct Unit {
    std::vector<Copy> copies;  // By rank. In the end, just the one that is written.
    Extent extent = {};
  };

  struct Entry {
    Copy first;
    std::vector<Unit> units = {};
    std::map<std::pair<Shape, Shape>, std::size_t> by_box = {};
  };

  const Holding& at(Copy copy) const { return offers_[copy.rank].holdings[copy.position]; }
  void collect();
  void require_alike(Copy first, Copy other) const;
  void require_cover(const Entry& entry) const;
  void require_one_tree() const;
  void assign();

  std::vector<Offer> offers_;
  std::vector<Entry> entries_;
  std::vector<std::string> differing_;
  std::vector<Duties> duties_;
};

}  // namespace ckpt::sharded
