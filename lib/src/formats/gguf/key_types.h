#pragma once

#include <cstdint>
#include <string_view>

#include "model/graph.h"

namespace ckpt::gguf {

struct KeyType {
  std::string_view name;
  Kind kind;
  unsigned bytes;  ///< The fewest that a value takes.
  bool is_signed = false;
};

/// In the order of their numbers in a file.
constexpr KeyType kKeyTypes[] = {
    {"uint8", Kind::integer, 1},  {"int8", Kind::integer, 1, true},
    {"uint16", Kind::integer, 2}, {"int16", Kind::integer, 2, true},
    {"uint32", Kind::integer, 4}, {"int32", Kind::integer, 4, true},
    {"float32", Kind::real, 4},   {"bool", Kind::boolean, 1},
    {"string", Kind::string, 8},  {"array", Kind::list, 12},
    {"uint64", Kind::integer, 8}, {"int64", Kind::integer, 8, true},
    {"float64", Kind::real, 8},
};
constexpr std::uint32_t kArrayType = 9;

}  // namespace ckpt::gguf
