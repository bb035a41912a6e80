#pragma once

#include <vector>

#include "formats/format.h"
#include "model/facts/traits.h"

// Which of a checkpoint's traits each format has a place for.
namespace ckpt {

bool keeps_trait(const Format& format, const Graph& graph, Trait trait, Value owner);

/// Whether `other` would have that trait too if it were equal: whether its format has a place for
/// it, and it has not been reduced to its weights.
bool could_have_trait(const Contents& other, const Graph& graph, Trait trait, Value owner);

/// Whether this is an array of strings, dates or records that is left out, since only tensors were
/// asked for and the format has no place for it.
bool is_unwanted_array(const Contents& contents, Value leaf, const Format& format);

bool loses_traits(const Contents& contents, const Format& format);

/// Takes out those that the format has no place for, so that the contents equal what is written,
/// and names them in warnings. The format can hold all else.
void drop_lost_traits(Contents& contents, const Format& format, std::vector<Warning>& warnings);

}  // namespace ckpt
