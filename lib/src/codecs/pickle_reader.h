#pragma once

#include <cstdint>

#include "model/graph.h"

namespace ckpt {

struct Pickle {
  Value root = kAbsent;
  int protocol = 0;       ///< As declared; protocols 0 and 1 declare none.
  std::uint64_t end = 0;  ///< Just past the STOP opcode.
  /// Calls that are made for their effects alone, and that the graph therefore does not lead to.
  std::uint64_t discarded_calls = 0;
};

/// Turns one pickle into nodes of `graph`. Nothing is called or imported: every call becomes an
/// object node. Long strings and bytes are skipped, and become lazy nodes.
Pickle read_pickle(Graph& graph, const SourcePtr& source, std::uint64_t offset = 0);

}  // namespace ckpt
