#include "sources/queued.h"

#include <set>
#include <unordered_set>

#include "model/derived_source.h"

namespace ckpt {
namespace {

// Most programs have none, and are spared a walk over every checkpoint.
std::atomic<std::size_t> queued_sources = 0;

}  // namespace

QueuedSource::QueuedSource() {
  ++queued_sources;
}

QueuedSource::~QueuedSource() {
  --queued_sources;
}

OrderedReads::OrderedReads(const Contents& contents) {
  if (queued_sources == 0) return;
  std::vector<const Source*> unvisited;
  contents.graph.for_each_reachable(contents.root, [&](Value value) {
    if (contents.graph.is(value, Kind::tensor))
      unvisited.push_back(storages_.emplace_back(contents.graph.tensor(value).view.storage).get());
  });
  std::unordered_set<const Source*> seen;
  std::set<QueuedSource::Queue> ordered;
  while (!unvisited.empty()) {
    const Source* source = unvisited.back();
    unvisited.pop_back();
    if (!seen.insert(source).second) continue;
    if (const auto* derived = dynamic_cast<const DerivedSource*>(source)) {
      for (const Source* input : derived->inputs()) unvisited.push_back(input);
    } else if (const auto* queued = dynamic_cast<const QueuedSource*>(source)) {
      if (!queued->is_ordered() && ordered.insert(queued->queue()).second) queued->order_reads();
      held_.push_back(queued);
    }
  }
  for (const QueuedSource* queued : held_) ++queued->holders_;
}

OrderedReads::~OrderedReads() {
  for (const QueuedSource* queued : held_) --queued->holders_;
}

}  // namespace ckpt
