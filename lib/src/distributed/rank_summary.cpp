#include "distributed/rank_summary.h"

#include "base/error.h"
#include "base/text.h"
#include "check/scan.h"
#include "checkpoint/integrity.h"
#include "model/facts/digest.h"
#include "model/facts/traits.h"
#include "model/outsized.h"
#include "model/value_text.h"
#include "runtime/rank_group.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

// The attributes of a part may well say which part it is.
bool must_agree(Trait trait) {
  return trait != Trait::tensor_attributes && trait != Trait::attachment;
}

}  // namespace

RankShare summarize_rank(const Contents& contents, const Placement& placement,
                         const Runtime& runtime, std::vector<Warning>& warnings) {
  return in_file(contents.path, [&] {
    require_finished_and_typed(contents);
    const Graph& graph = contents.graph;
    const std::vector<Named> tensors = named_tensors(graph, contents.root);
    const std::vector<Spread> spreads = spreads_of(contents, tensors, placement, warnings);
    const std::vector<std::size_t> ties = first_ties(graph, tensors);

    RankShare share;
    std::vector<ReplicaSummary>& replicas = share.summary.replicas;
    std::vector<Named> to_digest;
    std::vector<std::size_t> slots;
    std::size_t next = 0;
    const FactVisitor visit = [&](const std::string& name, const Fact& fact) {
      // A key that is a tensor stands for that tensor, which has a name elsewhere.
      const Value value = fact.value;
      if (!must_agree(fact.trait) || (fact.trait == Trait::key && graph.is(value, Kind::tensor)))
        return;
      if (!graph.is(value, Kind::tensor)) {
        return replicas.push_back(
            {name, {}, value == kAbsent ? std::string(fact.text) : brief_text(graph, value)});
      }
      // What describes a tensor is not among `tensors`, and is a replica as that tensor is.
      const std::size_t i =
          next < tensors.size() && tensors[next].name == name ? next++ : tensors.size();
      const TensorNode& node = graph.tensor(value);
      if (i < tensors.size() && spreads[i].way != Spread::Way::replica) {
        in_tensor(name, [&] { require_readable(node); });
        share.summary.parts.push_back(
            {name, spreads[i], node.view.dtype, node.view.shape, ties[i]});
        share.positions.push_back(i);
        return share.parts.push_back(node);
      }
      const TensorFacts facts = facts_of(graph, value);
      slots.push_back(replicas.size());
      to_digest.push_back({name, value});
      replicas.push_back(
          {name,
           fmt::format("{} {}", facts.dtype, format_shape(facts.shape.value_or(Shape{}))),
           {}});
    };
    for_each_fact(contents, visit);

    const std::vector<Scan> scans =
        scan_tensors(graph, to_digest, {.digests = true}, without_ranks(runtime));
    for (std::size_t i = 0; i < scans.size(); ++i) {
      if (!scans[i].damage.empty())
        throw Error(ErrorKind::damaged, scans[i].damage, {}, to_digest[i].name);
      // Otherwise damage would pass for a replica that differs.
      for (const ChecksummedSource* record : records_behind(graph.tensor(to_digest[i].value).view))
        in_tensor(to_digest[i].name, [&] { record->check(runtime); });
      replicas[slots[i]].digest = scans[i].digest;
    }
    return share;
  });
}

}  // namespace ckpt
