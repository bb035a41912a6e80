#include "check/value_digests.h"

#include "base/error.h"
#include "base/text.h"
#include "check/scan.h"
#include "model/facts/digest.h"
#include "model/facts/traits.h"
#include "model/facts/typed_keys.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

class Groups {
 public:
  void add(const std::string& name, const Digest& value) {
    const Digest entry = digest_of(name, value);
    all_ += entry;
    if (sums_.size() <= kMostGroups) sums_[name.substr(0, name.find_first_of(".#"))] += entry;
  }

  std::map<std::string, std::string> finish() const {
    if (sums_.size() > kMostGroups) return {{"", all_.hex()}};
    std::map<std::string, Digest> sums;
    for (const auto& [group, sum] : sums_) sums[is_utf8(group) ? group : ""] += sum;
    std::map<std::string, std::string> digests;
    for (const auto& [group, sum] : sums) digests.emplace(group, sum.hex());
    return digests;
  }

 private:
  static constexpr std::size_t kMostGroups = 1000;
  std::map<std::string, Digest> sums_;
  Digest all_;
};

}  // namespace

ValueDigests digest_values(const Contents& contents, const Runtime& runtime) {
  const Graph& graph = contents.graph;
  Groups values;
  Groups traits;
  std::vector<Named> unnamed;
  for_each_fact(contents, [&](const std::string& name, const Fact& fact) {
    // What describes a tensor is part of that tensor's own digest.
    const bool is_detail = name.find("#details") != std::string::npos;
    if (fact.trait == Trait::none && (is_detail || graph.is(fact.value, Kind::tensor))) return;
    if (graph.is(fact.value, Kind::tensor)) return unnamed.push_back({name, fact.value});
    (fact.trait == Trait::none ? values : traits)
        .add(name, fact.value == kAbsent ? digest_of(fact.text) : digest_of(graph, fact.value));
  });
  for_each_typed_key(contents, [&](const std::string& name, Value key) {
    traits.add(name + "#key", digest_of(graph, key));
  });
  if (!unnamed.empty()) {
    const std::vector<Scan> scans = scan_tensors(graph, unnamed, {.digests = true}, runtime);
    for (std::size_t i = 0; i < scans.size(); ++i) {
      if (!scans[i].damage.empty())
        throw Error(ErrorKind::damaged, scans[i].damage, contents.path, unnamed[i].name);
      const TensorFacts facts = facts_of(graph, unnamed[i].value);
      traits.add(unnamed[i].name, digest_of(fmt::format("{} {} {}", facts.dtype,
                                                        format_shape(facts.shape.value_or(Shape{})),
                                                        scans[i].digest)));
    }
  }
  return {values.finish(), traits.finish()};
}

}  // namespace ckpt
