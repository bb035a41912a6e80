#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/torch_ranks/assembly.h"
#include "model/contents.h"
#include "model/names.h"

namespace ckpt::torch_ranks {

constexpr std::string_view kFormatName = "torch-ranks";

/// Merges the files of a job's ranks by the placements that they record. Of all files but the first
/// it keeps only where their pieces lie.
class Joiner {
 public:
  /// `first` is rank 0's, and becomes the whole. It must outlive this.
  explicit Joiner(Contents& first);

  void add(std::size_t rank, const Contents& file);
  /// Before `join`: the name of a plain value or a small plain tensor that differs between the
  /// ranks, and how. A sound save can have such, as a layer's running statistics. This reads those
  /// tensors.
  std::optional<std::pair<std::string, std::string>> find_own_state(bool is_remote) const;
  /// Puts the whole tensors in place. Throws if a piece is missing.
  void join();
  /// Throws if a plain value differs between the ranks. One that a selection has left out since
  /// `join` gets only a warning.
  void require_equal_values();

 private:
  struct Entry {
    std::string name;
    Distribution distribution;
    std::size_t first_rank = 0;
    std::vector<StoredPiece> pieces = {};
  };

  void add_tensors(std::size_t rank, const Contents& file, const NameVisitor& take_plain);
  void compare(std::size_t rank, const Graph& graph, const std::string& name, Value value);
  std::vector<Tensor> whole_tensors();

  Contents& whole_;
  std::deque<Entry> entries_;
  std::unordered_map<std::string_view, std::size_t> entry_named_;
  std::unordered_map<std::string, Value> plain_;  // Rank 0's.
  std::map<std::string, std::string> differences_;
  std::set<std::string> later_values_;
  std::set<Shape> places_;  // Most tensors have the same few.
  std::size_t files_ = 1;
  std::uint64_t job_size_ = 0;
  std::uint64_t strided_boxes_ = 0;
};

}  // namespace ckpt::torch_ranks
