#include "formats/flax/writing.h"

#define MSGPACK_NO_BOOST
#include <bit>
#include <msgpack/pack.hpp>
#include <unordered_map>
#include <unordered_set>

#include "base/bytes.h"
#include "base/text.h"
#include "codecs/numpy_types.h"
#include "formats/flax/terms.h"
#include "model/names.h"
#include "model/value_text.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

/// Bytes, with a packer that adds to them.
struct PackedBytes {
  void write(const char* data, std::size_t size) { bytes.append(std::string_view(data, size)); }
  msgpack::packer<PackedBytes> packer() { return {*this}; }

  void text(std::string_view text) {
    packer().pack_str(static_cast<std::uint32_t>(text.size()));
    bytes.append(text);
  }
  void map(std::size_t count) { packer().pack_map(static_cast<std::uint32_t>(count)); }
  // The packer would turn 3.0 into an integer.
  void real(double number) {
    bytes.append("\xCB");
    bytes.append_number(__builtin_bswap64(std::bit_cast<std::uint64_t>(number)));
  }

  PlannedBytes bytes;
};

class FlaxWriter {
 public:
  FlaxWriter(const Graph& graph, FlaxStyle style) : graph_(graph), style_(style) {}

  PlannedBytes write_all(Value root) && {
    if (graph_.items(root).empty() && (graph_.is(root, Kind::dict) || graph_.is_sequence(root))) {
      // The shortest spelling is one byte, which is also a pickle that was cut short.
      out_.bytes.append(std::string_view("\xDE\0\0", 3));
    } else if (style_.nests_names) {
      std::vector<FlatEntry> entries;
      graph_.for_each_entry(root, [&](Value key, Value value) {
        require_key(key);
        entries.push_back({graph_.text(key), value});
        names_.insert(graph_.text(key));
      });
      write_level(entries, 0);
    } else {
      write_value(root);
    }
    return std::move(out_.bytes);
  }

 private:
  struct FlatEntry {
    std::string_view name;
    Value value;
  };

  // Where the key that starts at `from` ends. No level is made where a value has that name.
  std::size_t end_of_key(std::string_view name, std::size_t from) const {
    constexpr std::size_t kLongestNested = 1000;
    if (name.empty() || name.size() > kLongestNested) return name.size();
    for (std::size_t dot = name.find('.', from + 1); dot < name.size() - 1;
         dot = name.find('.', dot + 1)) {
      if (!names_.contains(name.substr(0, dot))) return dot;
    }
    return name.size();
  }

  // The entries' names agree in their first `from` bytes.
  void write_level(const std::vector<FlatEntry>& entries, std::size_t from) {
    std::vector<std::vector<FlatEntry>> groups;
    std::unordered_map<std::string_view, std::size_t> group_of;
    for (const FlatEntry& entry : entries) {
      const std::size_t end = end_of_key(entry.name, from);
      const auto [group, is_new] = group_of.try_emplace(entry.name.substr(0, end), groups.size());
      if (is_new) groups.emplace_back();
      groups[group->second].push_back(entry);
    }
    out_.map(groups.size());
    for (const std::vector<FlatEntry>& group : groups) {
      const auto& [name, value] = group[0];
      const std::size_t end = end_of_key(name, from);
      out_.text(name.substr(from, end - from));
      if (end == name.size() && group.size() > 1)
        fail_unsupported("flax cannot hold two values named {}", quote(name));
      end == name.size() ? write_value(value) : write_level(group, end + 1);
    }
  }

  void require_key(Value key) const {
    if (!graph_.is(key, Kind::string) || !flax_leaf_problem(graph_, key).empty()) {
      fail_unsupported("flax has only text for keys, and cannot hold one of type {}",
                       type_name(graph_, key),
                       use({Option::exclude, Option::root}, "to leave its dict out"));
    }
  }

  void write_value(Value value) {
    const DepthGuard guard(depth_);
    const std::span<const Value> items = graph_.items(value);
    switch (graph_.kind(value)) {
      case Kind::tensor: return write_tensor(graph_.tensor(value).view);
      case Kind::dict:
        out_.map(items.size() / 2);
        return graph_.for_each_entry(value, [&](Value key, Value item) {
          require_key(key);
          write_plain(key);
          write_value(item);
        });
      case Kind::list:
      case Kind::tuple:
        return write_numbered(items.size(), [&](std::size_t at) { write_value(items[at]); });
      default: break;
    }
    if (graph_.flavor(value) != Flavor::numpy_scalar) return write_plain(value);
    write_array(FlaxExtension::scalar, graph_.scalar_dtype(value), {},
                memory_source(scalar_bytes(graph_, value)));
  }

