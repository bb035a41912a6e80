#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "storage/folder.h"

// Which of Orbax's three kinds of folder a folder is: a tree, a step with a folder for each item,
// or a manager's, with a folder for each step. `names` are the folder's entries.
namespace ckpt {

/// What Orbax adds to a folder's name until it commits the folder.
constexpr std::string_view kUncommittedMark = ".orbax-checkpoint-tmp";

bool is_orbax_tree(const Folder& folder, const std::vector<std::string>& names);
bool has_step_metadata(const std::vector<std::string>& names);
/// A step from before there was such metadata, known only by its items.
bool is_old_orbax_step(const Folder& folder, const std::vector<std::string>& names);

struct OrbaxStep {
  std::int64_t number = 0;
  std::string name;
};

/// The steps in a manager's folder, committed or not, from the highest down. Empty for others.
std::vector<OrbaxStep> orbax_steps(const Folder& folder, const std::vector<std::string>& names);

/// What the folder of a step or a tree lacks if its save is not committed; else empty.
std::string_view missing_commit(const Folder& folder);

}  // namespace ckpt
