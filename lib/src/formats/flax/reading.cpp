// msgpack-cxx's parser needs each payload in memory, and this one steps over them.
#include "formats/flax/reading.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "codecs/cursor.h"
#include "codecs/numpy_types.h"
#include "formats/flax/terms.h"
#include "model/expect.h"
#include "model/names.h"
#include "model/value_text.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

/// What comes before the content of a value.
struct PackedHead {
  enum Type { nil, boolean, natural, negative, real, text, bytes, list, map, extension };
  Type type;
  std::uint64_t number = 0;  ///< The value's bits, or its length.
};

std::uint64_t read_big_endian(Cursor& in, unsigned size) {
  std::uint64_t number = 0;
  for (const char byte : in.take(size)) number = number << 8U | static_cast<std::uint8_t>(byte);
  return number;
}

PackedHead signed_head(std::uint64_t bits, unsigned size) {
  const unsigned spare = 64 - 8 * size;
  const std::int64_t number = static_cast<std::int64_t>(bits << spare) >> spare;
  return {number < 0 ? PackedHead::negative : PackedHead::natural,
          static_cast<std::uint64_t>(number)};
}

PackedHead read_packed_head(Cursor& in) {
  const unsigned code = in.number<std::uint8_t>();
  // Codes come in runs, in which each has twice the bytes of the one before.
  const auto sized = [&](PackedHead::Type type, unsigned first, unsigned size = 1) {
    return PackedHead{type, read_big_endian(in, size << (code - first))};
  };
  if (code < 0x80) return {PackedHead::natural, code};
  if (code < 0x90) return {PackedHead::map, code - 0x80};
  if (code < 0xA0) return {PackedHead::list, code - 0x90};
  if (code < 0xC0) return {PackedHead::text, code - 0xA0};
  if (code == 0xC0) return {PackedHead::nil};
  if (code == 0xC1) fail_damaged("byte {} begins no MessagePack value", in.position() - 1);
  if (code < 0xC4) return {PackedHead::boolean, code - 0xC2};
  if (code < 0xC7) return sized(PackedHead::bytes, 0xC4);
  if (code < 0xCA) return sized(PackedHead::extension, 0xC7);
  if (code == 0xCA) {
    const double wide = std::bit_cast<float>(static_cast<std::uint32_t>(read_big_endian(in, 4)));
    return {PackedHead::real, std::bit_cast<std::uint64_t>(wide)};
  }
  if (code == 0xCB) return sized(PackedHead::real, 0xCB, 8);
  if (code < 0xD0) return sized(PackedHead::natural, 0xCC);
  if (code < 0xD4) return signed_head(sized(PackedHead::natural, 0xD0).number, 1U << (code - 0xD0));
  if (code < 0xD9) return {PackedHead::extension, 1U << (code - 0xD4)};
  if (code < 0xDC) return sized(PackedHead::text, 0xD9);
  if (code < 0xDE) return sized(PackedHead::list, 0xDC, 2);
  if (code < 0xE0) return sized(PackedHead::map, 0xDE, 2);
  return signed_head(code, 1);
}

// Other programs have the same extension for arrays, but with codes such as "<f4".
bool is_spelled_like_dtype(std::string_view name) {
  return std::ranges::any_of(std::array{"bool", "int", "uint", "float", "bfloat", "complex"},
                             [&](const char* start) { return name.starts_with(start); });
}

class FlaxReader {
 public:
  FlaxReader(Graph& graph, SourcePtr file) : graph_(graph), file_(file), in_(std::move(file)) {}

  /// An array, or what stands for one.
  bool saw_array() const { return saw_array_; }
  bool saw_other_key() const { return saw_other_key_; }

  Value read_all() {
    Value root = kAbsent;
    try {
      root = read_value();
    } catch (const Error& error) {
      rethrow_at(error, {}, error.kind() == ErrorKind::limit ? "" : join(path_, "."));
    }
    if (in_.remaining() > 0) {
      fail_damaged("its MessagePack value ends at byte {}, before {}", in_.position(),
                   count_of(in_.remaining(), "more byte"));
    }
    return root;
  }

 private:
  Value read_value() {
    const DepthGuard guard(depth_);
    const auto [type, number] = read_packed_head(in_);
    switch (type) {
      case PackedHead::nil: return graph_.add_none();
      case PackedHead::boolean: return graph_.add_bool(number != 0);
      case PackedHead::natural: return graph_.add_unsigned(number);
      case PackedHead::negative: return graph_.add_integer(static_cast<std::int64_t>(number));
      case PackedHead::real: return graph_.add_real(std::bit_cast<double>(number));
      case PackedHead::text: return read_text_value(Kind::string, number);
      case PackedHead::bytes: return read_text_value(Kind::bytes, number);
      case PackedHead::list: return read_items(Kind::list, number);
      case PackedHead::map: return read_map(number);
      case PackedHead::extension: break;
    }
    return read_extension(number);
  }

