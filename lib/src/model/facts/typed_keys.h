#pragma once

#include "model/contents.h"
#include "model/names.h"

// A typed key is an integer, bytes or a class. It gives the same name as some string does, so
// names alone do not tell {1: x} from {"1": x}.

namespace ckpt {

bool is_typed_key(const Graph& graph, Value key);

void for_each_dict(const Contents& contents, const NameVisitor& visit);
void for_each_dict_with_typed_keys(const Contents& contents, const NameVisitor& visit);
/// Each such key, under the name of its entry.
void for_each_typed_key(const Contents& contents, const NameVisitor& visit);

}  // namespace ckpt
