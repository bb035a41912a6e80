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
  /// Whose formats can hold an object. All formats with objects hold one from `python`. All but
  /// Paddle's, whose loader raises on it, hold a `python_iterable`.
  enum class Origin : std::uint8_t {
    none,
    numpy,
    paddle,
    oneflow,
    torch,
    torchscript,
    python,
    python_iterable
  };
  /// How a pickle makes an object: by looking up a name, or by one of its ways of calling.
  enum class Making : std::uint8_t { unknown, name, reduce, new_object, instance };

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
    bool requires_grad = false;           ///< Of a tensor that is no parameter.
    bool bare = false;          ///< Stays a NumPy array in the formats of the tree's `origin`.
    bool keep_strides = false;  ///< A torch file gets the view as it is, sharing its storage.
    std::vector<Tree> subclass = {};    ///< None or one: the Python class of a torch tensor.
    std::vector<Tree> attributes = {};  ///< None or one: its Python attributes.
    Wording unreadable_wording = {};    ///< `unreadable` as data.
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
  /// An object of a foreign class, or a reference back to an enclosing value. It can be saved
  /// only if its making is known, and is then written from its `parts` alone.
  struct Object {
    std::string class_name;
    Dict members;
    Making making = Making::unknown;
    /// Of a name: its module, and the rest. Of a call, with `None` for those that it lacks: the
    /// callable, a tuple of arguments, a dict of keywords, the state, a list of items to append and
    /// a dict of entries to set.
    std::vector<Tree> parts = {};
  };

  std::variant<None, bool, std::int64_t, BigInteger, double, std::string, Bytes, Array, List, Tuple,
               Set, Dict, Object>
      value;
  /// Trees with the same id, other than 0, are one value. Only the first of them spells it out.
  std::uint32_t id = 0;
  Origin origin = Origin::none;
};

enum class TreeDetail {
  /// For reading. Objects have `members`, and a shared value is copied to each of its places.
  plain,
  /// For saving again. Objects have `parts` instead, shared values have ids, and a container of a
  /// special class, such as a Counter or a frozen set, is the call that makes it.
  exact,
};

/// Tensors are not copied.
Checkpoint from_tree(const Tree& tree);

/// Throws if the checkpoint is unfinished or its dtypes are in doubt. Reads no tensor data.
Tree to_tree(const Checkpoint& checkpoint, TreeDetail detail = TreeDetail::plain);
/// Likewise, as a dict of every tensor and plain value by its name.
Tree::Dict to_flat_tree(const Checkpoint& checkpoint, TreeDetail detail = TreeDetail::plain);

/// Fills `out`, which is exactly large enough, in C order. Checks the CRC, if one is recorded.
void read_array(const Tree::Array& array, std::span<std::byte> out, const Runtime& runtime = {});

}  // namespace ckpt
