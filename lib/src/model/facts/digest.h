#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "model/graph.h"

namespace ckpt {

/// An XXH3-128.
struct Digest {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  auto operator<=>(const Digest&) const = default;
  /// A sum does not depend on the order of its terms.
  Digest& operator+=(const Digest& other);
  std::string hex() const;
};

Digest digest_of(std::string_view bytes, std::uint64_t seed = 0);
/// Of a name together with the digest of its value.
Digest digest_of(std::string_view name, const Digest& value);

/// The same for equal leaves and for no others. It copies no text, however long, and leaves out the
/// data of tensors. Manifests store it, so it must not change.
Digest digest_of(const Graph& graph, Value leaf);

/// A leaf for a message: as `canonical_text` has it, or just its type if that would be long.
std::string brief_text(const Graph& graph, Value leaf);

}  // namespace ckpt
