#include "model/value_text.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/limits.h"
#include "base/text.h"
#include "model/expect.h"
#include "model/names.h"

namespace ckpt {
namespace {

/// Guards a recursion that prints shared values once per path to them.
class Expansion {
 public:
  explicit Expansion(const Graph& graph)
      : left_((graph.size() + limits::kNodeAllowance) * limits::kNamesPerNode) {}

  /// False if `value` encloses itself.
  bool enter(Value value) {
    if (left_-- == 0 || enclosing_.size() >= limits::kNesting) {
      fail(ErrorKind::limit, "a value is too deeply nested or shared to print");
    }
    return enclosing_.insert(value).second;
  }
  void leave(Value value) { enclosing_.erase(value); }

 private:
  std::uint64_t left_;
  std::unordered_set<Value> enclosing_;
};

std::string scalar_json(const Graph& graph, Value value) {
  switch (graph.kind(value)) {
    case Kind::boolean: return graph.integer(value) != 0 ? "true" : "false";
    case Kind::integer: return key_label(graph, value, 0);
    case Kind::real: return json_number(graph.real(value));
    case Kind::string: return json_string(graph.text(value));
    case Kind::bytes: return json_string(latin1_to_utf8(graph.text(value)));
    case Kind::symbol: return json_string(graph.dotted_name(value));
    case Kind::tensor: {
      const TensorFacts facts = facts_of(graph, value);
      return json_string(
          fmt::format("<tensor {} {}>", facts.dtype, format_shape(facts.shape.value_or(Shape{}))));
    }
    case Kind::dict: return "{}";
    case Kind::none: return "null";
    default: return "[]";
  }
}

// At most `kJsonPiece` bytes, and not part of a character.
std::string_view first_piece(std::string_view text) {
  for (std::size_t end = kJsonPiece; text.size() > kJsonPiece && end + 3 >= kJsonPiece; --end) {
    if ((text[end] & 0xC0) != 0x80) return text.substr(0, end);
  }
  return text.substr(0, kJsonPiece);
}

class JsonPrinter {
 public:
  /// Takes the text so far out of its argument, or leaves it there and returns false to stop.
  using Drain = std::function<bool(std::string&)>;

  JsonPrinter(const Graph& graph, int indent, Drain drain = {})
      : graph_(graph), indent_(indent), drain_(std::move(drain)), expansion_(graph) {}

  /// Returns what was not drained.
  std::string print(Value value) && {
    write(value);
    return std::move(out_);
  }

 private:
  bool goes_on() {
    if (!stopped_ && drain_ && out_.size() >= kJsonPiece) stopped_ = !drain_(out_);
    return !stopped_;
  }

  // Escapes make text up to six times as long.
  void write_text(std::string_view text, bool latin1) {
    out_ += '"';
    while (!text.empty() && goes_on()) {
      const std::string_view piece = first_piece(text);
      const std::string quoted = latin1 ? json_string(latin1_to_utf8(piece)) : json_string(piece);
      out_.append(quoted, 1, quoted.size() - 2);
      text.remove_prefix(piece.size());
    }
    if (!stopped_) out_ += '"';
  }

  void write(Value value) {
    if (!goes_on()) return;
    if (graph_.is(value, Kind::string) || graph_.is(value, Kind::bytes)) {
      write_text(graph_.text(value), graph_.is(value, Kind::bytes));
    } else if (graph_.items(value).empty()) {
      out_ += scalar_json(graph_, value);
    } else if (!expansion_.enter(value)) {
      out_ += "\"<cycle>\"";
    } else {
      const bool keyed = graph_.is(value, Kind::dict) || graph_.is(value, Kind::object);
      out_ += keyed ? '{' : '[';
      ++level_;
      write_members(value);
      if (stopped_) return;
      --level_;
      new_line();
      out_ += keyed ? '}' : ']';
      expansion_.leave(value);
    }
  }

