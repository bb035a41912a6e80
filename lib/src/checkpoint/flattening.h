#pragma once

#include <string_view>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

// What the steps that take a checkpoint apart have to say about all that they do not take along.
namespace ckpt {

/// For a step that takes a part of the checkpoint: what belongs to the whole file stays behind.
void leave_file_traits(Contents& contents);

enum class Keeping { every_leaf, tensors };

/// Makes the checkpoint a flat dict of `entries`. What their names cannot carry is named in
/// warnings: keys, attributes, tensors without names, and unless only tensors are wanted, classes.
void flatten_contents(Contents& contents, const std::vector<Named>& entries, Keeping keeping,
                      const Message& step);

}  // namespace ckpt
