#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model/contents.h"
#include "model/names.h"

// A checkpoint is its named leaves and its traits: whatever else is in the graph and makes a
// difference to a program that loads it. Traits are listed here and nowhere else. Comparing,
// manifests and the warnings about what a step or a format drops all go by this list.
namespace ckpt {

enum class Trait : std::uint8_t {
  none,               ///< A named leaf, or what describes a tensor's elements.
  key,                ///< A dict key that names give only the position of.
  object_class,       ///< The class or function that makes an object.
  reference,          ///< Where a reference leads that names do not follow.
  tensor_attributes,  ///< A torch tensor's subclass and Python attributes.
  dict_attributes,    ///< Those of a dict, but for a state dict's `_metadata`.
  array_class,        ///< A pickled array's subclass and attributes.
  set_member,         ///< A tensor deep inside a set.
  attachment,         ///< A further record of a torch zip.
  code,               ///< A TorchScript archive's code.
  key_type,           ///< The type that a key table gives one of its values.
};

/// The traits that one node has. `suffix` is what each adds to the node's name.
void for_each_trait(const Graph& graph, Value owner,
                    const std::function<void(Trait, std::string_view suffix, Value)>& visit);

/// Whether some trait is `wanted`. It looks at each node once, however many names that has.
bool any_trait(const Contents& contents, const std::function<bool(Trait, Value owner)>& wanted);

/// One thing that two equal checkpoints agree on.
struct Fact {
  Value value = kAbsent;  ///< A leaf, a reference that is not followed, or `kAbsent` for `text`.
  Trait trait = Trait::none;
  Value owner = kAbsent;  ///< The node with that trait.
  std::string_view text = {};
};

enum class KeyLabels {
  by_position,  ///< As names have them: "table.#0".
  by_content,   ///< "table.#(0, 1)", so that their order makes no difference.
};

using FactVisitor = std::function<void(const std::string& name, const Fact& fact)>;

/// Every leaf and every trait, under names such as "w", "act#class" and "w#attributes.scale".
void for_each_fact(const Contents& contents, const FactVisitor& visit,
                   KeyLabels labels = KeyLabels::by_position);

/// Collects the places where traits are lost or passed over, for one warning about each kind.
class TraitTally {
 public:
  void add(Trait trait, const std::string& name);
  /// `word` makes the message from the traits' description and some of their names.
  void warn(std::vector<Warning>& warnings, std::string_view kind,
            const std::function<Message(std::string_view what)>& word) const;

 private:
  struct Places {
    std::vector<std::string> first;
    std::uint64_t count = 0;
  };
  std::map<Trait, Places> places_;
};

}  // namespace ckpt
