#include "formats/safetensors/structure.h"

#include <cmath>
#include <unordered_map>

#include "base/big_integer.h"
#include "base/json_writer.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/json.h"
#include "codecs/pickle_writer.h"
#include "model/expect.h"
#include "model/names.h"
#include "model/value_text.h"

namespace ckpt {
namespace {

struct ContainerTag {
  std::string_view tag;
  Kind kind;
  Flavor flavor;
};

constexpr ContainerTag kContainerTags[] = {
    {"dict", Kind::dict, Flavor::plain},      {"ordered_dict", Kind::dict, Flavor::ordered},
    {"tuple", Kind::tuple, Flavor::plain},    {"set", Kind::set, Flavor::plain},
    {"frozenset", Kind::set, Flavor::frozen},
};

// In bytes. JSON parsers refuse numbers that no double can hold.
constexpr std::size_t kLongestJsonInteger = 100;

class Encoder {
 public:
  Encoder(const Graph& graph, Value root) : graph_(graph), tensors_(named_tensors(graph, root)) {}

  std::string encode(Value root) && {
    write(root);
    json_.finish();
    return std::move(out_);
  }

 private:
  void write(Value value) {
    const DepthGuard guard(depth_);
    if (out_.size() > kLargestSafetensorsHeader) {
      fail_unsupported("the plain values are too many for a safetensors header",
                       use({Option::tensors_only, Option::exclude}));
    }
    switch (graph_.kind(value)) {
      case Kind::tensor:
        // Tensors come in the order in which they are named.
        return write_tagged(graph_.tensor(value).parameter ? "parameter" : "tensor",
                            tensors_.at(next_tensor_++).name);
      case Kind::bytes:
        return write_tagged(graph_.flavor(value) == Flavor::bytearray ? "bytearray" : "bytes",
                            to_hex(graph_.text(value)));
      case Kind::list: return write_items(value);
      case Kind::tuple:
      case Kind::set:
      case Kind::dict: return write_container(value);
      default: break;
    }
    if (graph_.is(value, Kind::real) && !std::isfinite(graph_.real(value))) {
      write_tagged("float", canonical_text(graph_, value));
    } else if (graph_.is(value, Kind::string) && !is_utf8(graph_.text(value))) {
      write_tagged("text", to_hex(graph_.text(value)));
    } else if (graph_.flavor(value) == Flavor::big &&
               graph_.text(value).size() > kLongestJsonInteger) {
      write_tagged("int", to_json(graph_, value));
    } else {
      json_.raw(to_json(graph_, value));
    }
  }

  void write_tagged(std::string_view tag, std::string_view text) {
    json_.begin_object().member(tag, text).end();
  }

  void write_items(Value container) {
    json_.begin_array();
    for (const Value item : graph_.items(container)) write(item);
    json_.end();
  }

  void write_container(Value container) {
    std::string_view tag;
    for (const ContainerTag& each : kContainerTags) {
      if (each.kind == graph_.kind(container) &&
          (tag.empty() || each.flavor == graph_.flavor(container)))
        tag = each.tag;
    }
    json_.begin_object().key(tag);
    write_items(container);
    if (graph_.is(container, Kind::dict) && has_plain_metadata(graph_, container)) {
      json_.key("attributes");
      write(graph_.extras(container).attributes);
    }
    json_.end();
  }

  const Graph& graph_;
  std::vector<Named> tensors_;
  std::size_t next_tensor_ = 0;
  std::string out_;
  JsonWriter json_{{.compact = true}, [this](std::string_view piece) { out_ += piece; }};
  int depth_ = 0;
};

class Decoder {
 public:
  Decoder(Graph& graph, Value flat, const Graph& json) : graph_(graph), json_(json) {
    graph.for_each_entry(
        flat, [&](Value key, Value tensor) { unused_.emplace(graph.text(key), tensor); });
  }

  bool used_each_tensor_once() const { return unused_.empty() && !missed_; }

