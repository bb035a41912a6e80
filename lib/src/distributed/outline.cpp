#include "distributed/outline.h"

#include <xxhash.h>

#include "io/crew.h"
#include "model/error.h"
#include "model/text.h"
#include "model/value_text.h"
#include "ops/integrity.h"
#include "ops/scan.h"
#include "sources/checksummed.h"

namespace ckpt {
namespace {

std::string brief(const std::string& text) {
  constexpr std::size_t kLongest = 40;
  if (text.size() <= kLongest) return text;
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{}... ({:016x}{:016x})", text.substr(0, kLongest / 2), hash.high64,
                     hash.low64);
}

}  // namespace

RankShare share_of(const Contents& contents, const Placement& placement, const Runtime& runtime,
                   std::vector<Warning>& warnings) {
  return in_file(contents.path, [&] {
    require_trustworthy(contents);
    const Graph& graph = contents.graph;
    const std::vector<Named> tensors = named_tensors(graph, contents.root);
    const std::vector<Spread> spreads = spreads_of(contents, tensors, placement, warnings);
    const std::vector<std::size_t> ties = first_ties(graph, tensors);

    RankShare share;
    std::vector<ReplicaOutline>& replicas = share.outline.replicas;
    std::vector<Named> to_digest;
    std::vector<std::size_t> slots;
    std::size_t next = 0;
    const NameVisitor visit = [&](const std::string& name, Value value) {
      if (!graph.is(value, Kind::tensor))
        return replicas.push_back(
            {name, {}, is_leaf(graph, value) ? brief(canonical_text(graph, value)) : "<cycle>"});
      // What describes a tensor is not among `tensors`, and is a replica as that tensor is.
      const std::size_t i =
          next < tensors.size() && tensors[next].name == name ? next++ : tensors.size();
      const TensorNode& node = graph.tensor(value);
      if (i < tensors.size() && spreads[i].way != Spread::Way::replica) {
        share.outline.parts.push_back(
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
    walk(graph, contents.root, {.leaf = visit, .details = true});

    const std::vector<Scan> scans =
        scan_tensors(graph, to_digest, {.digests = true}, without_crew(runtime));
    for (std::size_t i = 0; i < scans.size(); ++i) {
      if (!scans[i].damage.empty())
        throw Error(ErrorKind::damaged, scans[i].damage, {}, to_digest[i].name);
      // Otherwise damage would pass for a replica that differs.
      for (const auto& record : graph.tensor(to_digest[i].value).checksums)
        in_tensor(to_digest[i].name, [&] { record->check(runtime); });
      replicas[slots[i]].digest = scans[i].digest;
    }
    return share;
  });
}

}  // namespace ckpt
