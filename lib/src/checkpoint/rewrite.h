#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

namespace ckpt {

/// What a container passes down to all that is below it.
struct Marks {
  /// Wanted as a whole. An object that is not, and that loses attributes, becomes a dict.
  bool included = true;
  bool excluded = false;
  bool inside_kept_object = false;
};

/// Returns `value` to keep it (and go below it), another to replace it, or `kAbsent` to drop it.
using Rewriter =
    std::function<Value(const std::string& name, Value value, bool leaf, Marks& marks)>;

/// Changes values by name. Containers are copied, never changed, so one that has two names can
/// come out differently under each. What remains keeps its name: a list with holes becomes a dict,
/// and a container that loses everything goes. Returns the new root, or `kAbsent`.
Value rewrite(Graph& graph, Value root, const Rewriter& rewriter, Marks marks = {});

}  // namespace ckpt
