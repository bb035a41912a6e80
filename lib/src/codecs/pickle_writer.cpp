#include "codecs/pickle_writer.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/limits.h"
#include "codecs/numpy_types.h"

namespace ckpt {
namespace {

std::size_t index_of(Value value) {
  return static_cast<std::size_t>(value);
}

// They are in the tuple itself, or in one of its items.
bool holds_array_fields(const Graph& graph, Value tuple, int levels = 2) {
  const std::span<const Value> items = graph.items(tuple);
  return graph.is(tuple, Kind::tuple) && std::any_of(items.begin(), items.end(), [&](Value item) {
           return graph.flavor(item) == Flavor::array_state ||
                  (levels > 1 && holds_array_fields(graph, item, levels - 1));
         });
}

}  // namespace

PickleWriter::PickleWriter(const Graph& graph, Value root, Framework framework, int protocol,
                           const Runtime& runtime)
    : graph_(graph),
      root_(root),
      framework_(framework),
      out_(protocol, runtime),
      pages_(graph.size() / NotePage::kSize + 1) {
  std::vector<Value> pending;
  const std::function<void(Value)> count = [&](Value value) {
    std::uint8_t& references = references_to(value);
    if (references == 0) pending.push_back(value);
    if (references < 2) ++references;
  };
  // The root counts too: a cycle through it needs no other second reference.
  count(root);
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (graph.is(value, Kind::tensor)) tensors_.push_back(value);
    graph.for_each_reference(value, count);
  }
}

PickleWriter::NotePage& PickleWriter::page_of(Value value) {
  std::unique_ptr<NotePage>& page = pages_[index_of(value) / NotePage::kSize];
  if (!page) page = std::make_unique<NotePage>();
  return *page;
}

std::uint8_t& PickleWriter::references_to(Value value) {
  return page_of(value).references[index_of(value) % NotePage::kSize];
}

std::uint32_t& PickleWriter::memo_of(Value value) {
  return page_of(value).memo[index_of(value) % NotePage::kSize];
}

PlannedBytes PickleWriter::dump() {
  write_root(root_);
  return out_.finish();
}

bool keeps_dict_attributes(const Graph& graph, Value dict, Framework framework) {
  const Value attributes = graph.extras(dict).attributes;
  if (attributes == kAbsent) return false;
  if (graph.origin(attributes) == framework) return true;
  if (graph.origin(attributes) == Framework::python && !has_only_metadata(graph, dict)) return true;
  // Torch and OneFlow read each other's `_metadata`, which is all that a state dict has.
  return (framework == Framework::torch || framework == Framework::oneflow) &&
         has_plain_metadata(graph, dict);
}

bool has_plain_metadata(const Graph& graph, Value dict) {
  if (!has_only_metadata(graph, dict)) return false;
  const Value attributes = graph.extras(dict).attributes;
  const auto is_plain = [&](Value value) { return graph.kind(value) <= Kind::string; };
  bool plain = true;
  graph.for_each_entry(graph.find(attributes, "_metadata"), [&](Value key, Value versions) {
    const std::span<const Value> items = graph.items(versions);
    plain = plain && is_plain(key) && graph.is(versions, Kind::dict) &&
            graph.extras(versions).attributes == kAbsent &&
            std::all_of(items.begin(), items.end(), is_plain);
  });
  return plain;
}

bool has_only_metadata(const Graph& graph, Value dict) {
  const Value attributes = graph.extras(dict).attributes;
  return graph.items(attributes).size() == 2 &&
         graph.is(graph.find(attributes, "_metadata"), Kind::dict);
}

void PickleWriter::write(Value value) {
  if (const std::uint32_t index = memo_of(value); index != 0) return out_.recall(index);
  const DepthGuard guard(depth_);
  write_new(value);
}

// False if writing the value's own parts led back to it: then that copy takes this one's place.
bool PickleWriter::remember(Value value) {
  std::uint32_t& index = memo_of(value);
  if (index != 0) {
    out_.op(Op::pop);
    out_.recall(index);
    return false;
  }
  // A cycle through a tuple is met twice before the tuple is known, and stops at one of these.
  const bool is_mutable = graph_.is(value, Kind::list) || graph_.is(value, Kind::dict) ||
                          graph_.is(value, Kind::object);
  if (is_mutable || references_to(value) > 1) index = out_.remember();
  return true;
}

void PickleWriter::write_new(Value value) {
  const auto write_all = [&] {
    for (const Value item : graph_.items(value)) write(item);
  };
  switch (graph_.kind(value)) {
    case Kind::none: return out_.op(Op::none);
    case Kind::boolean:
    case Kind::integer:
    case Kind::real:
      return graph_.flavor(value) == Flavor::numpy_scalar ? write_numpy_scalar(value)
                                                          : write_number(value);
    case Kind::symbol: return out_.symbol(graph_.symbol_module(value), graph_.symbol_name(value));
    case Kind::list: return write_as_list(value);
    case Kind::tuple: return write_tuple(value);
    case Kind::dict: return write_dict(value);
    case Kind::object: return write_object(value);
    case Kind::tensor:
      graph_.tensor(value).array_call != kAbsent ? write_array_call(graph_.tensor(value))
                                                 : write_tensor(value);
      break;
    case Kind::string: write_text(value); break;
    case Kind::bytes:
      if (graph_.flavor(value) == Flavor::bytearray) {
        out_.call("builtins", "bytearray", [&] { write_text(value); });
      } else {
        write_text(value);
      }
      break;
    case Kind::set:
      out_.call("builtins", graph_.flavor(value) == Flavor::frozen ? "frozenset" : "set",
                [&] { out_.tuple(write_all); });
      break;
  }
  remember(value);
}

