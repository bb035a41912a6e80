#include "distributed/merge.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/rank_pieces.h"
#include "formats/torch_ranks/joiner.h"
#include "model/tensor.h"
#include "runtime/job.h"
#include "sources/arithmetic/summed.h"
#include "sources/concat.h"
#include "transform/edit.h"

namespace ckpt {
namespace {

/// Why ranks do not fit together: the first reason for each name.
class Misfits {
 public:
  void add(const std::string& name, std::string_view reason) {
    if (names_.insert(name).second && lines_.size() < kMostShown)
      lines_.push_back(fmt::format("{}: {}", quote(name), printable(reason)));
  }

  void throw_if_any(bool has_pieces) {
    if (names_.empty()) return;
    if (names_.size() > kMostShown)
      lines_.push_back(fmt::format("and {} more", names_.size() - kMostShown));
    Message message = "the ranks do not fit together:";
    for (const std::string& line : lines_) message.add_item(line);
    if (has_pieces) {
      message.add_line(
          say("DTensors and ShardedTensors record their placements: leave out {} and {}",
              Option::split, Option::partial));
      fail_at(ErrorKind::usage, message);
    }
    message.add_line(
        say("A value is a replica, and must be equal on every rank, unless {} or {} matches it",
            Setting(Option::split, "GLOB=AXIS"), Setting(Option::partial, "GLOB"),
            with({Option::exclude}, "leaves it out")));
    fail_at(ErrorKind::usage, message);
  }

 private:
  static constexpr std::size_t kMostShown = 20;
  std::set<std::string> names_;
  std::vector<std::string> lines_;
};

/// Compares each other rank with the one whose structure the whole takes.
class Merge {
 public:
  Merge(const RankShare& own, World world) : own_(own), world_(world), parts_(own_.parts.size()) {}

  void add(unsigned rank, const RankShare& share) {
    pair_up(own_.summary.replicas, share.summary.replicas, rank,
            [&](std::size_t mine, std::size_t theirs) {
              compare(own_.summary.replicas[mine], share.summary.replicas[theirs], rank);
            });
    pair_up(own_.summary.parts, share.summary.parts, rank,
            [&](std::size_t mine, std::size_t theirs) {
              compare(own_.summary.parts[mine], share.summary.parts[theirs], rank);
              parts_[mine].nodes.push_back(share.parts[theirs]);
              parts_[mine].ties.push_back(share.summary.parts[theirs].tie);
            });
  }

  void add_own() { add(world_.rank, own_); }

  void require_fit(bool has_pieces) { misfits_.throw_if_any(has_pieces); }

  /// Those that put each whole in the place of the own rank's part.
  std::vector<Edit> edits() {
    // The wholes are tied only if the parts are on every rank.
    std::map<std::pair<std::vector<std::size_t>, Spread>, Tensor> joined;
    std::vector<Edit> edits;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const PartSummary& summary = own_.summary.parts[i];
      const auto [whole, is_new] = joined.try_emplace({parts_[i].ties, summary.spread});
      if (is_new)
        whole->second =
            in_tensor(summary.name, [&] { return join_parts(summary, parts_[i].nodes); });
      edits.push_back({{own_.positions[i]}, {{whole->second}}});
    }
    return edits;
  }

 private:
  struct Parts {
    std::vector<TensorNode> nodes;
    std::vector<std::size_t> ties;
  };

  // By name, and in order where a name repeats.
  template <class Summarised, class Visit>
  void pair_up(const std::vector<Summarised>& mine, const std::vector<Summarised>& theirs,
               unsigned rank, Visit&& visit) {
    std::size_t same = 0;
    for (; same < std::min(mine.size(), theirs.size()) && mine[same].name == theirs[same].name;
         ++same)
      visit(same, same);
    std::multimap<std::string_view, std::size_t> others;
    for (std::size_t i = same; i < theirs.size(); ++i) others.emplace(theirs[i].name, i);
    for (std::size_t i = same; i < mine.size(); ++i) {
      const auto other = others.lower_bound(mine[i].name);
      if (other == others.end() || other->first != mine[i].name) {
        misfits_.add(mine[i].name,
                     fmt::format("rank {} has it, and rank {} does not", world_.rank, rank));
      } else {
        visit(i, others.extract(other).mapped());
      }
    }
    for (const auto& [name, index] : others)
      misfits_.add(std::string(name),
                   fmt::format("rank {} has it, and rank {} does not", rank, world_.rank));
  }

  std::string contrast(std::string_view mine, std::string_view theirs, unsigned rank) const {
    return fmt::format("it is {} on rank {}, but {} on rank {}", mine, world_.rank, theirs, rank);
  }

