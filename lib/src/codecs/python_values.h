#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "model/graph.h"

namespace ckpt {

/// Whether `value` is an object made by calling that class or function.
bool is_call(const Graph& graph, Value value, std::string_view module, std::string_view name);
std::span<const Value> arguments_of(const Graph& graph, Value object);

/// The bytes that protocol 2 spells with this call, as a new node; `kAbsent` for another call.
Value encoded_bytes(Graph& graph, Value callable, std::span<const Value> arguments);

/// Replaces the calls that only spell one of Python's own values (bytes, a set, an OrderedDict)
/// with that value.
void lift_python_values(Graph& graph);

/// Replaces a call of a tuple subclass on its items, such as `torch.Size((2, 3))`, with the tuple.
void lift_size(Graph& graph, Value object);

/// The data of a bytes node or a Python 2 string, without reading it. It must be `size` bytes.
SourcePtr payload_of(const Graph& graph, Value bytes, std::uint64_t size);
/// Likewise, whatever its size. Protocol 2's text has to be read through to find that.
SourcePtr payload_of(const Graph& graph, Value bytes);

enum class LazyValues { text, all };

/// Reads in the lazy values that `root` leads to.
void load_lazy_values(Graph& graph, Value root, LazyValues which);

}  // namespace ckpt