void PickleWriter::write_text(Value text) {
  const bool string = graph_.is(text, Kind::string);
  if (SourcePtr large = graph_.shared_text(text)) {
    string ? out_.string(std::move(large)) : out_.bytes(std::move(large));
  } else {
    string ? out_.string(graph_.text(text)) : out_.bytes(graph_.text(text));
  }
}

// The call is not remembered by its node: tensors that a cast has parted can still share it.
void PickleWriter::write_array_call(const TensorNode& array) {
  const auto part = [&](Part which) { return graph_.part(array.array_call, which); };
  out_.shared(fmt::format("call {} {}", index_of(array.array_call), view_key(array.view)), [&] {
    write(part(Part::callable));
    write_around_fields(part(Part::arguments), array.view);
    out_.op(Op::reduce);
    if (part(Part::state) == kAbsent) return;
    write_around_fields(part(Part::state), array.view);
    out_.op(Op::build);
  });
}

void PickleWriter::write_around_fields(Value part, const Tensor& array) {
  if (graph_.flavor(part) == Flavor::array_state)
    return out_.array_fields(array.dtype, array.shape, dense_bytes(array));
  if (!holds_array_fields(graph_, part)) return write(part);
  out_.tuple([&] {
    for (const Value item : graph_.items(part)) write_around_fields(item, array);
  });
}

void PickleWriter::write_number(Value number) {
  if (graph_.is(number, Kind::boolean)) return out_.boolean(graph_.integer(number) != 0);
  if (graph_.is(number, Kind::real)) return out_.real(graph_.real(number));
  if (graph_.flavor(number) == Flavor::big) return out_.big_integer(graph_.text(number));
  out_.integer(graph_.integer(number));
}

void PickleWriter::write_numpy_scalar(Value number) {
  out_.numpy_scalar(graph_.scalar_dtype(number), scalar_bytes(graph_, number));
}

void PickleWriter::write_tensor(Value tensor) {
  write_array(graph_.tensor(tensor).view);
}

void PickleWriter::write_array(const Tensor& tensor) {
  out_.shared("array " + view_key(tensor),
              [&] { out_.ndarray(tensor.dtype, tensor.shape, dense_bytes(tensor)); });
}

void PickleWriter::write_items(std::span<const Value> items, Op closing) {
  // Even, and as large as Python's batches: the loader's stack stays small.
  constexpr std::size_t kBatch = 2000;
  for (std::size_t at = 0; at < items.size(); at += kBatch) {
    out_.op(Op::mark);
    for (const Value item : items.subspan(at, std::min(kBatch, items.size() - at))) write(item);
    out_.op(closing);
  }
}

void PickleWriter::write_as_list(Value sequence) {
  out_.op(Op::empty_list);
  remember(sequence);
  write_items(graph_.items(sequence), Op::appends);
}

void PickleWriter::write_tuple(Value tuple) {
  const bool size = graph_.flavor(tuple) == Flavor::size && is_native(tuple);
  if (size) out_.symbol(framework_ == Framework::torch ? "torch" : "oneflow", "Size");
  out_.tuple([&] {
    for (const Value item : graph_.items(tuple)) write(item);
  });
  if (size) {
    out_.op(Op::tuple1);
    out_.op(Op::reduce);
  }
  remember(tuple);
}

void PickleWriter::write_dict(Value dict) {
  const DictExtras extras = graph_.extras(dict);
  const bool keeps_attributes = keeps_dict_attributes(graph_, dict, framework_);
  // `paddle.load` raises on a Counter, so a live one becomes a dict.
  if (extras.constructor != kAbsent &&
      (framework_ == Framework::paddle ? graph_.origin(extras.constructor) == framework_
                                       : is_native(extras.constructor))) {
    write(graph_.part(extras.constructor, Part::callable));
    write(graph_.part(extras.constructor, Part::arguments));
    out_.op(Op::reduce);
  } else if (graph_.flavor(dict) == Flavor::ordered || keeps_attributes) {
    out_.call("collections", "OrderedDict", [] {});
  } else {
    out_.op(Op::empty_dict);
  }
  if (!remember(dict)) return;
  write_items(graph_.items(dict), Op::setitems);
  if (keeps_attributes) {
    write(extras.attributes);
    out_.op(Op::build);
  }
}

void PickleWriter::write_object(Value object) {
  const auto part = [&](Part which) { return graph_.part(object, which); };
  const Flavor flavor = graph_.flavor(object);
  if (flavor == Flavor::persistent) {
    write(graph_.items(part(Part::arguments))[0]);
    out_.op(Op::binpersid);
  } else if (flavor == Flavor::instance) {
    out_.op(Op::mark);
    write(part(Part::callable));
    for (const Value argument : graph_.items(part(Part::arguments))) write(argument);
    out_.op(Op::obj);
  } else {
    write(part(Part::callable));
    // Directly, so that no format takes the arguments for a value to respell.
    out_.tuple([&] {
      for (const Value argument : graph_.items(part(Part::arguments))) write(argument);
    });
    const bool has_keywords = part(Part::keywords) != kAbsent;
    if (has_keywords) write(part(Part::keywords));
    out_.op(flavor == Flavor::reduce ? Op::reduce : has_keywords ? Op::newobj_ex : Op::newobj);
  }
  if (!remember(object)) return;
  write_items(graph_.items(part(Part::list_items)), Op::appends);
  write_items(graph_.items(part(Part::dict_items)), Op::setitems);
  if (part(Part::state) != kAbsent) {
    write(part(Part::state));
    out_.op(Op::build);
  }
}

}  // namespace ckpt
