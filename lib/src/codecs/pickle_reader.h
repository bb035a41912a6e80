#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/graph.h"

namespace ckpt {

/// Where joblib has put an array between the opcodes of a pickle.
struct JoblibArray {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  bool is_pickle = false;  ///< As for an array of objects. Otherwise it is raw data.
};

struct Pickle {
  Value root = kAbsent;
  int protocol = 0;       ///< As declared; protocols 0 and 1 declare none.
  std::uint64_t end = 0;  ///< Just past the STOP opcode.
  /// Calls that are made for their effects alone, and that the graph therefore does not lead to.
  std::uint64_t discarded_calls = 0;
  std::vector<JoblibArray> joblib_arrays = {};
};

/// Given a call, adds its result as one new node and returns that; or else returns `kAbsent`.
using CallShortcut = Value (*)(Graph& graph, Value callable, std::span<const Value> arguments);

/// Turns one pickle into nodes of `graph`. Nothing is called or imported: every call becomes an
/// object node. Long strings and bytes are skipped, and become lazy nodes.
///
/// A call takes several nodes, and a file can spell each of millions of numbers with one. What
/// `shortcut` knows takes the place of its arguments at once.
Pickle read_pickle(Graph& graph, const SourcePtr& source, std::uint64_t offset = 0,
                   CallShortcut shortcut = nullptr);

}  // namespace ckpt
