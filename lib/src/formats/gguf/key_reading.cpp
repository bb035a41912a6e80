#include <bit>
#include <unordered_set>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/gguf/key_types.h"
#include "formats/gguf/keys.h"
#include "model/facts/key_table.h"

namespace ckpt::gguf {
namespace {

class ValueReader {
 public:
  ValueReader(Cursor& cursor, Graph& graph) : cursor_(cursor), graph_(graph) {}

  /// Adds the spelling of its type to `spelling`.
  Value read(std::string& spelling) {
    const KeyType& type = read_type();
    if (type.kind == Kind::list) return read_array(spelling);
    spelling += type.name;
    return read_scalar(type);
  }

 private:
  const KeyType& read_type() {
    const auto number = cursor_.number<std::uint32_t>();
    if (number >= std::size(kKeyTypes)) fail_damaged("{} is no type that a key can have", number);
    return kKeyTypes[number];
  }

  Value read_array(std::string& spelling) {
    const DepthGuard guard(depth_);
    const KeyType& type = read_type();
    const auto count = cursor_.number<std::uint64_t>();
    if (count > cursor_.remaining() / type.bytes)
      fail_truncated("the file is too short for an array of {}", count_of(count, "item"));
    if (count > limits::kNodes)
      fail(ErrorKind::limit, "an array has {} items; the limit is {}", count, limits::kNodes);
    spelling += '[';
    if (type.kind != Kind::list) spelling += type.name;
    std::vector<Value> items;
    while (items.size() < count) {
      if (type.kind == Kind::list && !items.empty()) spelling += ", ";
      items.push_back(type.kind == Kind::list ? read_array(spelling) : read_scalar(type));
    }
    spelling += ']';
    return graph_.add_container(Kind::list, items);
  }

  Value read_scalar(const KeyType& type) {
    if (type.kind == Kind::string)
      return graph_.add_text(cursor_.take(cursor_.number<std::uint64_t>()));
    if (type.kind == Kind::real)
      return graph_.add_real(type.bytes == 4 ? cursor_.number<float>() : cursor_.number<double>());
    std::uint64_t bits = 0;
    std::memcpy(&bits, cursor_.take(type.bytes).data(), type.bytes);
    if (type.kind == Kind::boolean) {
      if (bits > 1) fail_damaged("a bool is {}, and neither 0 nor 1", bits);
      return graph_.add_bool(bits == 1);
    }
    if (!type.is_signed && bits > INT64_MAX) return graph_.add_unsigned(bits);
    const unsigned unused = type.is_signed ? 64 - 8 * type.bytes : 0;
    return graph_.add_integer(static_cast<std::int64_t>(bits << unused) >> unused);
  }

  Cursor& cursor_;
  Graph& graph_;
  int depth_ = 0;
};

}  // namespace

std::string read_name(Cursor& cursor) {
  const auto length = cursor.number<std::uint64_t>();
  if (length > kLongestName)
    fail_damaged("a name has {} bytes, and GGUF allows {}", length, kLongestName);
  return std::string(cursor.take(length));
}

Value read_keys(Cursor& cursor, Graph& graph) {
  constexpr std::uint64_t kShortestKey = 13;
  const auto count = cursor.number<std::uint64_t>();
  if (count > cursor.remaining() / kShortestKey)
    fail_truncated("the file is too short for {}", count_of(count, "key"));
  if (count > kMostKeys)
    fail(ErrorKind::limit, "there are {} keys; the limit is {}", count, kMostKeys);
  const Value table = graph.add_dict();
  std::unordered_set<std::string_view> names;
  while (names.size() < count) {
    const Value key = graph.add_text(read_name(cursor));
    in_tensor(std::string(kKeyPrefix).append(graph.text(key)), [&] {
      if (!names.insert(graph.text(key)).second) fail_damaged("the file has this key twice");
      std::string type;
      graph.insert(table, key, ValueReader(cursor, graph).read(type));
      set_type_of_key(graph, key, graph.add_string(type));
    });
  }
  return table;
}

std::vector<Key> keys_in(const Graph& graph, Value table) {
  std::vector<Key> keys;
  graph.for_each_entry(table, [&](Value key, Value value) {
    keys.push_back(
        {std::string(graph.text(key)), value, std::string(graph.text(type_of_key(graph, key)))});
  });
  return keys;
}

std::uint64_t alignment_in(const Graph& graph, Value table) {
  constexpr std::uint64_t kWidest = 16 * kMiB;
  std::uint64_t alignment = 32;
  graph.for_each_entry(table, [&](Value key, Value value) {
    if (!graph.is_string(key, kAlignmentKey)) return;
    const bool is_uint32 = graph.is_string(type_of_key(graph, key), "uint32");
    alignment = is_uint32 ? static_cast<std::uint64_t>(graph.integer(value)) : 0;
  });
  if (!std::has_single_bit(alignment))
    fail_damaged("{} must be a power of two, of the type uint32", kAlignmentKey);
  if (alignment > kWidest)
    fail(ErrorKind::limit, "{} is {}; the limit is {}", kAlignmentKey, alignment, kWidest);
  return alignment;
}

}  // namespace ckpt::gguf