  void write_plain(Value value) {
    const std::string_view text = graph_.text(value);
    auto packer = out_.packer();
    switch (graph_.kind(value)) {
      case Kind::none: packer.pack_nil(); break;
      case Kind::boolean:
        graph_.integer(value) != 0 ? packer.pack_true() : packer.pack_false();
        break;
      case Kind::integer:
        graph_.flavor(value) == Flavor::big ? packer.pack_uint64(load<std::uint64_t>(text.data()))
                                            : packer.pack_int64(graph_.integer(value));
        break;
      case Kind::real: return out_.real(graph_.real(value));
      case Kind::string:
      case Kind::bytes: {
        const auto size = static_cast<std::uint32_t>(text.size());
        graph_.is(value, Kind::string) ? packer.pack_str(size) : packer.pack_bin(size);
        const SourcePtr shared = graph_.shared_text(value);
        return shared ? out_.bytes.append(shared) : out_.bytes.append(text);
      }
      default: fail_unsupported("flax cannot hold sets", use({Option::exclude}));
    }
  }

  // `from_bytes` takes a sequence only as a map with these keys.
  template <class Write>
  void write_numbered(std::size_t count, Write&& write) {
    out_.map(count);
    for (std::size_t at = 0; at < count; ++at) {
      out_.text(std::to_string(at));
      write(at);
    }
  }

  void write_tensor(const Tensor& tensor) {
    const SourcePtr data = dense_bytes(tensor);
    const std::uint64_t step = style_.chunk_bytes;
    if (data->size() <= step)
      return write_array(FlaxExtension::array, tensor.dtype, tensor.shape, data);
    out_.map(3);
    out_.text(kChunkedArrayKey);
    out_.packer().pack_true();
    out_.text("shape");
    write_numbered(tensor.shape.size(),
                   [&](std::size_t axis) { out_.packer().pack_int64(tensor.shape[axis]); });
    out_.text("chunks");
    write_numbered(divide_up(data->size(), step), [&](std::size_t chunk) {
      const std::uint64_t size = std::min(step, data->size() - chunk * step);
      write_array(FlaxExtension::array, tensor.dtype,
                  {static_cast<std::int64_t>(size / item_size(tensor.dtype))},
                  slice(data, chunk * step, size));
    });
  }

  void write_array(FlaxExtension code, DType dtype, const Shape& shape, SourcePtr data) {
    PackedBytes payload;
    payload.packer().pack_array(3).pack_array(static_cast<std::uint32_t>(shape.size()));
    for (const std::int64_t length : shape) payload.packer().pack_int64(length);
    payload.text(to_string(dtype));
    payload.packer().pack_bin(static_cast<std::uint32_t>(data->size()));
    payload.bytes.append(std::move(data));
    out_.packer().pack_ext(payload.bytes.size(), static_cast<std::int8_t>(code));
    out_.bytes.append(payload.bytes);
  }

  const Graph& graph_;
  FlaxStyle style_;
  PackedBytes out_;
  std::unordered_set<std::string_view> names_;
  int depth_ = 0;
};

}  // namespace

std::string_view flax_leaf_problem(const Graph& graph, Value leaf) {
  const std::string_view text = graph.text(leaf);
  if (graph.is(leaf, Kind::set)) return "sets";
  if (graph.flavor(leaf) == Flavor::big && (text.size() > 9 || text.back() != '\0'))
    return "integers of more than 64 bits";
  if (graph.is(leaf, Kind::string) && !is_utf8(text)) return "text with lone surrogates";
  if (orbax_placeholder(graph, leaf) || is_gda_placeholder(graph, leaf))
    return "text that would stand for an array elsewhere";
  return {};
}

PlannedBytes write_flax_tree(const Graph& graph, Value root, FlaxStyle style) {
  return FlaxWriter(graph, style).write_all(root);
}

}  // namespace ckpt
