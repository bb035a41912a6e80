#include "formats/torch_ranks/joiner.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/common/rank_pieces.h"
#include "formats/torch_ranks/rank_files.h"
#include "model/facts/digest.h"
#include "model/value_text.h"
#include "sources/basic.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt::torch_ranks {
namespace {

constexpr std::string_view kOwnPackage = "torch.distributed.";
constexpr std::uint64_t kMostStridedBoxes = 1'000'000;
constexpr std::uint64_t kLargestBuffer = 64 * kKiB;

// Pieces count as leaves.
void for_each_value_of(const Graph& graph, Value root, const NameVisitor& visit) {
  if (is_rank_piece(graph, root)) return visit("tensor", root);
  walk(graph, root,
       {.leaf = visit,
        .enter =
            [&](const std::string& name, Value value) {
              const bool is_piece = is_rank_piece(graph, value);
              if (is_piece) visit(name, value);
              return !is_piece;
            },
        .details = true});
}

bool has_data(const Graph& graph, Value value) {
  return graph.is(value, Kind::tensor) ? graph.tensor(value).view.storage != nullptr
                                       : is_rank_piece(graph, value);
}

std::string plain_text(const Graph& graph, Value value) {
  if (!graph.is(value, Kind::tensor)) return brief_text(graph, value);
  const TensorFacts facts = facts_of(graph, value);
  return fmt::format("{} {} {}", facts.layout, facts.dtype,
                     format_shape(facts.shape.value_or(Shape{})));
}

// A name that only later ranks have goes into the deepest container that it lies in.
class Containers {
 public:
  Containers(Graph& graph, Value root) : graph_(graph), root_(root) {
    const auto note = [&](const std::string& name, Value value) {
      if (!graph.is(value, Kind::tensor)) named_.emplace(name, value);
      return true;
    };
    walk(graph, root, {.leaf = note, .enter = note});
  }

  void insert(const std::string& name, Tensor tensor) {
    Value parent = root_;
    std::size_t key = 0;
    for (std::size_t dot = name.find('.'); dot != std::string::npos;
         dot = name.find('.', dot + 1)) {
      if (const auto found = named_.find(name.substr(0, dot)); found != named_.end()) {
        parent = found->second;
        key = dot + 1;
      }
    }
    if (!graph_.is(parent, Kind::dict) || named_.contains(name))
      fail_damaged("only some ranks have it, and rank 0 has something else in its place");
    graph_.insert(parent, name.substr(key), graph_.add_tensor({.view = std::move(tensor)}));
  }

 private:
  Graph& graph_;
  Value root_;
  std::unordered_map<std::string, Value> named_;
};

}  // namespace

Joiner::Joiner(Contents& first) : whole_(first) {
  Graph& graph = whole_.graph;
  in_file(whole_.path, [&] { add_tensors(0, whole_, [](const std::string&, Value) {}); });
  // What spells the pieces can be large: a ShardedTensor lists the shards of every rank.
  std::vector<Value> pieces;
  for_each_value_of(graph, whole_.root, [&](const std::string&, Value value) {
    if (is_rank_piece(graph, value)) pieces.push_back(value);
  });
  const SourcePtr nothing = memory_source({});
  for (const Value piece : pieces)
    graph.replace(piece, graph.add_tensor({.view = make_tensor(DType::uint8, {0}, nothing)}));
  graph.compact({&whole_.root, &whole_.attachments, &whole_.code});
  for_each_value_of(graph, whole_.root, [&](const std::string& name, Value value) {
    if (!has_data(graph, value)) plain_.try_emplace(name, value);
  });
}

void Joiner::add(std::size_t rank, const Contents& file) {
  ++files_;
  add_tensors(rank, file, [&](const std::string& name, Value value) {
    compare(rank, file.graph, name, value);
  });
}

void Joiner::add_tensors(std::size_t rank, const Contents& file, const NameVisitor& take_plain) {
  account_for_file(file, kOwnPackage, whole_);
  std::unordered_map<std::string, SourcePtr> views;  // Tied pieces get one source.
  const auto take_tensor = [&](const std::string& name, Value value) {
    const OwnPieces own = pieces_in(file.graph, value);
    job_size_ = std::max(job_size_, own.job_size);
    if (!entry_named_.contains(name)) {
      if (rank > 0 && file.graph.is(value, Kind::tensor) &&
          file.graph.tensor(value).layout != Layout::dense)
        fail_unsupported("rank 0 does not have it, and it is not a dense tensor");
      entries_.push_back({name, own.distribution, rank});
      entry_named_.emplace(entries_.back().name, entries_.size() - 1);
    }
    Entry& entry = entries_[entry_named_.at(name)];
    if (entry.distribution != own.distribution) {
      fail_damaged("it is {} on rank {}, but {} on rank {}; the files are not of one save",
                   entry.distribution.text(), entry.first_rank, own.distribution.text(), rank);
    }
    for (const LocalPiece& piece : own.pieces) {
      SourcePtr& bytes = views[view_key(piece.tensor)];
      if (!bytes && element_count(piece.tensor.shape) > 0) bytes = dense_bytes(piece.tensor);
      entry.pieces.push_back({&*places_.insert(piece.place).first, bytes, rank});
    }
    strided_boxes_ += own.further_boxes;
    if (strided_boxes_ > kMostStridedBoxes)
      fail(ErrorKind::limit, "the strided shards have more than {} sections", kMostStridedBoxes);
  };
  for_each_value_of(file.graph, file.root, [&](const std::string& name, Value value) {
    in_tensor(name, [&] {
      has_data(file.graph, value) ? take_tensor(name, value) : take_plain(name, value);
    });
  });
}