  void write_members(Value value) {
    const std::span<const Value> items = graph_.items(value);
    if (graph_.is(value, Kind::object)) {
      begin_member(0, "class");
      out_ += json_string(class_name(graph_, value));
      constexpr std::string_view kParts[] = {"", "args", "kwargs", "state", "items", "entries"};
      for (std::size_t slot = 1; slot < items.size() && !stopped_; ++slot) {
        if (items[slot] == kAbsent) continue;
        begin_member(slot, kParts[slot]);
        write(items[slot]);
      }
    } else if (graph_.is(value, Kind::dict)) {
      for (std::size_t i = 0; i < items.size() / 2 && !stopped_; ++i) {
        begin_member(i, key_label(graph_, items[2 * i], i));
        write(items[2 * i + 1]);
      }
    } else {
      for (std::size_t i = 0; i < items.size() && !stopped_; ++i) {
        begin_member(i, std::nullopt);
        write(items[i]);
      }
    }
  }

  void begin_member(std::size_t position, std::optional<std::string_view> key) {
    if (position > 0) out_ += indent_ > 0 ? "," : ", ";
    new_line();
    if (!key) return;
    write_text(*key, false);
    if (!stopped_) out_ += ": ";
  }

  void new_line() {
    if (indent_ == 0) return;
    out_ += '\n';
    out_.append(static_cast<std::size_t>(level_) * static_cast<std::size_t>(indent_), ' ');
  }

