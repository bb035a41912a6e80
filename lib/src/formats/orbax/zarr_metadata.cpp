#include "formats/orbax/zarr_metadata.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "codecs/json.h"
#include "codecs/numpy_types.h"
#include "formats/flax/terms.h"
#include "model/expect.h"

namespace ckpt {
namespace {

class ZarrParser {
 public:
  explicit ZarrParser(std::string_view text)
      : root_(expect_dict(json_, parse_users_json(json_, text), "an array's metadata")) {}

  ZarrLayout parse() && {
    const std::int64_t version = expect_integer(json_, field(root_, "zarr_format"), "zarr_format");
    if (version != 2 && version != 3)
      fail_unsupported("version {} of Zarr is not supported", version);
    layout_.shape = expect_shape(json_, field(root_, "shape"), "its shape");
    version == 2 ? parse_version_2() : parse_version_3();
    if (!layout_.sharded) layout_.chunk_shape = layout_.stored_shape;
    layout_.has_fill_value = field(root_, "fill_value") != kAbsent;
    layout_.fills_with_zeros = is_zero(field(root_, "fill_value"));
    check();
    return std::move(layout_);
  }

 private:
  // `kAbsent` for null too.
  Value field(Value object, std::string_view key) const {
    const Value value = json_.find(object, key);
    return json_.is(value, Kind::none) ? kAbsent : value;
  }
  std::string_view text(Value object, std::string_view key) const {
    return expect_string(json_, field(object, key), key);
  }
  std::string_view text_or(Value object, std::string_view key, std::string_view usual) const {
    return field(object, key) == kAbsent ? usual : text(object, key);
  }
  Value settings(Value object) const { return field(object, "configuration"); }
  std::span<const Value> list(Value object, std::string_view key) const {
    if (field(object, key) == kAbsent) return {};
    return expect_sequence(json_, field(object, key), key);
  }

  [[noreturn]] static void refuse(std::string_view what, std::string_view name) {
    fail_unsupported("Zarr's {} {} is not supported", what, quote(name));
  }
  static void require(std::string_view what, std::string_view name, std::string_view wanted) {
    if (name != wanted) refuse(what, name);
  }

  bool is_zero(Value value) const {
    if (value == kAbsent) return true;
    if (json_.is(value, Kind::real)) return std::bit_cast<std::uint64_t>(json_.real(value)) == 0;
    if (json_.is(value, Kind::list))
      return std::ranges::all_of(json_.items(value), [&](Value part) { return is_zero(part); });
    return (json_.is(value, Kind::integer) || json_.is(value, Kind::boolean)) &&
           json_.flavor(value) != Flavor::big && json_.integer(value) == 0;
  }

  void parse_version_2() {
    const std::string_view dtype = text(root_, "dtype");
    const bool has_code = dtype.starts_with('<') || dtype.starts_with('|');
    const auto coded = has_code ? dtype_of_numpy_code(dtype.substr(1)) : std::nullopt;
    layout_.dtype = coded ? *coded : jax_dtype_named(dtype);
    layout_.stored_shape = expect_shape(json_, field(root_, "chunks"), "its chunks' shape");
    layout_.separator = text_or(root_, "dimension_separator", ".");
    require("order", text(root_, "order"), "C");
    for (const Value filter : list(root_, "filters")) refuse("filter", text(filter, "id"));
    const Value compressor = field(root_, "compressor");
    layout_.zstd = compressor != kAbsent;
    if (layout_.zstd) require("compressor", text(compressor, "id"), "zstd");
  }

  void parse_version_3() {
    layout_.dtype = jax_dtype_named(text(root_, "data_type"));
    const Value grid = field(root_, "chunk_grid");
    require("grid", text(grid, "name"), "regular");
    layout_.stored_shape =
        expect_shape(json_, field(settings(grid), "chunk_shape"), "its chunks' shape");
    const Value keys = field(root_, "chunk_key_encoding");
    layout_.keys_start_with_c = text(keys, "name") != "v2";
    if (layout_.keys_start_with_c) require("key encoding", text(keys, "name"), "default");
    layout_.separator = text_or(settings(keys), "separator", layout_.keys_start_with_c ? "/" : ".");
    for (const Value each : list(root_, "storage_transformers"))
      refuse("storage transformer", text(each, "name"));

    std::span<const Value> codecs = list(root_, "codecs");
    layout_.sharded = codecs.size() == 1 && text(codecs[0], "name") == "sharding_indexed";
    if (layout_.sharded) {
      const Value shard = settings(codecs[0]);
      layout_.chunk_shape = expect_shape(json_, field(shard, "chunk_shape"), "its chunks' shape");
      require("index location", text_or(shard, "index_location", "end"), "end");
      if (!has_second_codec(list(shard, "index_codecs"), "crc32c"))
        fail_unsupported("a shard's index without a CRC-32C is not supported");
      codecs = list(shard, "codecs");
    }
    layout_.zstd = has_second_codec(codecs, "zstd");
  }

  // The codecs must be little-endian bytes, and then perhaps that one.
  bool has_second_codec(std::span<const Value> codecs, std::string_view second) const {
    if (codecs.empty()) fail_damaged("it has no codec");
    require("codec", text(codecs[0], "name"), "bytes");
    require("byte order", text_or(settings(codecs[0]), "endian", "little"), "little");
    if (codecs.size() > 1) require("codec", text(codecs[1], "name"), second);
    if (codecs.size() > 2) refuse("codec", text(codecs[2], "name"));
    return codecs.size() == 2;
  }

  void check() const {
    const std::size_t rank = layout_.shape.size();
    bool fits = layout_.stored_shape.size() == rank && layout_.chunk_shape.size() == rank;
    for (std::size_t axis = 0; fits && axis < rank; ++axis) {
      fits = layout_.stored_shape[axis] > 0 && layout_.chunk_shape[axis] > 0 &&
             layout_.stored_shape[axis] % layout_.chunk_shape[axis] == 0;
    }
    if (!fits) fail_damaged("its chunks do not fit its shape {}", format_shape(layout_.shape));
    if (layout_.separator != "/") require("separator", layout_.separator, ".");
    // These throw past the limits.
    byte_size(layout_.dtype, layout_.shape);
    byte_size(layout_.dtype, layout_.stored_shape);
  }

  Graph json_;
  Value root_;
  ZarrLayout layout_;
};

}  // namespace

std::string ZarrLayout::key_of(const Shape& index) const {
  std::vector<std::string> parts;
  if (keys_start_with_c) parts.emplace_back("c");
  for (const std::int64_t place : index) parts.push_back(std::to_string(place));
  return parts.empty() ? "0" : join(parts, separator);
}

ZarrLayout parse_zarr_metadata(std::string_view text) {
  return ZarrParser(text).parse();
}

}  // namespace ckpt
