#include "formats/dcp/entries.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/text.h"
#include "formats/common/splitting.h"
#include "model/glob.h"
#include "runtime/rank_group.h"
#include "sources/views.h"

namespace ckpt {
namespace {

class EntryWalk {
 public:
  EntryWalk(const Graph& graph, const StaysWhole& stays_whole)
      : graph_(graph), stays_whole_(stays_whole) {}

  std::vector<DcpEntry> run(Value root) && {
    walk(graph_, root,
         {[&](const std::string& name, Value leaf) { visit_leaf(name, leaf); },
          [&](const std::string& name, Value container) {
            enter(name, container);
            return true;
          },
          [&] { leave(); }});
    return std::move(entries_);
  }

 private:
  struct Level {
    std::size_t name_length = 0;
    bool is_sequence = false;
  };

  // At the top, the frameworks have only dicts.
  PathKey last_key_of(const std::string& name) const {
    if (levels_.empty()) return name;
    std::string label = name.substr(levels_.back().name_length + 1);
    if (levels_.back().is_sequence) return parse_integer(label).value_or(0);
    return label;
  }

  void add(const std::string& name, Value value) {
    KeyPath path;
    path.reserve(path_.size() + 1);
    path.assign(path_.begin(), path_.end());
    path.push_back(last_key_of(name));
    entries_.push_back({name, std::move(path), value});
  }

  void visit_leaf(const std::string& name, Value leaf) {
    if (!is_leaf(graph_, leaf) && !inside_.contains(leaf)) {
      fail_unsupported(
          "a distributed checkpoint stores each value on its own, but {} refers back to another",
          quote(name),
          use({Option::tensors_only, Option::root, Option::exclude}, "to leave it out"));
    }
    if (depth_inside_ == 0) add(name, leaf);
  }

  void enter(const std::string& name, Value container) {
    if (depth_inside_ == 0 && !stays_whole_(name, container)) {
      path_.push_back(last_key_of(name));
      levels_.push_back({name.size(), graph_.is_sequence(container)});
      return;
    }
    if (depth_inside_++ == 0) add(name, container);
    inside_.insert(container);
  }

  void leave() {
    if (depth_inside_ == 0) {
      path_.pop_back();
      levels_.pop_back();
    } else if (--depth_inside_ == 0) {
      inside_ = std::unordered_set<Value>();
    }
  }

  const Graph& graph_;
  const StaysWhole& stays_whole_;
  std::vector<DcpEntry> entries_;
  KeyPath path_;
  std::vector<Level> levels_;
  // Of the container that stays whole.
  int depth_inside_ = 0;
  std::unordered_set<Value> inside_;
};

void require_distinct_entries(const std::vector<DcpEntry>& entries) {
  std::vector<std::string_view> names;
  names.reserve(entries.size());
  for (const DcpEntry& entry : entries) names.push_back(entry.name);
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    fail_unsupported("a distributed checkpoint cannot hold two values of one name ({})",
                     quote(*twice), use({Option::root}, "to take one of them"));
  }
}

// For each entry; null for one that is not cut.
std::vector<const Split*> rules_for_entries(const Contents& contents,
                                            const std::vector<DcpEntry>& entries,
                                            const std::function<bool(Value)>& is_tensor,
                                            const std::vector<Split>& splits) {
  std::vector<const Split*> rules(entries.size());
  if (splits.empty()) return rules;
  std::vector<std::string> globs;
  globs.reserve(splits.size());
  for (const Split& split : splits) {
    require_valid_sections(split);
    globs.push_back(split.glob);
  }
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  std::map<std::string_view, const Split*> by_name;
  std::vector<bool> used(splits.size());
  for_each_match(contents.graph, contents.root, globs, [&](std::size_t tensor, std::size_t glob) {
    by_name[tensors[tensor].name] = &splits[glob];
    used[glob] = true;
  });
  for (std::size_t i = 0; i < globs.size(); ++i) {
    if (used[i]) continue;
    fail_usage("{} matches no tensor; {}", Setting(Option::split, quote(globs[i])),
               nearest_names(contents.graph, contents.root, globs[i]));
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!is_tensor(entries[i].value)) continue;
    if (const auto rule = by_name.extract(entries[i].name)) rules[i] = rule.mapped();
  }
  if (!by_name.empty()) {
    fail_usage("{} matches {}, which cannot be cut: a tuple, an object or an array is one value",
               Option::split, quote(by_name.begin()->first));
  }
  return rules;
}

void cut_entry(const Graph& graph, const DcpEntry& entry, const Split& rule, unsigned ranks,
               const PieceVisitor& visit) {
  const Tensor& whole = graph.tensor(entry.value).view;
  const std::size_t axis = axis_to_split(rule, graph, {entry.name, entry.value});
  const Shape lengths = in_tensor(entry.name, [&] {
    return section_lengths(whole.shape, axis, rule.sections.empty() ? Shape{1} : rule.sections);
  });
  DcpPiece piece{.offset = Shape(whole.shape.size()), .elements = whole};
  if (element_count(whole.shape) == 0) return visit(entry, piece);
  std::int64_t section_start = 0;
  for (const std::int64_t length : lengths) {
    for (piece.rank = 0; piece.rank < ranks && piece.rank < length; ++piece.rank) {
      const AxisShare share = share_of_axis(length, {piece.rank, ranks});
      piece.offset[axis] = section_start + share.start;
      piece.elements = slice_along(whole, axis, piece.offset[axis], share.count);
      visit(entry, piece);
    }
    section_start += length;
    ++piece.section;
  }
}

}  // namespace

std::vector<DcpEntry> entries_of(const Contents& contents, const StaysWhole& stays_whole) {
  std::vector<DcpEntry> entries = EntryWalk(contents.graph, stays_whole).run(contents.root);
  require_distinct_entries(entries);
  return entries;
}

void for_each_piece(const Contents& contents, const std::vector<DcpEntry>& entries,
                    const std::function<bool(Value)>& is_tensor, const SaveOptions& options,
                    const PieceVisitor& visit) {
  const Graph& graph = contents.graph;
  const unsigned ranks = options.ranks.value_or(1);
  const std::vector<const Split*> rules =
      rules_for_entries(contents, entries, is_tensor, options.split);
  std::vector<std::uint64_t> sizes;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (rules[i] == nullptr && is_tensor(entries[i].value))
      sizes.push_back(byte_size(graph.tensor(entries[i].value).view));
  }
  const std::vector<unsigned> owners =
      balanced_owners(sizes, static_cast<unsigned>(std::min<std::size_t>(ranks, sizes.size())));
  auto owner = owners.begin();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (rules[i] != nullptr) {
      cut_entry(graph, entries[i], *rules[i], ranks, visit);
    } else if (is_tensor(entries[i].value)) {
      const Tensor& whole = graph.tensor(entries[i].value).view;
      visit(entries[i], {.rank = *owner++, .offset = Shape(whole.shape.size()), .elements = whole});
    } else {
      visit(entries[i], {});
    }
  }
}

}  // namespace ckpt