  const Graph& graph_;
  int indent_;
  Drain drain_;
  bool stopped_ = false;
  int level_ = 0;
  Expansion expansion_;
  std::string out_;
};

// Goes where `JsonPrinter` will, and so meets the same limits. `text` counts the bytes of strings.
void require_printable(const Graph& graph, Value value, Expansion& expansion, std::uint64_t& text) {
  text += graph.text(value).size();
  if (text > 2 * limits::kValueBytes + graph.size() * limits::kNameBytesPerNode)
    fail(ErrorKind::limit, "a value repeats too much shared text to print");
  const std::span<const Value> items = graph.items(value);
  if (items.empty() || !expansion.enter(value)) return;
  for (const Value item : items) {
    if (item != kAbsent) require_printable(graph, item, expansion, text);
  }
  expansion.leave(value);
}

std::string canonical_scalar(const Graph& graph, Value value) {
  switch (graph.kind(value)) {
    case Kind::real:
      if (std::isnan(graph.real(value))) return "nan";
      if (std::isinf(graph.real(value))) return graph.real(value) > 0 ? "inf" : "-inf";
      break;
    case Kind::string:
      if (!is_utf8(graph.text(value))) return "str:" + to_hex(graph.text(value));
      break;
    case Kind::bytes: return "bytes:" + to_hex(graph.text(value));
    case Kind::symbol: return "class:" + printable(graph.dotted_name(value));
    case Kind::dict: return "[]";
    default: break;
  }
  return scalar_json(graph, value);
}

std::string canonical(const Graph& graph, Value value, Expansion& expansion) {
  if (graph.items(value).empty()) return canonical_scalar(graph, value);
  if (!expansion.enter(value)) return "<cycle>";
  std::vector<std::string> parts;
  for (const Value item : graph.items(value)) {
    const bool empty_dict = graph.is(item, Kind::dict) && graph.items(item).empty();
    if (graph.is(value, Kind::object) && (item == kAbsent || empty_dict)) continue;
    parts.push_back(canonical(graph, item, expansion));
  }
  expansion.leave(value);
  if (graph.is(value, Kind::set)) {
    std::sort(parts.begin(), parts.end());
    return "{" + join(parts, ", ") + "}";
  }
  return (graph.is(value, Kind::object) ? "object[" : "[") + join(parts, ", ") + "]";
}

std::uint64_t component_bytes(const Graph& graph, Value details) {
  std::uint64_t bytes = 0;
  const auto add_tensors = [&](Value container) {
    for (const Value item : graph.items(container)) {
      if (graph.is(item, Kind::tensor)) bytes += byte_size(graph.tensor(item).view);
    }
  };
  const Value arguments = graph.part(details, Part::arguments);
  add_tensors(arguments);
  for (const Value argument : graph.items(arguments)) add_tensors(argument);
  return bytes;
}

// The first argument of a sparse tensor's call is _get_layout("torch.sparse_coo").
std::string sparse_layout_name(const Graph& graph, Value details) {
  const Value layout = graph.items(graph.part(details, Part::arguments))[0];
  if (graph.is(layout, Kind::object)) {
    for (const Value argument : graph.items(graph.part(layout, Part::arguments))) {
      if (graph.text(argument).starts_with("torch.")) {
        return std::string(graph.text(argument).substr(6));
      }
    }
  }
  return "sparse";
}

}  // namespace

std::string_view type_name(const Graph& graph, Value value) {
  constexpr std::string_view kNames[] = {"none",   "bool",  "int",   "float", "str",
                                         "bytes",  "list",  "tuple", "set",   "dict",
                                         "tensor", "class", "object"};
  return kNames[static_cast<std::size_t>(graph.kind(value))];
}

std::string class_name(const Graph& graph, Value value) {
  if (graph.is(value, Kind::object)) {
    const std::span<const Value> arguments = graph.items(graph.part(value, Part::arguments));
    value = graph.part(value, Part::callable);
    if (graph.is_symbol(value, "copyreg", "_reconstructor") && !arguments.empty()) {
      value = arguments[0];
    }
  }
  return graph.is(value, Kind::symbol) ? graph.dotted_name(value) : "(unnamed)";
}

std::string to_json(const Graph& graph, Value value, int indent) {
  if (graph.items(value).empty()) return scalar_json(graph, value);
  return JsonPrinter(graph, indent).print(value);
}

void write_json(const Graph& graph, Value value, int indent,
                const std::function<void(std::string_view)>& sink) {
  Expansion expansion(graph);
  std::uint64_t text = 0;
  require_printable(graph, value, expansion, text);
  const auto drain = [&](std::string& piece) {
    sink(piece);
    piece.clear();
    return true;
  };
  sink(JsonPrinter(graph, indent, drain).print(value));
}

std::string start_of_json(const Graph& graph, Value value) {
  return JsonPrinter(graph, 0, [](const std::string&) { return false; }).print(value);
}

std::string canonical_text(const Graph& graph, Value leaf) {
  if (!is_leaf(graph, leaf)) return "<cycle>";
  Expansion expansion(graph);
  return canonical(graph, leaf, expansion);
}

TensorFacts facts_of(const Graph& graph, Value tensor) {
  const TensorNode& node = graph.tensor(tensor);
  TensorFacts facts{std::string(to_string(node.view.dtype)), node.view.shape, "dense",
                    byte_size(node.view)};
  switch (node.layout) {
    case Layout::dense: break;
    case Layout::quantized: facts.layout = "quantized"; break;
    case Layout::sparse:
      facts.layout = sparse_layout_name(graph, node.details);
      facts.bytes = component_bytes(graph, node.details);
      break;
    case Layout::nested:
      facts.layout = "nested";
      facts.bytes = component_bytes(graph, node.details);
      break;
    case Layout::meta:
      facts.layout = "meta";
      facts.bytes = 0;
      break;
    case Layout::blocks: {
      const std::span<const Value> details = graph.items(node.details);
      return {std::string(graph.text(details[0])), expect_shape(graph, details[1], "the shape"),
              "blocks", facts.bytes};
    }
    case Layout::untyped: return {"", std::nullopt, "untyped", facts.bytes};
    case Layout::numpy_raw: {
      const std::span<const Value> header = graph.items(node.details);
      std::string descr(graph.text(header[0]));
      if (descr.starts_with('\'')) std::erase(descr, '\'');
      return {descr, expect_shape(graph, header[2], "the shape"), "numpy", facts.bytes};
    }
  }
  return facts;
}

}  // namespace ckpt
