#include "formats/tensorflow/bundle.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/limits.h"
#include "base/text.h"
#include "codecs/cursor.h"
#include "formats/common/parts.h"
#include "formats/tensorflow/flat_values.h"
#include "formats/tensorflow/index.h"
#include "sources/basic.h"
#include "sources/checksummed.h"
#include "sources/concat.h"
#include "storage/remote/reading/prefetch.h"

namespace ckpt {
namespace {

constexpr std::string_view kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";
constexpr int kStringType = 7;
constexpr int kVariantType = 21;

constexpr DTypeCode<int> kBundleTypes[] = {
    {DType::float32, 1},
    {DType::float64, 2},
    {DType::int32, 3},
    {DType::uint8, 4},
    {DType::int16, 5},
    {DType::int8, 6},
    {DType::complex64, 8},
    {DType::int64, 9},
    {DType::boolean, 10},
    {DType::bfloat16, 14},
    {DType::uint16, 17},
    {DType::complex128, 18},
    {DType::float16, 19},
    {DType::uint32, 22},
    {DType::uint64, 23},
    {DType::float8_e5m2, 24},
    {DType::float8_e4m3fn, 25},
    {DType::float8_e4m3fnuz, 26},
    {DType::float8_e5m2fnuz, 28},
};

// TensorFlow's qint8 and the like have no scales, and are just these integers.
constexpr DTypeCode<int> kQuantizedTypes[] = {
    {DType::int8, 11},  {DType::uint8, 12},  {DType::int32, 13},
    {DType::int16, 15}, {DType::uint16, 16},
};

[[noreturn]] void fail_bundle_type(int code) {
  constexpr std::pair<int, std::string_view> kNames[] = {
      {20, "resource"}, {27, "float8_e4m3b11fnuz"}, {29, "int4"}, {30, "uint4"}, {31, "int2"},
      {32, "uint2"},    {33, "float4_e2m1fn"}};
  const auto* known = std::ranges::find(kNames, code, &std::pair<int, std::string_view>::first);
  fail_unsupported("TensorFlow's data type {} is not supported",
                   known == std::end(kNames) ? std::to_string(code) : std::string(known->second));
}

bool holds_text(const BundleEntry& entry) {
  return entry.dtype == kStringType || entry.dtype == kVariantType;
}

std::uint64_t take_length(Cursor& in) {
  std::uint64_t length = 0;
  for (int shift = 0; shift < 63; shift += 7) {
    const auto byte = in.number<std::uint8_t>();
    length |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte >= 0x80) continue;
    if (length > in.remaining()) break;
    if (length > limits::kValueBytes)
      fail(ErrorKind::limit, "a string is over the limit of {}", format_size(limits::kValueBytes));
    return length;
  }
  fail_damaged("the length of a string goes past the end of its data");
}

// The CRC of strings and variants is not of their bytes as stored. These give what it is of, in
// which each length has a fixed width.

// All the lengths as u32, a CRC of those, and all the text.
SourcePtr summed_strings(const SourcePtr& stored, std::uint64_t count) {
  Cursor in(stored);
  std::string lengths;
  std::uint64_t total = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::uint64_t length = take_length(in);
    append_number(lengths, static_cast<std::uint32_t>(length));
    total += length;
  }
  if (in.remaining() != 4 + total) fail_damaged("its strings' lengths do not add up to its size");
  return joined({memory_source(std::move(lengths)), in.skip(in.remaining())});
}

// For each: its length as u64, its bytes and a CRC.
SourcePtr summed_variants(const SourcePtr& stored, std::uint64_t count) {
  Cursor in(stored);
  std::vector<SourcePtr> parts;
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::uint64_t length = take_length(in);
    std::string wide;
    append_number(wide, length);
    parts.insert(parts.end(), {memory_source(std::move(wide)), in.skip(length + 4)});
  }
  if (in.remaining() != 0) fail_damaged("its variants' lengths do not add up to its size");
  return joined(std::move(parts));
}

class BundleReader {
 public:
  BundleReader(const Folder& folder, const std::string& prefix)
      : index_(read_index_file(folder, prefix + std::string(kBundleIndexSuffix))) {
    std::set<std::string> names;
    for (std::size_t i = 0; i < index_.shard_count; ++i)
      names.insert(fmt::format("{}.data-{:05}-of-{:05}", prefix, i, index_.shard_count));
    require_parts(folder, names, "data file");
    for (const std::string& name : names)
      shards_.push_back({std::make_shared<std::string>(folder.path_of(name)), folder.open(name)});
  }

  Contents read() {
    account_for_shards();
    const bool is_object_graph = index_.entries.contains(kObjectGraphKey);
    FlatValues values(contents_);
    std::vector<const BundleEntry*> texts;
    for (const auto& each : index_.entries) {
      if (holds_text(each.second) && each.second.slices.empty()) texts.push_back(&each.second);
    }
    Prefetcher ahead(reads_remotely(*shards_[0].bytes), texts.size(),
                     [&](std::size_t item, const Prefetcher::Want& want) {
                       want(stored_bytes(*texts[item]), {0, std::min(texts[item]->size, kMiB)});
                     });
    std::size_t texts_read = 0;
    for (const auto& each : index_.entries) {
      const std::string& key = each.first;
      const BundleEntry& entry = each.second;
      if (texts_read < texts.size() && texts[texts_read] == &entry) ahead.reach(texts_read++);
      if (is_slice_key(key)) continue;
      const std::string name = name_of_bundle_key(key, is_object_graph);
      in_tensor(name, [&] {
        if (key == kObjectGraphKey) {
          record(key, entry);
        } else {
          values.add(name, holds_text(entry) ? read_text_values(key, entry)
                                             : read_tensor(name, key, entry));
        }
      });
    }
    require_slices_used();
    if (!quantized_.empty()) {
      contents_.warn(
          "quantized-type", quantized_[0],
          fmt::format("TensorFlow's quantized types have no scales, and are read as plain "
                      "integers: {}",
                      quote_some(quantized_)));
    }
    contents_.properties.emplace_back("container", is_object_graph ? "objects" : "variables");
    if (shards_.size() > 1)
      contents_.properties.emplace_back("shards", std::to_string(shards_.size()));
    return std::move(contents_);
  }

