#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "codecs/cursor.h"
#include "model/graph.h"

// The keys of a GGUF file, to and from a key table. A type is spelled "uint32" or "string", an
// array of them "[uint32]", and an array of arrays with the type of each: "[[uint8], [string]]".
namespace ckpt::gguf {

constexpr std::uint64_t kMostKeys = 100'000;
constexpr std::uint64_t kLongestName = 65'535;

/// Of a key or a tensor.
std::string read_name(Cursor& cursor);
void append_string(std::string& out, std::string_view text);

/// Reads what `encode_keys` gives, and returns the table.
Value read_keys(Cursor& cursor, Graph& graph);

struct Key {
  std::string name;
  Value value = kAbsent;
  std::string type;
};

std::vector<Key> keys_in(const Graph& graph, Value table);

struct EncodedKeys {
  std::string bytes;     ///< Their number, and then each.
  bool is_exact = true;  ///< No number had to become a float, or a narrower one.
};

/// Throws if a value is not of its key's type.
EncodedKeys encode_keys(const Graph& graph, const std::vector<Key>& keys);

/// The type that llama.cpp's converters give to such a value; empty if GGUF has none. Unless
/// `may_round`, it holds the value exactly.
std::string usual_type_for(const Graph& graph, Value value, bool may_round);

/// What the tensors' data is aligned to. Throws if the key that says so is not valid.
std::uint64_t alignment_in(const Graph& graph, Value table);
constexpr std::string_view kAlignmentKey = "general.alignment";

/// Those that say which part of a set a file is.
constexpr std::string_view kPartNumberKey = "split.no";
constexpr std::string_view kPartCountKey = "split.count";
constexpr std::string_view kTensorTotalKey = "split.tensors.count";

inline bool is_split_key(std::string_view name) {
  return name == kPartNumberKey || name == kPartCountKey || name == kTensorTotalKey;
}

}  // namespace ckpt::gguf