  std::uint64_t expect_head(PackedHead::Type type, std::string_view what) {
    const PackedHead head = read_packed_head(in_);
    if (head.type != type) fail_damaged("{} is malformed", what);
    return head.number;
  }

  Value read_text_value(Kind kind, std::uint64_t size) {
    check_range(*file_, in_.position(), size);
    if (size > limits::kValueBytes)
      fail(ErrorKind::limit, "a value has more than {} bytes", limits::kValueBytes);
    const Value value = size > 64 * kKiB
                            ? graph_.add_owned(kind, read_string(*in_.skip(size), 0, size))
                        : kind == Kind::string ? graph_.add_string(in_.take(size))
                                               : graph_.add_bytes(in_.take(size));
    if (kind == Kind::string && !is_utf8(graph_.text(value))) fail_damaged("a string is not UTF-8");
    if (is_gda_placeholder(graph_, value)) {
      saw_array_ = true;
      fail_unsupported(
          "Flax saved this array from several processes, in a folder that ends in _gda, which ckpt "
          "does not read; restore the checkpoint with Flax and save it again");
    }
    return value;
  }

  Value read_child(std::string label) {
    path_.push_back(std::move(label));
    const Value value = read_value();
    path_.pop_back();
    return value;
  }

  Value read_items(Kind kind, std::uint64_t count) {
    std::vector<Value> items;
    while (items.size() < count) items.push_back(read_child(std::to_string(items.size())));
    return graph_.add_container(kind, items);
  }

  Value read_map(std::uint64_t count) {
    std::vector<Value> items;
    std::set<std::string_view> texts;
    std::set<std::string> others;
    for (std::uint64_t i = 0; i < count; ++i) {
      const Value key = read_value();
      saw_other_key_ = saw_other_key_ || !graph_.is(key, Kind::string);
      if (graph_.kind(key) > Kind::bytes) fail_damaged("a key is not a plain value");
      const bool is_new = graph_.is(key, Kind::string)
                              ? texts.insert(graph_.text(key)).second
                              : others.insert(canonical_text(graph_, key)).second;
      std::string label = key_label(graph_, key, i);
      if (!is_new) fail_damaged("the key {} is there twice", quote(label));
      items.insert(items.end(), {key, read_child(std::move(label))});
    }
    const Value map = graph_.add_container(Kind::dict, items);
    if (texts.contains("kvstore") && graph_.is_string(graph_.find(map, "driver"), "zarr")) {
      saw_array_ = true;
      fail_unsupported(
          "this is a T5X checkpoint, which ckpt does not read: its arrays are TensorStore "
          "specifications");
    }
    return texts.contains(kChunkedArrayKey) ? join_chunks(map) : map;
  }

  // The values of a map whose keys are "0", "1" and so on, in the order of those.
  std::vector<Value> numbered(Value map, std::string_view what) const {
    std::vector<Value> values(graph_.items(expect_dict(graph_, map, what)).size() / 2, kAbsent);
    graph_.for_each_entry(map, [&](Value key, Value value) {
      const auto at = static_cast<std::uint64_t>(parse_integer(graph_.text(key)).value_or(-1));
      if (at >= values.size() || values[at] != kAbsent) fail_damaged("{} has a gap", what);
      values[at] = value;
    });
    return values;
  }

  Value join_chunks(Value map) {
    Shape shape;
    for (const Value length : numbered(graph_.find(map, "shape"), "its shape"))
      shape.push_back(expect_integer(graph_, length, "its shape"));
    const std::vector<Value> chunks = numbered(graph_.find(map, "chunks"), "its list of chunks");
    if (chunks.empty() || graph_.items(map).size() != 6) fail_damaged("its chunks are malformed");
    std::vector<SourcePtr> parts;
    for (const Value chunk : chunks) {
      if (!graph_.is(chunk, Kind::tensor) ||
          graph_.tensor(chunk).view.dtype != graph_.tensor(chunks[0]).view.dtype)
        fail_damaged("its chunks are not arrays of one dtype");
      parts.push_back(graph_.tensor(chunk).view.storage);
    }
    const DType dtype = graph_.tensor(chunks[0]).view.dtype;
    return graph_.add_tensor({.view = exact_tensor(dtype, shape, joined(std::move(parts)))});
  }

  static Tensor exact_tensor(DType dtype, const Shape& shape, SourcePtr data) {
    if (data->size() != byte_size(dtype, shape))
      fail_damaged("it has {} bytes, which is not {}", data->size(), describe(dtype, shape));
    return make_tensor(dtype, shape, std::move(data));
  }

