#include "codecs/python_values.h"

#include "base/error.h"
#include "base/text.h"
#include "sources/basic.h"
#include "sources/latin1_text.h"

namespace ckpt {
namespace {

std::string latin1_bytes(std::string_view text) {
  auto bytes = utf8_to_latin1(text);
  if (!bytes) fail_damaged("bytes are spelled with text that is not Latin-1");
  return std::move(*bytes);
}

bool is_latin1_call(const Graph& graph, std::span<const Value> arguments) {
  return arguments.size() == 2 && graph.is(arguments[0], Kind::string) &&
         (graph.is_string(arguments[1], "latin1") || graph.is_string(arguments[1], "latin-1"));
}

Value bytes_from_text(Graph& graph, Value text) {
  if (!graph.is_lazy(text)) return graph.add_bytes(latin1_bytes(graph.text(text)));
  return graph.add_lazy(Kind::bytes, Flavor::lazy_latin1, graph.lazy_source(text));
}

// Python 2 passes the entries as a list of pairs, and Counter as a dict.
bool insert_argument(Graph& graph, Value dict, Value entries) {
  const bool is_dict = graph.is(entries, Kind::dict);
  if (!is_dict && !graph.is_sequence(entries)) return false;
  for (const Value item : graph.items(entries)) {
    if (is_dict) {
      graph.append(dict, item);
    } else if (graph.is_sequence(item) && graph.items(item).size() == 2) {
      graph.insert(dict, graph.items(item)[0], graph.items(item)[1]);
    } else {
      return false;
    }
  }
  return true;
}

Value dict_from(Graph& graph, Value object, std::string_view type) {
  const std::span<const Value> arguments = arguments_of(graph, object);
  if (arguments.size() > 1 || graph.part(object, Part::list_items) != kAbsent) return kAbsent;
  const Value entries = graph.part(object, Part::dict_items);
  const bool takes_entries = type != "defaultdict" && !arguments.empty();
  const Value dict = entries == kAbsent || takes_entries ? graph.add_dict() : entries;
  if (takes_entries && !insert_argument(graph, dict, arguments[0])) return kAbsent;
  if (takes_entries && entries != kAbsent) insert_argument(graph, dict, entries);

  DictExtras extras{kAbsent, graph.part(object, Part::state)};
  if (type == "OrderedDict") {
    graph.set_flavor(dict, Flavor::ordered);
  } else {
    extras.constructor = graph.add_object(
        Flavor::reduce, graph.part(object, Part::callable),
        takes_entries ? graph.add_container(Kind::tuple) : graph.part(object, Part::arguments));
  }
  if (extras.constructor != kAbsent || extras.attributes != kAbsent) graph.set_extras(dict, extras);
  return dict;
}

Value container_from(Graph& graph, std::span<const Value> arguments, Kind kind, Flavor flavor) {
  if (arguments.empty()) return graph.add_container(kind, {}, flavor);
  if (arguments.size() != 1 || !graph.is_sequence(arguments[0])) return kAbsent;
  return graph.add_container(kind, graph.items(arguments[0]), flavor);
}

Value bytearray_from(Graph& graph, std::span<const Value> arguments) {
  Value bytes = kAbsent;
  if (arguments.empty()) {
    bytes = graph.add_bytes({});
  } else if (is_latin1_call(graph, arguments)) {
    bytes = bytes_from_text(graph, arguments[0]);
  } else if (arguments.size() == 1 && graph.is(arguments[0], Kind::bytes)) {
    bytes = graph.add_copy(arguments[0]);
  }
  // A lazy one stays a call until it is loaded, since its flavor is taken.
  if (bytes == kAbsent || graph.is_lazy(bytes)) return kAbsent;
  graph.set_flavor(bytes, Flavor::bytearray);
  return bytes;
}

Value lifted(Graph& graph, Value object) {
  const Value callable = graph.part(object, Part::callable);
  if (graph.flavor(object) != Flavor::reduce || !graph.is(callable, Kind::symbol)) return kAbsent;
  const std::string_view module = graph.symbol_module(callable);
  const std::string_view name = graph.symbol_name(callable);
  const std::span<const Value> arguments = arguments_of(graph, object);
  if (module == "collections" &&
      (name == "OrderedDict" || name == "defaultdict" || name == "Counter")) {
    return dict_from(graph, object, name);
  }
  for (const Part part : {Part::state, Part::list_items, Part::dict_items}) {
    if (graph.part(object, part) != kAbsent) return kAbsent;
  }
  if (module != "builtins") return encoded_bytes(graph, callable, arguments);
  if (name == "bytes" && arguments.empty()) return graph.add_bytes({});
  if (name == "bytearray") return bytearray_from(graph, arguments);
  if (name == "set") return container_from(graph, arguments, Kind::set, Flavor::plain);
  if (name == "frozenset") return container_from(graph, arguments, Kind::set, Flavor::frozen);
  if (name == "tuple") return container_from(graph, arguments, Kind::tuple, Flavor::called);
  // Before protocol 4, this is how a class inside a class is named.
  if (name == "getattr" && arguments.size() == 2 && graph.is(arguments[0], Kind::symbol) &&
      graph.is(arguments[1], Kind::string) && !graph.is_lazy(arguments[1])) {
    return graph.add_symbol(
        graph.symbol_module(arguments[0]),
        fmt::format("{}.{}", graph.symbol_name(arguments[0]), graph.text(arguments[1])));
  }
  return kAbsent;
}

Value without_bytearray_call(const Graph& graph, Value value) {
  const bool wrapped =
      is_call(graph, value, "builtins", "bytearray") && arguments_of(graph, value).size() == 1;
  return wrapped ? arguments_of(graph, value)[0] : value;
}

void load_lazy_value(Graph& graph, Value value) {
  const SourcePtr source = payload_of(graph, value);
  std::string data = read_string(*source, 0, source->size());
  const bool may_be_text =
      graph.is(value, Kind::string) || graph.flavor(value) == Flavor::lazy_python2;
  const bool text = may_be_text && is_utf8(data, Surrogates::allow);
  if (!text && graph.is(value, Kind::string)) fail_damaged("a string is not UTF-8");
  graph.add_owned(text ? Kind::string : Kind::bytes, std::move(data));
  graph.replace_with_newest(value);
}

}  // namespace

bool is_call(const Graph& graph, Value value, std::string_view module, std::string_view name) {
  return graph.is(value, Kind::object) &&
         graph.is_symbol(graph.part(value, Part::callable), module, name);
}

std::span<const Value> arguments_of(const Graph& graph, Value object) {
  return graph.items(graph.part(object, Part::arguments));
}

Value encoded_bytes(Graph& graph, Value callable, std::span<const Value> arguments) {
  return graph.is_symbol(callable, "_codecs", "encode") && is_latin1_call(graph, arguments)
             ? bytes_from_text(graph, arguments[0])
             : kAbsent;
}

void lift_python_values(Graph& graph) {
  // Arguments are older than their call, so they have been lifted by the time it is.
  graph.for_each_node([&](Value value) {
    if (!graph.is(value, Kind::object)) return;
    if (const Value plain = lifted(graph, value); plain != kAbsent) graph.replace(value, plain);
  });
}

void lift_size(Graph& graph, Value object) {
  const Value tuple = container_from(graph, arguments_of(graph, object), Kind::tuple, Flavor::size);
  if (tuple != kAbsent) graph.replace(object, tuple);
}

SourcePtr payload_of(const Graph& graph, Value bytes, std::uint64_t size) {
  bytes = without_bytearray_call(graph, bytes);
  if (graph.flavor(bytes) == Flavor::lazy_latin1)
    return latin1_decoded(graph.lazy_source(bytes), size);
  SourcePtr data = payload_of(graph, bytes);
  if (data->size() != size) {
    fail_damaged("an array has {} bytes of data where its shape needs {}", data->size(), size);
  }
  return data;
}

SourcePtr payload_of(const Graph& graph, Value bytes) {
  if (!graph.is(bytes, Kind::bytes) && !graph.is(bytes, Kind::string)) {
    fail_damaged("an array's data is not bytes");
  }
  if (!graph.is_lazy(bytes)) return memory_source(std::string(graph.text(bytes)));
  const SourcePtr& stored = graph.lazy_source(bytes);
  return graph.flavor(bytes) == Flavor::lazy_latin1 ? latin1_decoded(stored) : stored;
}

void load_lazy_values(Graph& graph, Value root, LazyValues which) {
  bool any = false;
  graph.for_each_node([&](Value value) {
    any = any || (graph.is(value, Kind::symbol)
                      ? graph.is_symbol(value, "builtins", "bytearray")
                      : graph.flavor(value) != Flavor::plain && graph.is_lazy(value));
  });
  if (!any) return;
  std::vector<Value> bytearrays;
  graph.for_each_reachable(root, [&](Value value) {
    if (is_call(graph, value, "builtins", "bytearray")) bytearrays.push_back(value);
    const bool text = graph.is(value, Kind::string) || graph.flavor(value) == Flavor::lazy_python2;
    if (graph.is_lazy(value) && (text || which == LazyValues::all)) load_lazy_value(graph, value);
  });
  for (const Value call : bytearrays) {
    if (const Value plain = lifted(graph, call); plain != kAbsent) graph.replace(call, plain);
  }
}

}  // namespace ckpt