  void compare(const ReplicaSummary& mine, const ReplicaSummary& theirs, unsigned rank) {
    const auto shown = [](const ReplicaSummary& each) {
      return each.type.empty() ? each.digest : each.type;
    };
    if (shown(mine) != shown(theirs)) {
      misfits_.add(mine.name, contrast(shown(mine), shown(theirs), rank));
    } else if (mine.digest != theirs.digest) {
      misfits_.add(mine.name,
                   fmt::format("its values differ between rank {} and rank {}", world_.rank, rank));
    }
  }

  void compare(const PartSummary& mine, const PartSummary& theirs, unsigned rank) {
    Shape shape = theirs.shape;
    if (mine.spread.way == Spread::Way::split && shape.size() == mine.shape.size())
      shape[mine.spread.axis] = mine.shape[mine.spread.axis];
    if (mine.dtype == theirs.dtype && shape == mine.shape && mine.spread == theirs.spread) return;
    misfits_.add(mine.name, contrast(describe(mine.dtype, mine.shape),
                                     describe(theirs.dtype, theirs.shape), rank) +
                                (mine.spread.way == Spread::Way::split
                                     ? fmt::format("; only axis {} may differ", mine.spread.axis)
                                     : ""));
  }

  static Tensor join_parts(const PartSummary& summary, const std::vector<TensorNode>& parts) {
    if (summary.spread.way == Spread::Way::partial) {
      std::vector<SourcePtr> terms;
      terms.reserve(parts.size());
      for (const TensorNode& part : parts) terms.push_back(dense_bytes(part.view));
      return make_tensor(summary.dtype, summary.shape,
                         summed(summary.dtype, std::move(terms), summary.name));
    }
    // Each section is the ranks' shares of it in turn.
    std::vector<Tensor> pieces(summary.spread.sections.size() * parts.size());
    for (std::size_t rank = 0; rank < parts.size(); ++rank) {
      std::vector<Tensor> shares = sections_of(parts[rank].view, summary.spread);
      for (std::size_t section = 0; section < shares.size(); ++section)
        pieces[section * parts.size() + rank] = std::move(shares[section]);
    }
    return concatenate(pieces, summary.spread.axis);
  }

  const RankShare& own_;
  World world_;
  std::vector<Parts> parts_;
  Misfits misfits_;
};

bool has_no_rules(const Placement& placement) {
  return placement.split.empty() && placement.partial.empty();
}

}  // namespace

bool records_placements(const Checkpoint& rank) {
  return has_rank_pieces(contents_of(rank));
}

Checkpoint merge_by_placements(Checkpoint first, unsigned count,
                               const std::function<Checkpoint(unsigned)>& load,
                               const std::function<void(Checkpoint&)>& select) {
  Contents& whole = contents_of(first);
  torch_ranks::Joiner joiner(whole);
  for (unsigned rank = 1; rank < count; ++rank) {
    const Checkpoint other = load(rank);
    in_file(contents_of(other).path, [&] { joiner.add(rank, contents_of(other)); });
  }
  if (count > 1) whole.path += " and the other ranks";
  in_file(whole.path, [&] {
    joiner.join();
    select(first);
    joiner.require_equal_values();
  });
  return first;
}

void merge_into(Contents& contents, World own, const Placement& placement, const Runtime& runtime,
                const std::function<RankShare(unsigned rank)>& share_of_rank) {
  const bool has_pieces = has_rank_pieces(contents);
  if (has_pieces && own.size > 1 && has_no_rules(placement)) {
    fail_usage("DTensors and ShardedTensors are merged in one process: use {} in place of {}",
               Setting(Option::ranks, std::to_string(own.size)), Option::mpi);
  }
  const RankShare share = summarize_rank(contents, placement, runtime, contents.warnings);
  Merge merge(share, own);
  for (unsigned rank = 0; rank < own.size; ++rank)
    rank == own.rank ? merge.add_own() : merge.add(rank, share_of_rank(rank));
  merge.require_fit(has_pieces);
  apply_edits(contents, named_tensors(contents.graph, contents.root), merge.edits(), Option::split);
}

Checkpoint merge_ranks(const std::vector<Checkpoint>& ranks, const Placement& placement,
                       const Runtime& runtime) {
  const JobScope scope(runtime);
  if (ranks.empty()) fail_usage("there are no ranks to merge");
  if (has_no_rules(placement) && records_placements(ranks[0])) {
    return merge_by_placements(
        ranks[0], static_cast<unsigned>(ranks.size()), [&](unsigned rank) { return ranks[rank]; },
        [](Checkpoint&) {});
  }
  Checkpoint whole = ranks[0];
  Contents& contents = contents_of(whole);
  merge_into(contents, {0, static_cast<unsigned>(ranks.size())}, placement, runtime,
             [&](unsigned rank) {
               const Contents& other = contents_of(ranks[rank]);
               contents.merge_warnings(other);
               std::vector<Warning> said_before;
               return summarize_rank(other, placement, runtime, said_before);
             });

  if (ranks.size() > 1) contents.path += " and the other ranks";
  return whole;
}

}  // namespace ckpt
