#include "transform/recipe/fields.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

std::string from_on(std::optional<std::int64_t> least) {
  return least ? fmt::format(" from {} up", *least) : "";
}

}  // namespace

Fields::Fields(const Graph& graph, const JsonLines& lines, Value object, std::size_t& line)
    : graph_(graph), lines_(lines), object_(object), line_(line) {
  line_ = lines_.at(object);
}

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> all;
  graph_.for_each_entry(object_, [&](Value key, Value) { all.emplace_back(graph_.text(key)); });
  return all;
}

void Fields::allow_only(const std::vector<std::string>& allowed, std::string_view owner) const {
  std::set<std::string_view> seen;
  graph_.for_each_entry(object_, [&](Value key, Value) {
    const std::string_view name = graph_.text(key);
    line_ = lines_.at(key);
    if (!seen.insert(name).second) fail_usage("the key {} appears twice", quote(name));
    if (std::ranges::find(allowed, name) != allowed.end()) return;
    fail_usage("{} is not a key of {}; {}", quote(name), owner,
               did_you_mean(name, allowed, "its keys are " + join(allowed, ", ")));
  });
}

Value Fields::value(std::string_view key) const {
  line_ = lines_.at(object_);
  graph_.for_each_entry(object_, [&](Value own, Value) {
    if (graph_.text(own) == key) line_ = lines_.at(own);
  });
  if (!has(key)) fail_usage("the key {} is missing", quote(key));
  return graph_.find(object_, key);
}

void Fields::refuse(std::string_view key, std::string_view wanted) const {
  constexpr std::size_t kLongest = 80;
  const std::string given = start_of_json(graph_, value(key));
  fail_usage("{} must be {}, not {}{}", quote(key), wanted, printable(given.substr(0, kLongest)),
             given.size() > kLongest ? "..." : "");
}

std::string Fields::text(std::string_view key) const {
  if (!graph_.is(value(key), Kind::string)) refuse(key, "a text in double quotes");
  return std::string(graph_.text(value(key)));
}

std::vector<std::string> Fields::texts(std::string_view key) const {
  const std::span<const Value> items = graph_.items(value(key));
  if (!graph_.is(value(key), Kind::list) || items.empty() ||
      !std::ranges::all_of(items, [&](Value item) { return graph_.is(item, Kind::string); }))
    refuse(key, R"(a list of names, such as ["{p}.q", "{p}.k"])");
  std::vector<std::string> all;
  all.reserve(items.size());
  for (const Value item : items) all.emplace_back(graph_.text(item));
  return all;
}

bool Fields::flag(std::string_view key) const {
  if (!graph_.is(value(key), Kind::boolean)) refuse(key, "true or false");
  return graph_.integer(value(key)) != 0;
}

double Fields::number(std::string_view key) const {
  if (graph_.is(value(key), Kind::real)) return graph_.real(value(key));
  if (!is_integer(value(key), {})) refuse(key, "a number");
  return static_cast<double>(graph_.integer(value(key)));
}

bool Fields::is_integer(Value value, std::optional<std::int64_t> least) const {
  return graph_.is(value, Kind::integer) && graph_.flavor(value) != Flavor::big &&
         graph_.integer(value) >= least.value_or(INT64_MIN);
}

std::int64_t Fields::integer(std::string_view key, std::optional<std::int64_t> least) const {
  if (!is_integer(value(key), least)) refuse(key, "a whole number" + from_on(least));
  return graph_.integer(value(key));
}

Shape Fields::integers(std::string_view key, std::optional<std::int64_t> least) const {
  const std::span<const Value> items = graph_.items(value(key));
  if (!graph_.is(value(key), Kind::list) ||
      !std::ranges::all_of(items, [&](Value item) { return is_integer(item, least); }))
    refuse(key, "a list of whole numbers" + from_on(least));
  Shape all;
  all.reserve(items.size());
  for (const Value item : items) all.push_back(graph_.integer(item));
  return all;
}

}  // namespace ckpt