 private:
  struct Shard {
    std::shared_ptr<const std::string> path;
    SourcePtr bytes;
  };

  static BundleIndex read_index_file(const Folder& folder, const std::string& name) {
    return in_file(folder.path_of(name), [&] { return read_bundle_index(*folder.open(name)); });
  }

  SourcePtr stored_bytes(const BundleEntry& entry) const {
    const Shard& shard = shards_[entry.shard];
    return in_file(*shard.path, [&] { return slice(shard.bytes, entry.offset, entry.size); });
  }

  // Each byte belongs to at most one entry, so a small file cannot give many large strings.
  void account_for_shards() {
    std::vector<std::tuple<std::size_t, std::uint64_t, std::uint64_t>> places;
    for (const auto& [key, entry] : index_.entries) {
      if (entry.slices.empty() && entry.size > 0)
        places.emplace_back(entry.shard, entry.offset, entry.size);
    }
    std::ranges::sort(places);
    std::vector<std::uint64_t> ends(shards_.size());
    std::vector<std::uint64_t> used(shards_.size());
    for (const auto& [shard, offset, size] : places) {
      if (offset < ends[shard])
        fail_damaged("two values overlap in {}", quote(*shards_[shard].path));
      ends[shard] = offset + size;
      used[shard] += size;
    }
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      if (used[i] >= shards_[i].bytes->size()) continue;
      contents_.warn(
          "trailing-data", "",
          fmt::format("{} of {} belong to no tensor, and are not read",
                      format_size(shards_[i].bytes->size() - used[i]), quote(*shards_[i].path)));
    }
  }

  std::shared_ptr<const ChecksummedSource> record(const std::string& key,
                                                  const BundleEntry& entry) {
    SourcePtr data = stored_bytes(entry);
    if (holds_text(entry)) {
      const auto summed = entry.dtype == kStringType ? summed_strings : summed_variants;
      data = summed(data, element_count(entry.shape));
    }
    return contents_.checksums.emplace_back(std::make_shared<ChecksummedSource>(
        std::move(data), entry.crc, key, shards_[entry.shard].path, CrcKind::crc32c));
  }

  Value read_text_values(const std::string& key, const BundleEntry& entry) {
    if (!entry.slices.empty())
      fail_unsupported("a partitioned variable of strings is not supported");
    const auto summed = record(key, entry);
    summed->check();
    const bool is_string = entry.dtype == kStringType;
    Cursor lengths(summed);
    Cursor text(summed, is_string ? 4 * element_count(entry.shape) + 4 : 0);
    return add_string_array(contents_.graph, entry.shape, [&] {
      const std::uint64_t length =
          is_string ? lengths.number<std::uint32_t>() : text.number<std::uint64_t>();
      // The cursor would hold a second copy of a long one.
      std::string bytes = length < kMiB ? std::string(text.take(length))
                                        : read_string(*text.skip(length), 0, length);
      if (!is_string) text.take(4);
      return bytes;
    });
  }

  SourcePtr numbers_of(const std::string& key, const BundleEntry& entry, DType dtype) {
    if (entry.size != byte_size(dtype, entry.shape))
      fail_damaged("it has {} bytes, which does not fit {}", entry.size,
                   describe(dtype, entry.shape));
    return record(key, entry);
  }

  Value read_tensor(const std::string& name, const std::string& key, const BundleEntry& entry) {
    std::optional<DType> dtype = dtype_of_code(kQuantizedTypes, entry.dtype);
    if (dtype) quantized_.push_back(name);
    if (!dtype) dtype = dtype_of_code(kBundleTypes, entry.dtype);
    if (!dtype) fail_bundle_type(entry.dtype);
    if (entry.slices.empty())
      return contents_.graph.add_tensor(
          {.view = make_tensor(*dtype, entry.shape, numbers_of(key, entry, *dtype))});
    std::vector<TensorBox> boxes;
    for (const BundleSlice& box : entry.slices) {
      const auto found = index_.entries.find(box.key);
      if (found == index_.entries.end())
        fail_damaged("its slice at {} is missing from the index", format_shape(box.offset));
      const BundleEntry& part = found->second;
      if (part.dtype != entry.dtype || part.shape != box.shape || !part.slices.empty())
        fail_damaged("its slice at {} has another dtype or shape than it should",
                     format_shape(box.offset));
      boxes.push_back({box.offset, box.shape, numbers_of(key, part, *dtype)});
      used_slices_.insert(&part);
    }
    return contents_.graph.add_tensor(
        {.view = concat_boxes(*dtype, entry.shape, std::move(boxes))});
  }

  void require_slices_used() const {
    for (const auto& [key, entry] : index_.entries) {
      if (is_slice_key(key) && !used_slices_.contains(&entry))
        fail_damaged("the index has the slice {}, which no variable lists", quote(key));
    }
  }

  BundleIndex index_;
  std::vector<Shard> shards_;
  Contents contents_;
  std::set<const BundleEntry*> used_slices_;
  std::vector<std::string> quantized_;
};

}  // namespace

Contents read_bundle(const Folder& folder, const std::string& prefix) {
  return BundleReader(folder, prefix).read();
}

}  // namespace ckpt
