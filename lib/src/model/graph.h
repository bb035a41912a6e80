#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "model/tensor_node.h"

namespace ckpt {

enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  real,
  string,
  bytes,
  list,
  tuple,
  set,
  dict,
  tensor,
  symbol,  ///< A Python class or function, by name.
  object,  ///< A call that is never made, with what would be done to its result.
};

/// How a value was spelled. It never counts in comparisons.
enum class Flavor : std::uint8_t {
  plain,
  big,           // integer
  numpy_scalar,  // boolean, integer, real
  lazy,          // string, bytes: still in the file
  lazy_latin1,   // bytes: still in the file, as protocol 2's text
  lazy_python2,  // bytes: still in the file, and a string if they prove to be UTF-8
  bytearray,     // bytes
  frozen,        // set
  ordered,       // dict
  size,          // tuple: torch.Size or oneflow.Size
  called,        // tuple: made by calling `tuple`, as Paddle's (name, array) pairs are
  array_state,   // tuple: a pickled array's state, whose shape, dtype, order and data are taken out
  reduce,        // object: callable(*arguments)
  new_object,    // object: callable.__new__(callable, *arguments, **keywords)
  instance,      // object: of a Python 2 classic class
  persistent,    // object: a persistent id, which is its one argument
};

/// Whose files a value came from. Foreign objects stay within that framework's formats.
/// `python` is for the values of a running program, which every format with objects holds. But
/// `paddle.load` raises on an iterable object.
enum class Framework : std::uint8_t {
  none,
  numpy,
  paddle,
  oneflow,
  torch,
  torchscript,
  python,
  python_iterable
};

constexpr bool is_native_to(Framework origin, Framework format) {
  return origin == format || origin == Framework::python ||
         (origin == Framework::python_iterable && format != Framework::paddle);
}

/// The slots of an object. An unused one holds `kAbsent`.
enum class Part : std::uint8_t { callable, arguments, keywords, state, list_items, dict_items };

/// What a dict has beyond its entries.
struct DictExtras {
  Value constructor = kAbsent;  ///< The call that makes a defaultdict or Counter.
  Value attributes = kAbsent;   ///< Such as a state dict's `_metadata`.
};

/// Values that can be shared and cyclic. A node takes 16 bytes; text and children live in an arena,
/// so the views returned here last as long as the graph. Only `compact` frees anything.
class Graph {
 public:
  Graph();
  Graph(const Graph& other);
  Graph(Graph&&) noexcept = default;
  Graph& operator=(const Graph&) = delete;
  Graph& operator=(Graph&&) noexcept = default;
  ~Graph() = default;

  Value add_none();
  Value add_bool(bool flag);
  Value add_integer(std::int64_t number);
  Value add_unsigned(std::uint64_t number);
  /// From little-endian two's complement.
  Value add_big_integer(std::string_view bytes);
  Value add_real(double number);
  Value add_string(std::string_view text);
  Value add_bytes(std::string_view bytes);
  /// A string if `text` is UTF-8, otherwise bytes.
  Value add_text(std::string_view text);
  /// A string or bytes value that takes over `text`, so that a large one is never copied.
  Value add_owned(Kind kind, std::string text);
  Value add_lazy(Kind kind, Flavor flavor, SourcePtr source);
  Value add_symbol(std::string_view module, std::string_view name);
  Value add_tensor(TensorNode tensor);
  /// A dict's `items` are its keys and values in turn.
  Value add_container(Kind kind, std::span<const Value> items = {}, Flavor flavor = Flavor::plain);
  Value add_dict() { return add_container(Kind::dict); }
  Value add_object(Flavor flavor, Value callable, Value arguments);
  /// A second node like `value`, with the same children.
  Value add_copy(Value value);
  /// Copies all of another graph into this one, and returns where its `value` went.
  Value import(const Graph& other, Value value);
  /// Frees the nodes that `roots` do not lead to, and renumbers the rest. Every other `Value` of
  /// this graph, and every view into it, is then invalid.
  void compact(std::initializer_list<Value*> roots);

  void append(Value container, Value item);
  void insert(Value dict, Value key, Value value);
  void insert(Value dict, std::string_view key, Value value) { insert(dict, add_text(key), value); }
  void set_item(Value container, std::size_t slot, Value item);
  void set_items(Value container, std::span<const Value> items);
  void set_part(Value object, Part part, Value value);
  /// Makes every reference to `value` see `replacement`, which is not to be changed afterwards.
  void replace(Value value, Value replacement);
  /// Like `replace` with the newest node, which is then gone. Nothing may refer to that one yet.
  void replace_with_newest(Value value);
  void set_flavor(Value value, Flavor flavor) { node(value).flavor = flavor; }
  void mark_numpy_scalar(Value number, DType dtype);
  void set_extras(Value dict, DictExtras extras) { extras_[dict] = extras; }
  /// Until the next call, more than `bytes` of further text and children are a "limit" error.
  void limit_growth(std::uint64_t bytes) { growth_left_ = bytes; }
  /// Stamps every node.
  void set_origin(Framework origin);
  void set_origin(Value value, Framework origin) { node(value).origin = origin; }