void Joiner::compare(std::size_t rank, const Graph& graph, const std::string& name, Value value) {
  const auto found = plain_.find(name);
  if (found == plain_.end()) {
    if (entry_named_.contains(name))
      fail_damaged("it is a tensor on other ranks, but {} on rank {}", plain_text(graph, value),
                   rank);
    const bool is_empty_dict = graph.is(value, Kind::dict) && graph.items(value).empty();
    if (!is_empty_dict) later_values_.insert(name);
    return;
  }
  const std::string ours = plain_text(whole_.graph, found->second);
  const std::string theirs = plain_text(graph, value);
  if (ours != theirs) {
    differences_.try_emplace(
        name, fmt::format("it is {} on rank 0, but {} on rank {}", ours, theirs, rank));
  }
}

std::optional<std::pair<std::string, std::string>> Joiner::find_own_state(bool is_remote) const {
  if (!differences_.empty()) return *differences_.begin();
  std::vector<const Entry*> buffers;
  for (const Entry& entry : entries_) {
    if (entry.distribution.mesh.empty() && !entry.distribution.has_offsets &&
        entry.pieces.size() > 1 && entry.pieces[0].bytes &&
        entry.pieces[0].bytes->size() <= kLargestBuffer)
      buffers.push_back(&entry);
  }
  Prefetcher ahead(is_remote, buffers.size(), [&](std::size_t item, const Prefetcher::Want& want) {
    for (const StoredPiece& copy : buffers[item]->pieces) want(copy.bytes, {0, copy.bytes->size()});
  });
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    ahead.reach(i);
    const Entry& entry = *buffers[i];
    if (const StoredPiece* other = find_unlike_copy(entry.name, entry.pieces)) {
      return std::pair(entry.name, fmt::format("its copies on rank {} and rank {} differ",
                                               entry.pieces[0].rank, other->rank));
    }
  }
  return std::nullopt;
}

// Two names are tied if they are on every rank.
std::vector<Tensor> Joiner::whole_tensors() {
  std::vector<Tensor> tensors;
  std::unordered_map<const Source*, std::size_t> first_with;
  for (const Entry& entry : entries_) {
    const auto piece = std::ranges::find_if(
        entry.pieces, [](const StoredPiece& each) { return each.bytes != nullptr; });
    const std::size_t first =
        piece == entry.pieces.end()
            ? tensors.size()
            : first_with.try_emplace(piece->bytes.get(), tensors.size()).first->second;
    const bool tied = first < tensors.size() && entries_[first].pieces == entry.pieces &&
                      entries_[first].distribution == entry.distribution;
    tensors.push_back(tied ? tensors[first] : in_tensor(entry.name, [&] {
      return assemble_pieces(entry.name, entry.distribution, entry.pieces);
    }));
  }
  return tensors;
}

void Joiner::join() {
  const std::vector<Tensor> tensors = whole_tensors();
  Graph& graph = whole_.graph;
  std::unordered_map<Value, std::string> filled;
  for_each_value_of(graph, whole_.root, [&](const std::string& name, Value value) {
    if (!has_data(graph, value)) return;
    const auto entry = entry_named_.find(name);
    if (entry == entry_named_.end()) fail_damaged("{} cannot be told from a piece", quote(name));
    const Tensor& tensor = tensors[entry->second];
    const auto [before, is_new] = filled.try_emplace(value, name);
    if (!is_new && byte_size(tensor) > 0 &&
        view_key(graph.tensor(value).view) != view_key(tensor)) {
      fail_damaged("{} and {} are one tensor on rank 0, but not on every rank",
                   quote(before->second), quote(name));
    }
    graph.tensor(value).view = tensor;
  });
  std::optional<Containers> containers;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].first_rank == 0) continue;
    if (!containers) containers.emplace(graph, whole_.root);
    in_tensor(entries_[i].name, [&] { containers->insert(entries_[i].name, tensors[i]); });
  }
  entry_named_.clear();
  entries_.clear();

  whole_.format = kFormatName;
  whole_.properties = {{"ranks", std::to_string(files_)}};
  if (job_size_ > files_) {
    whole_.warn("more-ranks", "",
                fmt::format("the job had {} ranks, of which {} are read; each tensor is whole, but "
                            "the others may have had further ones",
                            job_size_, files_));
  }
  if (!later_values_.empty()) {
    whole_.warn("left-behind", *later_values_.begin(),
                fmt::format("plain values that rank 0 does not have are left behind: {}",
                            quote_some({later_values_.begin(), later_values_.end()})));
  }
}

void Joiner::require_equal_values() {
  if (differences_.empty()) return;
  std::unordered_set<Value> remaining;
  whole_.graph.for_each_reachable(whole_.root, [&](Value value) { remaining.insert(value); });
  std::vector<std::string> names;
  for (const auto& [name, difference] : differences_) {
    if (remaining.contains(plain_.at(name))) {
      fail_at(ErrorKind::damaged,
              say("{}, as when files come from different saves", difference,
                  with({Option::exclude}, "leaves it out")),
              {}, name);
    }
    names.push_back(name);
  }
  whole_.warn("ranks-differ", names[0],
              fmt::format("values that are left out differ between the ranks, as when files come "
                          "from different saves: {}",
                          quote_some(names)));
}

}  // namespace ckpt::torch_ranks
