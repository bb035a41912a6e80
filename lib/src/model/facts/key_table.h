#pragma once

#include <functional>
#include <string_view>

#include "model/contents.h"

// A key table is a dict whose keys each state the type that their value is stored as, as GGUF's do.
// The type is on the key, so it lasts when the value is replaced or other entries are left out.
namespace ckpt {

/// The table's name at the top of a checkpoint, and what the names of its values start with.
constexpr std::string_view kKeyTable = "metadata";
constexpr std::string_view kKeyPrefix = "metadata.";
/// After the name of a value, it names that value's type.
constexpr std::string_view kKeyTypeSuffix = "#type";

/// A string such as "uint32" or "[string]"; `kAbsent` for an ordinary key.
Value type_of_key(const Graph& graph, Value key);
void set_type_of_key(Graph& graph, Value key, Value type);

bool is_key_table(const Graph& graph, Value value);
/// The one at the top; `kAbsent` if there is none.
Value key_table_of(const Contents& contents);

/// The name of the array, if this names an item of one in the table; otherwise the same name.
std::string_view without_item_number(std::string_view name);

/// Takes the place of the one at the top, or with `kAbsent` just removes that.
void set_key_table(Contents& contents, Value table);

/// Hides the table at the top from `work`, which may flatten or rename all that it sees.
void without_key_table(Contents& contents, const std::function<void()>& work);

}  // namespace ckpt