  Tensor read_array() {
    if (expect_head(PackedHead::list, "an array") != 3) fail_damaged("an array is malformed");
    const std::uint64_t rank = expect_head(PackedHead::list, "its shape");
    if (rank > limits::kRank)
      fail(ErrorKind::limit, "a tensor has more than {} dimensions", limits::kRank);
    Shape shape(rank);
    for (std::int64_t& length : shape)
      length = static_cast<std::int64_t>(expect_head(PackedHead::natural, "its shape"));
    const std::uint64_t letters = expect_head(PackedHead::text, "its dtype");
    if (letters > kKiB) fail_damaged("its dtype is malformed");
    const std::string_view name = in_.take(letters);
    saw_array_ = saw_array_ || is_spelled_like_dtype(name);
    const DType dtype = jax_dtype_named(name);
    return exact_tensor(dtype, shape, in_.skip(expect_head(PackedHead::bytes, "its data")));
  }

  Value read_scalar() {
    const Tensor tensor = read_array();
    if (!tensor.shape.empty() || family(tensor.dtype) == Family::complex)
      return graph_.add_tensor({.view = tensor});
    const Value number = add_scalar_number(graph_, tensor);
    if (is_numpy_dtype(tensor.dtype)) graph_.mark_numpy_scalar(number, tensor.dtype);
    return number;
  }

  Value read_complex() {
    constexpr std::string_view kWhat = "a complex number";
    if (expect_head(PackedHead::list, kWhat) != 2) fail_damaged("{} is malformed", kWhat);
    Value parts[2];
    for (Value& part : parts)
      part = graph_.add_real(std::bit_cast<double>(expect_head(PackedHead::real, kWhat)));
    return graph_.add_object(Flavor::reduce, graph_.add_symbol("builtins", "complex"),
                             graph_.add_container(Kind::tuple, parts));
  }

  Value read_payload(std::int8_t code) {
    switch (static_cast<FlaxExtension>(code)) {
      case FlaxExtension::array: return graph_.add_tensor({.view = read_array()});
      case FlaxExtension::complex: return read_complex();
      case FlaxExtension::scalar: return read_scalar();
      case FlaxExtension::tuple:
        return read_items(Kind::tuple, expect_head(PackedHead::list, "a tuple"));
    }
    fail_unsupported("MessagePack's extension {} is not one of Flax's", int{code});
  }

  Value read_extension(std::uint64_t size) {
    const auto code = in_.number<std::int8_t>();
    const std::uint64_t start = in_.position();
    const Value value = read_payload(code);
    if (in_.position() - start != size)
      fail_damaged("it takes {} bytes instead of the recorded {}", in_.position() - start, size);
    return value;
  }

  Graph& graph_;
  SourcePtr file_;
  Cursor in_;
  std::vector<std::string> path_;  // An error leaves it as it is, to say where that was.
  int depth_ = 0;
  bool saw_array_ = false;
  bool saw_other_key_ = false;
};

struct FlaxGlance {
  FlaxLikeness likeness;
  bool wants_more;
};

FlaxGlance glance_at(SourcePtr start) {
  Graph graph;
  FlaxReader reader(graph, std::move(start));
  bool is_cut = false;
  bool is_malformed = false;
  try {
    reader.read_all();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    is_cut = error.code() == ErrorCode::truncated;
    is_malformed = !is_cut;
  }
  if (reader.saw_array()) return {FlaxLikeness::has_array, false};
  return {is_malformed || reader.saw_other_key() ? FlaxLikeness::none : FlaxLikeness::plain_values,
          is_cut};
}

}  // namespace

bool starts_like_flax(std::string_view head) {
  const auto byte = [&](std::size_t at) -> unsigned {
    return at < head.size() ? static_cast<std::uint8_t>(head[at]) : 0U;
  };
  const unsigned first = byte(0);
  if ((first <= 0x80 || first >= 0x90) && first != 0xDE && first != 0xDF) return false;
  const unsigned key = byte(first == 0xDE ? 3 : first == 0xDF ? 5 : 1);
  return (key >= 0xA0 && key < 0xC0) || key == 0xD9 || key == 0xDA;
}

FlaxLikeness likeness_to_flax(const SourcePtr& file, std::string_view head) {
  // Most files are told by their head, which costs no further read.
  const FlaxGlance first = glance_at(memory_source(std::string(head)));
  if (!first.wants_more || head.size() == file->size()) return first.likeness;
  return glance_at(slice(file, 0, std::min(file->size(), 64 * kKiB))).likeness;
}

Value read_flax_tree(Graph& graph, SourcePtr file) {
  return FlaxReader(graph, std::move(file)).read_all();
}

}  // namespace ckpt