  std::size_t size() const { return nodes_.size(); }
  Kind kind(Value value) const { return node(value).kind; }
  bool is(Value value, Kind kind) const { return value != kAbsent && node(value).kind == kind; }
  bool is_sequence(Value value) const { return is(value, Kind::list) || is(value, Kind::tuple); }
  bool is_lazy(Value value) const;
  bool is_string(Value value, std::string_view wanted) const;
  bool is_symbol(Value value, std::string_view module, std::string_view name) const;
  Flavor flavor(Value value) const { return node(value).flavor; }
  Framework origin(Value value) const { return node(value).origin; }

  /// Of a boolean, or an integer that is not big.
  std::int64_t integer(Value value) const { return node(value).integer; }
  double real(Value value) const { return node(value).real; }
  DType scalar_dtype(Value number) const { return static_cast<DType>(node(number).size); }
  /// Of a string, bytes or a big integer.
  std::string_view text(Value value) const;
  /// The same text, if it is large enough to be worth sharing; otherwise null.
  SourcePtr shared_text(Value value) const;
  const SourcePtr& lazy_source(Value value) const { return lazy_[node(value).index]; }
  std::string_view symbol_module(Value symbol) const;
  std::string_view symbol_name(Value symbol) const;
  /// "module.Class"
  std::string dotted_name(Value symbol) const;
  const TensorNode& tensor(Value value) const { return tensors_[node(value).index]; }
  TensorNode& tensor(Value value) { return tensors_[node(value).index]; }
  /// Of a container or object; empty for other kinds. Appending leaves an earlier view as it was.
  std::span<const Value> items(Value value) const;
  Value part(Value object, Part part) const {
    return items(object)[static_cast<std::size_t>(part)];
  }
  DictExtras extras(Value dict) const;
  /// The last value under a string key; `kAbsent` if there is none or `dict` is not a dict.
  Value find(Value dict, std::string_view key) const;

  /// Calls `visit(key, value)` for each entry.
  template <class Visit>
  void for_each_entry(Value dict, Visit&& visit) const {
    const std::span<const Value> entries = items(dict);
    for (std::size_t i = 0; i + 1 < entries.size(); i += 2) visit(entries[i], entries[i + 1]);
  }

  /// Calls `visit` for each node that exists now, oldest first.
  template <class Visit>
  void for_each_node(Visit&& visit) const {
    for (std::size_t i = 1, end = size(); i < end; ++i) visit(static_cast<Value>(i));
  }

  /// Calls `visit` for everything that `value` refers to: keys, extras and annotations too.
  void for_each_reference(Value value, const std::function<void(Value)>& visit) const;
  /// Calls `visit` once for `root` and each node that it leads to.
  void for_each_reachable(Value root, const std::function<void(Value)>& visit) const;

 private:
  struct Node {
    Kind kind = Kind::none;
    Flavor flavor = Flavor::plain;
    Framework origin = Framework::none;
    bool has_spare_capacity = false;  // The items have room up to the next power of two.
    std::uint32_t size = 0;
    union {
      std::int64_t integer = 0;
      double real;
      const char* text;
      Value* items;
      std::size_t index;
    };
  };

  Node& node(Value value) { return nodes_[static_cast<std::size_t>(value)]; }
  const Node& node(Value value) const { return nodes_[static_cast<std::size_t>(value)]; }
  static bool has_text(const Node& node);
  static bool has_items(const Node& node);
  Value add(Kind kind, Flavor flavor = Flavor::plain);
  Value add_with_text(Kind kind, Flavor flavor, std::string_view text);
  const char* copy_text(std::string_view text);
  Value* copy_items(std::span<const Value> items, std::size_t capacity);
  void count_growth(std::size_t bytes);
  void* allocate(std::size_t bytes);

  std::vector<Node> nodes_;
  std::deque<TensorNode> tensors_;
  std::deque<SourcePtr> lazy_;
  std::unordered_map<Value, DictExtras> extras_;
  std::unordered_map<const char*, SourcePtr> large_texts_;  // Shared with copies of the graph.
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
  std::span<std::byte> free_;
  std::uint64_t growth_left_ = UINT64_MAX;
};

}  // namespace ckpt
