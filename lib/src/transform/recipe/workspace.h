#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "transform/edit.h"

namespace ckpt {

/// A tensor or plain value, as the steps so far have left it.
struct RecipeValue {
  std::string name;
  std::size_t origin = 0;  ///< The position of the checkpoint's leaf in whose place it stands.
  Tensor tensor = {};      ///< Empty for a plain value.
  bool is_tensor = false;
  bool is_tied = false;
  bool is_new = false;  ///< It is a part or a copy of its origin, or made from several tensors.
  unsigned layers = 0;  ///< Of sources that the steps have put around its data.

  /// "'fc.weight' (float32 [3, 4])"
  std::string described() const;
};

/// What one step makes of some values. Its results stand where the first of them stood.
struct Replacement {
  std::vector<std::size_t> takes;
  std::vector<RecipeValue> gives;
};

/// What steps have done to the elements of one of the checkpoint's tensors.
struct ElementUse {
  bool cast = false;
  bool moved = false;   ///< Or otherwise changed, within one tensor.
  bool parted = false;  ///< Split, joined or copied.
};

/// The checkpoint as a flat list while recipes run, so that its containers are rebuilt only once.
class Workspace {
 public:
  /// `contents` must outlive it, and stay as it is until `finish`.
  explicit Workspace(Contents& contents);

  const std::vector<RecipeValue>& values() const { return values_; }
  /// Throws unless the elements of that tensor can be moved and computed with.
  void require_plain_elements(const RecipeValue& value) const;
  /// "the nearest names are 'a', 'b'"
  std::string names_near(const std::string& glob) const;

  ElementUse& use_of(const RecipeValue& value) { return uses_[value.origin]; }
  /// Two values of one name are a usage error.
  void replace(std::vector<Replacement> replacements);
  /// Puts the values into the checkpoint.
  void finish();

 private:
  void warn_of_quantized_weights();
  void warn_of_keys_beside_dicts(const std::vector<Edit>& edits);
  void follow_with_modules(const std::vector<std::pair<std::string, std::string>>& renamed);

  Contents& contents_;
  std::vector<Named> leaves_;
  std::vector<ElementUse> uses_;  // One for each leaf.
  std::vector<RecipeValue> values_;
  std::unordered_multiset<std::string> names_;
};

}  // namespace ckpt
