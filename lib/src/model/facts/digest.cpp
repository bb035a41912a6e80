#include "model/facts/digest.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "model/names.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

template <class Number>
Digest number_digest(Number number, char type) {
  return digest_of({reinterpret_cast<const char*>(&number), sizeof number},
                   static_cast<std::uint64_t>(type));
}

Digest scalar_digest(const Graph& graph, Value value) {
  switch (graph.kind(value)) {
    case Kind::none: return digest_of({}, 'n');
    case Kind::boolean: return number_digest(graph.integer(value), '?');
    case Kind::integer:
      return graph.flavor(value) == Flavor::big ? digest_of(graph.text(value), 'I')
                                                : number_digest(graph.integer(value), 'i');
    case Kind::real:
      return std::isnan(graph.real(value)) ? digest_of({}, 'f')
                                           : number_digest(graph.real(value), 'f');
    case Kind::string: return digest_of(graph.text(value), 's');
    case Kind::bytes: return digest_of(graph.text(value), 'b');
    case Kind::symbol: return digest_of(graph.text(value), 'c');
    case Kind::tensor: return digest_of({}, 't');
    default: return digest_of({}, '[');
  }
}

class LeafDigest {
 public:
  explicit LeafDigest(const Graph& graph) : graph_(graph) {}

  Digest of(Value value) {
    if (graph_.items(value).empty()) return scalar_digest(graph_, value);
    // While it is being worked out, a reference back to it finds zero.
    if (const auto [known, is_new] = known_.try_emplace(value); !is_new) return known->second;
    const DepthGuard guard(depth_);
    const bool object = graph_.is(value, Kind::object);
    const bool set = graph_.is(value, Kind::set);
    Digest digest = digest_of({}, object ? 'o' : set ? '{' : '[');
    for (const Value item : graph_.items(value)) {
      const bool unused = object && (item == kAbsent ||
                                     (graph_.is(item, Kind::dict) && graph_.items(item).empty()));
      const Digest part = unused ? Digest{} : of(item);
      if (set) {
        digest += part;
      } else {
        digest = digest_of({reinterpret_cast<const char*>(&digest), sizeof digest}, part);
      }
    }
    return known_[value] = digest;
  }

 private:
  const Graph& graph_;
  std::unordered_map<Value, Digest> known_;
  int depth_ = 0;
};

// Takes the value's size from `budget`.
bool fits(const Graph& graph, Value value, std::size_t& budget) {
  if (graph.text(value).size() >= budget) return false;
  budget -= graph.text(value).size() + 1;
  const std::span<const Value> items = graph.items(value);
  return std::all_of(items.begin(), items.end(),
                     [&](Value item) { return fits(graph, item, budget); });
}

}  // namespace

Digest& Digest::operator+=(const Digest& other) {
  high += other.high;
  low += other.low;
  return *this;
}

std::string Digest::hex() const {
  return fmt::format("{:016x}{:016x}", high, low);
}

Digest digest_of(std::string_view bytes, std::uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {hash.high64, hash.low64};
}

Digest digest_of(std::string_view name, const Digest& value) {
  const Digest both[] = {digest_of(name), value};
  return digest_of({reinterpret_cast<const char*>(both), sizeof both});
}

Digest digest_of(const Graph& graph, Value leaf) {
  if (graph.items(leaf).empty()) return scalar_digest(graph, leaf);
  return is_leaf(graph, leaf) ? LeafDigest(graph).of(leaf) : digest_of({}, '<');
}

std::string brief_text(const Graph& graph, Value leaf) {
  if (graph.is(leaf, Kind::symbol)) return printable(graph.dotted_name(leaf).substr(0, 200));
  std::size_t budget = 100;
  if (!is_leaf(graph, leaf) || fits(graph, leaf, budget))
    return printable(canonical_text(graph, leaf));
  const std::string digest = digest_of(graph, leaf).hex();
  return graph.items(leaf).empty()
             ? fmt::format("<{} of {}, digest {}>", type_name(graph, leaf),
                           count_of(graph.text(leaf).size(), "byte"), digest)
             : fmt::format("<a large {}, digest {}>", type_name(graph, leaf), digest);
}

}  // namespace ckpt
