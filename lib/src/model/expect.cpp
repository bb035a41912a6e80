#include "model/expect.h"

#include "base/limits.h"

namespace ckpt {
namespace {

void require(bool holds, Value value, std::string_view what, std::string_view wanted) {
  if (value == kAbsent) fail_damaged("{} is missing", what);
  if (!holds) fail_damaged("{} is not {}", what, wanted);
}

bool is_small_integer(const Graph& graph, Value value) {
  return graph.is(value, Kind::integer) && graph.flavor(value) != Flavor::big;
}

}  // namespace

std::int64_t expect_integer(const Graph& graph, Value value, std::string_view what) {
  require(is_small_integer(graph, value), value, what, "an integer");
  return graph.integer(value);
}

bool expect_flag(const Graph& graph, Value value, std::string_view what) {
  require(graph.is(value, Kind::boolean) || is_small_integer(graph, value), value, what,
          "true or false");
  return graph.integer(value) != 0;
}

std::string_view expect_string(const Graph& graph, Value value, std::string_view what) {
  require(graph.is(value, Kind::string) && !graph.is_lazy(value), value, what, "a string");
  return graph.text(value);
}

std::span<const Value> expect_sequence(const Graph& graph, Value value, std::string_view what,
                                       std::size_t fewest) {
  require(graph.is_sequence(value), value, what, "a list");
  const std::span<const Value> items = graph.items(value);
  if (items.size() < fewest) fail_damaged("{} has {} items, not {}", what, items.size(), fewest);
  return items;
}

Value expect_dict(const Graph& graph, Value value, std::string_view what) {
  require(graph.is(value, Kind::dict), value, what, "a mapping of keys to values");
  return value;
}

Shape expect_shape(const Graph& graph, Value value, std::string_view what) {
  const std::span<const Value> items = expect_sequence(graph, value, what);
  if (items.size() > limits::kRank) {
    fail(ErrorKind::limit, "{} has {} dimensions; the limit is {}", what, items.size(),
         limits::kRank);
  }
  Shape shape;
  shape.reserve(items.size());
  for (const Value item : items) {
    require(is_small_integer(graph, item), item, what, "a list of integers");
    shape.push_back(graph.integer(item));
  }
  return shape;
}

}  // namespace ckpt
