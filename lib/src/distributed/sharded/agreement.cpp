#include "distributed/sharded/agreement.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "model/tensor.h"
#include "runtime/rank_group.h"
#include "sources/concat.h"

namespace ckpt::sharded {
namespace {

/// Bytes that another rank has.
class Elsewhere final : public Source {
 public:
  explicit Elsewhere(std::uint64_t size) : size_(size) {}

  std::uint64_t size() const override { return size_; }
  void read(std::uint64_t /*offset*/, std::span<std::byte> /*out*/) const override {
    fail_usage("another rank has this data");
  }

 private:
  std::uint64_t size_;
};

KeyPath path_of(const Holding& holding) {
  KeyPath path;
  path.reserve(holding.path.size());
  for (const Step& step : holding.path)
    path.push_back(step.index < 0 ? PathKey(step.key) : PathKey(step.index));
  return path;
}

bool stands_for_empty_dict(const Holding& holding) {
  return holding.digest.empty();
}

std::string kind_of(const Holding& holding) {
  if (holding.dtype) return describe(*holding.dtype, holding.whole_shape);
  return stands_for_empty_dict(holding) ? "an empty dict" : "a plain value";
}

}  // namespace

Agreement::Agreement(std::vector<Offer> offers)
    : offers_(std::move(offers)), duties_(offers_.size()) {
  for (std::size_t rank = 1; rank < offers_.size(); ++rank) {
    if (offers_[rank].target == offers_[0].target) continue;
    fail_usage("all ranks must save to one place, but rank 0 names '{}', and rank {} '{}'",
               printable(offers_[0].target), rank, printable(offers_[rank].target));
  }
  collect();
  for (const Entry& entry : entries_) require_cover(entry);
  require_one_tree();
  assign();
}

void Agreement::collect() {
  std::map<std::string_view, std::size_t> by_name;
  for (unsigned rank = 0; rank < offers_.size(); ++rank) {
    for (Copy copy{rank, 0}; copy.position < offers_[rank].holdings.size(); ++copy.position) {
      const Holding& holding = at(copy);
      const auto [named, is_new] = by_name.try_emplace(holding.name, entries_.size());
      if (is_new) entries_.push_back({copy});
      Entry& entry = entries_[named->second];
      require_alike(entry.first, copy);
      if (element_count(holding.shape) == 0 && element_count(holding.whole_shape) > 0) continue;
      const auto [box, is_other] =
          entry.by_box.try_emplace({holding.offset, holding.shape}, entry.units.size());
      if (is_other) entry.units.emplace_back();
      entry.units[box->second].copies.push_back(copy);
    }
  }
  // One stage of a pipeline may have nothing in a dict that another fills.
  std::erase_if(entries_, [&](const Entry& entry) {
    if (!stands_for_empty_dict(at(entry.first))) return false;
    const std::string prefix = at(entry.first).name + '.';
    const auto below = by_name.lower_bound(prefix);
    return below != by_name.end() && below->first.starts_with(prefix);
  });
}

void Agreement::require_alike(Copy first, Copy other) const {
  const Holding& a = at(first);
  const Holding& b = at(other);
  if (a.dtype != b.dtype || a.whole_shape != b.whole_shape ||
      stands_for_empty_dict(a) != stands_for_empty_dict(b)) {
    fail_usage("the ranks disagree on {}: rank {} has {}, and rank {} has {}", quote(a.name),
               first.rank, kind_of(a), other.rank, kind_of(b));
  }
  if (a.path != b.path) {
    fail_usage("ranks {} and {} have {} under different keys", first.rank, other.rank,
               quote(a.name));
  }
}

void Agreement::require_cover(const Entry& entry) const {
  const Holding& first = at(entry.first);
  if (!first.dtype) return;
  std::vector<TensorBox> boxes;
  boxes.reserve(entry.units.size());
  for (const Unit& unit : entry.units) {
    const Holding& piece = at(unit.copies[0]);
    boxes.push_back({piece.offset, piece.shape, std::make_shared<Elsewhere>(piece.size)});
  }
  const std::string problem = damage_in(
      [&, dtype = *first.dtype] { concat_boxes(dtype, first.whole_shape, std::move(boxes)); });
  if (!problem.empty())
    fail_usage("the ranks' pieces of {} do not make one tensor: {}", quote(first.name), problem);
}

void Agreement::require_one_tree() const {
  Graph graph;
  Nest nest(graph);
  const Value leaf = graph.add_none();
  for (const Entry& entry : entries_) {
    const Holding& holding = at(entry.first);
    if (damage_in([&] { nest.add(path_of(holding), leaf); }).empty()) continue;
    fail_usage("rank {} has {}, but an earlier rank has a value above it or below it",
               entry.first.rank, quote(holding.name));
  }
}

// First what leaves no choice, and then the largest first, each to whoever has least so far.
void Agreement::assign() {
  std::vector<Unit*> units;
  for (Entry& entry : entries_) {
    bool differs = false;
    for (Unit& unit : entry.units) {
      const auto is_other = [&](Copy copy) { return at(copy).digest != at(unit.copies[0]).digest; };
      if (std::ranges::any_of(unit.copies, is_other)) {
        differs = true;
        unit.copies.resize(1);
      }
      units.push_back(&unit);
    }
    if (differs) differing_.push_back(at(entry.first).name);
  }
  std::ranges::stable_sort(units, std::greater(), [&](const Unit* unit) {
    return std::pair(unit->copies.size() == 1, at(unit->copies[0]).size);
  });
  std::vector<std::uint64_t> loads(offers_.size());
  for (Unit* unit : units) {
    const Copy chosen =
        std::ranges::min(unit->copies, {}, [&](Copy copy) { return loads[copy.rank]; });
    unit->copies = {chosen};
    loads[chosen.rank] += at(chosen).size + kKiB;  // Each has a zip file around it.
    duties_[chosen.rank].push_back(chosen.position);
  }
  for (Duties& own : duties_) std::ranges::sort(own);
}

void Agreement::place(const std::vector<std::vector<Extent>>& extents) {
  for (Entry& entry : entries_) {
    for (Unit& unit : entry.units) {
      const auto [rank, position] = unit.copies[0];
      const auto duty = std::ranges::lower_bound(duties_[rank], position) - duties_[rank].begin();
      unit.extent = extents.at(rank).at(static_cast<std::size_t>(duty));
    }
  }
}

OutputPlan Agreement::files(const Runtime& runtime) const {
  std::vector<StoredItem> items;
  std::vector<std::uint64_t> sizes(offers_.size());
  for (const Entry& entry : entries_) {
    for (const Unit& unit : entry.units) {
      const unsigned rank = unit.copies[0].rank;
      const Holding& held = at(unit.copies[0]);
      items.push_back({held.name, path_of(held), rank, unit.extent.begin, unit.extent.length,
                       held.dtype, held.whole_shape, held.offset, held.shape});
      sizes[rank] += unit.extent.length;
    }
  }
  OutputPlan plan;
  for (unsigned rank = 0; rank < sizes.size(); ++rank) {
    if (sizes[rank] == 0) continue;
    plan.push_back(
        {torch_data_file_name(rank), PlannedBytes(std::make_shared<Elsewhere>(sizes[rank]))});
  }
  plan.push_back(plan_torch_metadata(items, runtime));
  return plan;
}

std::map<std::string, std::string> Agreement::known_digests() const {
  std::map<std::string, std::string> digests;
  for (const Entry& entry : entries_) {
    const Holding& held = at(entry.units[0].copies[0]);
    if (held.dtype && entry.units.size() == 1) digests.emplace(held.name, held.digest);
  }
  return digests;
}

std::vector<std::vector<WrittenTensor>> Agreement::unknown_digests() const {
  std::vector<WrittenTensor> tensors;
  std::vector<std::uint64_t> sizes;
  for (const Entry& entry : entries_) {
    const Holding& first = at(entry.first);
    if (!first.dtype || entry.units.size() == 1) continue;
    WrittenTensor& tensor =
        tensors.emplace_back(WrittenTensor{first.name, *first.dtype, first.whole_shape, {}});
    for (const Unit& unit : entry.units) {
      const Holding& piece = at(unit.copies[0]);
      tensor.pieces.push_back({unit.copies[0].rank, unit.extent, piece.offset, piece.shape});
    }
    sizes.push_back(byte_size(tensor.dtype, tensor.shape));
  }
  const std::vector<unsigned> owners =
      balanced_owners(sizes, static_cast<unsigned>(offers_.size()));
  std::vector<std::vector<WrittenTensor>> by_rank(offers_.size());
  for (std::size_t i = 0; i < tensors.size(); ++i)
    by_rank[owners[i]].push_back(std::move(tensors[i]));
  return by_rank;
}

void Agreement::describe_in(SaveReport& report) const {
  for (const Entry& entry : entries_) {
    const Holding& first = at(entry.first);
    if (!first.dtype) continue;
    ++report.tensors;
    report.total_bytes += byte_size(*first.dtype, first.whole_shape);
  }
  if (differing_.empty()) return;
  report.warnings.push_back(
      {"ranks-differ", differing_[0],
       fmt::format("the ranks have different values for {}, and only the lowest rank's are saved; "
                   "to keep them all, put the rank into the key",
                   quote_some(differing_))});
}

}  // namespace ckpt::sharded