  Value read(Value value) {
    const DepthGuard guard(depth_);
    switch (json_.kind(value)) {
      case Kind::none: return graph_.add_none();
      case Kind::boolean: return graph_.add_bool(json_.integer(value) != 0);
      case Kind::integer:
        return json_.flavor(value) == Flavor::big ? graph_.add_big_integer(json_.text(value))
                                                  : graph_.add_integer(json_.integer(value));
      case Kind::real: return graph_.add_real(json_.real(value));
      case Kind::string: return graph_.add_string(json_.text(value));
      case Kind::list: return read_items(value, Kind::list, Flavor::plain);
      default: return read_tagged(value);
    }
  }

 private:
  Value read_items(Value list, Kind kind, Flavor flavor) {
    std::vector<Value> items;
    for (const Value item : expect_sequence(json_, list, "a container's content"))
      items.push_back(read(item));
    if (kind == Kind::dict && items.size() % 2 != 0) fail_damaged("a key has no value");
    return graph_.add_container(kind, items, flavor);
  }

  Value read_tagged(Value object) {
    const std::span<const Value> fields = json_.items(object);
    if (fields.empty()) fail_damaged("a value has no type");
    const std::string_view tag = json_.text(fields[0]);
    for (const ContainerTag& each : kContainerTags) {
      if (each.tag != tag) continue;
      const Value container = read_items(fields[1], each.kind, each.flavor);
      const Value attributes = json_.find(object, "attributes");
      if (attributes != kAbsent && each.kind == Kind::dict)
        graph_.set_extras(container, {kAbsent, read(attributes)});
      return container;
    }
    const std::string_view text = expect_string(json_, fields[1], "a value's content");
    if (tag == "tensor" || tag == "parameter") return take_tensor(text, tag == "parameter");
    if (tag == "float")
      return graph_.add_real(text == "inf" ? HUGE_VAL : text == "-inf" ? -HUGE_VAL : NAN);
    if (const auto integer = tag == "int" ? big_integer_from_decimal(text) : std::nullopt)
      return graph_.add_big_integer(*integer);
    const auto bytes = from_hex(text);
    if (bytes && tag == "text") return graph_.add_text(*bytes);
    if (!bytes || (tag != "bytes" && tag != "bytearray"))
      fail_damaged("a value of type {} is malformed", quote(tag));
    const Value result = graph_.add_bytes(*bytes);
    if (tag == "bytearray") graph_.set_flavor(result, Flavor::bytearray);
    return result;
  }

  Value take_tensor(std::string_view name, bool parameter) {
    const auto found = unused_.extract(name);
    if (found.empty()) {
      missed_ = true;
      return graph_.add_none();
    }
    TensorNode& tensor = graph_.tensor(found.mapped());
    tensor.parameter = tensor.requires_grad = parameter;
    return found.mapped();
  }

  Graph& graph_;
  const Graph& json_;
  std::unordered_map<std::string_view, Value> unused_;
  bool missed_ = false;
  int depth_ = 0;
};

}  // namespace

std::optional<std::string> encode_structure(const Graph& graph, Value root) {
  bool flat = graph.is(root, Kind::dict);
  graph.for_each_entry(root, [&](Value key, Value value) {
    flat = flat && graph.is(key, Kind::string) && graph.is(value, Kind::tensor);
  });
  if (flat) return std::nullopt;
  return Encoder(graph, root).encode(root);
}

void restore_structure(Contents& contents, std::string_view key, std::string_view text) {
  if (key != kStructureKey)
    fail_unsupported("its nesting was written by a newer ckpt, as {}", quote(key));
  try {
    Graph json;
    const Value encoded = parse_json(json, text);
    Decoder decoder(contents.graph, contents.root, json);
    const Value root = decoder.read(encoded);
    if (decoder.used_each_tensor_once()) {
      contents.root = root;
      return;
    }
  } catch (const Error& error) {
    fail(error.kind(), "in the metadata entry {}: {}", key, cause_of(error));
  }
  contents.warn("stale-structure", std::string(key),
                "the tensors have changed since their nesting and plain values were recorded, so "
                "those are ignored");
}

}  // namespace ckpt
