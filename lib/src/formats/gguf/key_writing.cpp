#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/limits.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "formats/gguf/key_types.h"
#include "formats/gguf/keys.h"
#include "model/facts/key_table.h"
#include "model/value_text.h"

namespace ckpt::gguf {
namespace {

/// Its functions take the type that they write off the front of the spelling, and return false if
/// the value is of another.
class ValueWriter {
 public:
  ValueWriter(const Graph& graph, std::string_view spelling, EncodedKeys& out)
      : graph_(graph), spelling_(spelling), out_(out) {}

  bool write(Value value) {
    const bool is_array = spelling_.starts_with('[');
    if (is_array) append_number(out_.bytes, kArrayType);
    return (is_array ? write_array(value) : write_scalar(write_type(), value)) && spelling_.empty();
  }

 private:
  bool take(std::string_view start) {
    if (!spelling_.starts_with(start)) return false;
    spelling_.remove_prefix(start.size());
    return true;
  }

  const KeyType& write_type() {
    const std::string_view name = spelling_.substr(0, spelling_.find(']'));
    std::vector<std::string> names;
    for (std::uint32_t number = 0; number < std::size(kKeyTypes); ++number) {
      if (number == kArrayType) continue;
      if (kKeyTypes[number].name == name) {
        take(name);
        append_number(out_.bytes, number);
        return kKeyTypes[number];
      }
      names.emplace_back(kKeyTypes[number].name);
    }
    fail_usage("{} is no type that a key can have; {}", quote(name),
               did_you_mean(name, names, "those are " + join(names, ", ")));
  }

  bool write_array(Value value) {
    const DepthGuard guard(depth_);
    if (!graph_.is_sequence(value) || !take("[")) return false;
    const std::span<const Value> items = graph_.items(value);
    const bool is_nested = spelling_.starts_with('[') || spelling_.starts_with(']');
    if (is_nested) append_number(out_.bytes, kArrayType);
    const KeyType& type = is_nested ? kKeyTypes[kArrayType] : write_type();
    append_number<std::uint64_t>(out_.bytes, items.size());
    for (std::size_t i = 0; i < items.size(); ++i) {
      const bool fits = is_nested ? (i == 0 || take(", ")) && write_array(items[i])
                                  : write_scalar(type, items[i]);
      if (!fits) return false;
    }
    return take("]");
  }

  bool write_scalar(const KeyType& type, Value value) {
    if (type.kind == Kind::real) return write_real(type, value);
    if (type.kind != Kind::string) return graph_.is(value, type.kind) && write_integer(type, value);
    append_string(out_.bytes, graph_.text(value));
    // Other bytes would come back as a string.
    return graph_.is(value, Kind::string) ||
           (graph_.is(value, Kind::bytes) && !is_utf8(graph_.text(value), Surrogates::allow));
  }

  bool write_integer(const KeyType& type, Value value) {
    if (graph_.flavor(value) == Flavor::big) {
      const std::string_view bytes = graph_.text(value);
      out_.bytes += bytes.substr(0, 8);
      return type.name == "uint64" && bytes.size() == 9 && bytes.back() == 0;
    }
    const std::int64_t number = graph_.integer(value);
    out_.bytes.append(reinterpret_cast<const char*>(&number), type.bytes);
    const std::int64_t beyond = number >> std::min(8 * type.bytes - (type.is_signed ? 1 : 0), 63U);
    return beyond == 0 || (type.is_signed && beyond == -1);
  }

  bool write_real(const KeyType& type, Value value) {
    const bool is_integer = graph_.is(value, Kind::integer) && graph_.flavor(value) != Flavor::big;
    if (!is_integer && !graph_.is(value, Kind::real)) return false;
    if (is_integer) out_.is_exact = false;
    const double number =
        is_integer ? static_cast<double>(graph_.integer(value)) : graph_.real(value);
    if (type.bytes == 8) {
      append_number(out_.bytes, number);
      return true;
    }
    const auto narrow = static_cast<float>(number);
    append_number(out_.bytes, narrow);
    if (narrow != number && !std::isnan(number)) out_.is_exact = false;
    return std::isinf(narrow) == std::isinf(number) && (narrow == 0) == (number == 0);
  }

  const Graph& graph_;
  std::string_view spelling_;
  EncodedKeys& out_;
  int depth_ = 0;
};

std::string usual_type(const Graph& graph, Value value, bool may_round, int& depth) {
  const DepthGuard guard(depth);
  const bool is_array = graph.is_sequence(value);
  const std::span<const Value> items = graph.items(value);
  if (is_array && !items.empty() && graph.is_sequence(items[0])) {
    std::vector<std::string> types;
    for (const Value item : items) {
      if (!graph.is_sequence(item)) return {};
      if (types.emplace_back(usual_type(graph, item, may_round, depth)).empty()) return {};
    }
    return fmt::format("[{}]", join(types, ", "));
  }
  // A single number is mostly a count or an id, and llama.cpp wants arrays to be signed.
  for (const std::string_view name : {is_array ? "int32" : "uint32", "int32", "int64", "uint64",
                                      "float32", "float64", "bool", "string"}) {
    std::string type = is_array ? fmt::format("[{}]", name) : std::string(name);
    EncodedKeys trial;
    if (ValueWriter(graph, type, trial).write(value) && (trial.is_exact || may_round)) return type;
  }
  return {};
}

}  // namespace

void append_string(std::string& out, std::string_view text) {
  append_number<std::uint64_t>(out, text.size());
  out += text;
}

EncodedKeys encode_keys(const Graph& graph, const std::vector<Key>& keys) {
  EncodedKeys out;
  append_number<std::uint64_t>(out.bytes, keys.size());
  for (const Key& key : keys) {
    append_string(out.bytes, key.name);
    if (ValueWriter(graph, key.type, out).write(key.value)) continue;
    const std::string name = std::string(kKeyPrefix) + key.name;
    const std::string other = usual_type_for(graph, key.value, true);
    Message message = say("{} is of the type {}, which cannot hold {}", quote(name),
                          printable(key.type), quote(start_of_json(graph, key.value)));
    if (!other.empty()) {
      message += with({{Option::set, quote(fmt::format("{}{}={}", name, kKeyTypeSuffix, other))}},
                      "changes the type");
    }
    fail_at(ErrorKind::usage, message);
  }
  return out;
}

std::string usual_type_for(const Graph& graph, Value value, bool may_round) {
  int depth = 0;
  return usual_type(graph, value, may_round, depth);
}

}  // namespace ckpt::gguf
