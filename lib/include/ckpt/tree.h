#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ckpt/checkpoint.h"
#include "ckpt/runtime.h"

namespace ckpt {

/// Nested values as ordinary C++ data, for building a checkpoint and for taking one apart.
struct Tree {
  struct None {};
  struct BigInteger {
    std::string decimal;
  };
  struct Bytes {
    std::string data;
  };
  struct Array {
    Tensor tensor;
    bool parameter = false;
    std::string internal_name = {};       ///< Paddle's `linear_0.w_0`.
    std::string unreadable = {};          ///< Why it has no plain elements, as when it is sparse.
    bool frozen = false;                  ///< A parameter that needs no gradient.
    std::vector<SourcePtr> records = {};  ///< Set by the library, for `read_array`.
  };
  struct List {
    std::vector<Tree> items;
  };
  struct Tuple {
    std::vector<Tree> items;
  };
  struct Set {
    std::vector<Tree> items;
  };
  struct Dict {
    std::vector<Tree> keys;
    std::vector<Tree> values;
    bool ordered = false;             ///< Python's OrderedDict.
    std::vector<Tree> metadata = {};  ///< None or one: a state dict's `_metadata`.
  };
  /// An object of a foreign class, or a reference back to an enclosing value. It cannot be saved.
  struct Object {
    std::string class_name;
    Dict members;
  };

  std::variant<None, bool, std::int64_t, BigInteger, double, std::string, Bytes, Array, List, Tuple,
               Set, Dict, Object>
      value;
};

/// Tensors are not copied.
Checkpoint from_tree(const Tree& tree);

/// Throws if the checkpoint is unfinished or its dtypes are in doubt. Reads no tensor data.
Tree to_tree(const Checkpoint& checkpoint);
/// Likewise, as a dict of every tensor and plain value by its name.
Tree::Dict to_flat_tree(const Checkpoint& checkpoint);

/// Fills `out`, which is exactly large enough, in C order. Checks the CRC, if one is recorded.
void read_array(const Tree::Array& array, std::span<std::byte> out, const Runtime& runtime = {});

}  // namespace ckpt
