#include "formats/safetensors/format.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/hash_index.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "formats/safetensors/header.h"
#include "formats/safetensors/label.h"
#include "formats/safetensors/sharding_info.h"
#include "formats/safetensors/structure.h"
#include "model/names.h"
#include "sources/basic.h"

namespace ckpt {
namespace {

constexpr DTypeCode<std::string_view> kCodes[] = {
    {DType::float32, "F32"},
    {DType::bfloat16, "BF16"},
    {DType::float16, "F16"},
    {DType::float64, "F64"},
    {DType::boolean, "BOOL"},
    {DType::int8, "I8"},
    {DType::int16, "I16"},
    {DType::int32, "I32"},
    {DType::int64, "I64"},
    {DType::uint8, "U8"},
    {DType::uint16, "U16"},
    {DType::uint32, "U32"},
    {DType::uint64, "U64"},
    {DType::complex64, "C64"},
    {DType::float8_e4m3fn, "F8_E4M3"},
    {DType::float8_e4m3fnuz, "F8_E4M3FNUZ"},
    {DType::float8_e5m2, "F8_E5M2"},
    {DType::float8_e5m2fnuz, "F8_E5M2FNUZ"},
    {DType::float8_e8m0fnu, "F8_E8M0"},
    {DType::float4_e2m1fn, "F4"},
    {DType::float4_e2m1fn_x2, "F4"},
    {DType::float6_e2m3fn, "F6_E2M3"},
    {DType::float6_e3m2fn, "F6_E3M2"},
};

bool fills_whole_bytes(DType dtype, const Shape& shape) {
  return element_count(shape) * bit_width(dtype) % 8 == 0;
}

// An F4 shape counts values, where torch's counts pairs of them.
bool packs_in_pairs(DType dtype, const Shape& shape) {
  return dtype == DType::float4_e2m1fn && !shape.empty() && shape.back() % 2 == 0;
}

Evidence probe(Input& input) {
  const std::string_view head = input.head();
  if (head.size() > 8 && load<std::uint64_t>(head.data()) <= kLargestSafetensorsHeader &&
      trim(head.substr(8)).starts_with('{')) {
    return Evidence::content;
  }
  // A file with no other claim on it is most likely a damaged one of these.
  return input.is_file() && input.has_suffix(".safetensors") ? Evidence::container : Evidence::none;
}

void check_entry(const HeaderEntry& entry) {
  const auto dtype = dtype_of_code(kCodes, entry.dtype);
  if (!dtype) fail_unsupported("{} is not a safetensors dtype", quote(entry.dtype));
  if (entry.begin < 0 || entry.end < entry.begin)
    fail_damaged("its data_offsets [{}, {}] are not a range", entry.begin, entry.end);
  if (!fills_whole_bytes(*dtype, entry.shape) ||
      std::cmp_not_equal(byte_size(*dtype, entry.shape), entry.end - entry.begin)) {
    fail_damaged("its range of {} bytes is not the size of {}", entry.end - entry.begin,
                 describe(*dtype, entry.shape));
  }
}

Tensor tensor_of(HeaderEntry entry, const SourcePtr& file, std::uint64_t data_start) {
  DType dtype = dtype_of_code(kCodes, entry.dtype).value();
  if (packs_in_pairs(dtype, entry.shape)) {
    dtype = DType::float4_e2m1fn_x2;
    entry.shape.back() /= 2;
  }
  return make_tensor(dtype, std::move(entry.shape),
                     slice(file, data_start + static_cast<std::uint64_t>(entry.begin),
                           static_cast<std::uint64_t>(entry.end - entry.begin)));
}

void require_tiling(const std::vector<HeaderEntry>& entries, std::uint64_t data_start,
                    std::uint64_t file_size) {
  std::vector<const HeaderEntry*> sorted;
  sorted.reserve(entries.size());
  for (const HeaderEntry& entry : entries) sorted.push_back(&entry);
  const auto before = [](const HeaderEntry* a, const HeaderEntry* b) {
    return std::pair(a->begin, a->end) < std::pair(b->begin, b->end);
  };
  if (!std::is_sorted(sorted.begin(), sorted.end(), before))
    std::sort(sorted.begin(), sorted.end(), before);
  std::uint64_t end = 0;
  for (const HeaderEntry* entry : sorted) {
    if (std::cmp_not_equal(entry->begin, end)) {
      fail_damaged(
          "the data of {} {}", quote(entry->name),
          std::cmp_less(entry->begin, end) ? "overlaps another tensor's" : "follows a gap");
    }
    end = static_cast<std::uint64_t>(entry->end);
  }
  if (end > file_size - data_start) {
    fail_truncated("the tensors need {} bytes, but the data ends at byte {}", data_start + end,
                   file_size);
  }
  if (end < file_size - data_start)
    fail_damaged("{} follow the last tensor", count_of(file_size - data_start - end, "stray byte"));
}

// As in the reference reader, the last entry of a name wins.
void drop_repeats(std::vector<HeaderEntry>& entries, Contents& contents) {
  HashIndex positions(entries.size());
  std::size_t count = 0;
  std::vector<std::string> repeated;
  for (HeaderEntry& entry : entries) {
    const std::size_t position =
        positions.add(std::hash<std::string_view>()(entry.name), count,
                      [&](std::size_t other) { return entries[other].name == entry.name; });
    if (position == count) {
      ++count;
    } else {
      repeated.emplace_back(entry.name);
    }
    if (&entries[position] != &entry) entries[position] = std::move(entry);
  }
  entries.resize(count);
  if (repeated.empty()) return;
  contents.warn("repeated-name", repeated[0],
                fmt::format("the header lists {} more than once; the last entry is read",
                            quote_some(repeated)));
}

void write_metadata(const Contents& contents, const std::vector<Named>& tensors,
                    const WriteRequest& request, JsonWriter& json) {
  std::map<std::string, std::string> metadata(contents.metadata.begin(), contents.metadata.end());
  drop_stale_sharding_info(metadata, tensors, request.warnings);
  for (const auto& [key, value] : request.options.metadata) metadata[key] = value;
  metadata.emplace("format", "pt");
  json.key(kSafetensorsMetadataKey).begin_object();
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kStructureKeyPrefix))
      fail_usage("the metadata key {} is ckpt's own", quote(key));
    if (!is_utf8(key) || !is_utf8(value))
      fail_usage("the metadata entry {} is not UTF-8", quote(key));
    json.member(key, value);
  }
  if (const auto structure = encode_structure(contents.graph, contents.root))
    json.member(kStructureKey, *structure);
  json.end();
}

OutputPlan write(const Contents& contents, const WriteRequest& request) {
  const std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  const auto view = [&](std::size_t index) -> const Tensor& {
    return contents.graph.tensor(tensors[index].value).view;
  };
  // The header keeps the names' order; the data has the widest types first, which aligns them all.
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return item_size(view(a).dtype) > item_size(view(b).dtype);
  });
  PlannedBytes data;
  std::vector<std::uint64_t> begins(tensors.size());
  for (const std::size_t index : order) {
    begins[index] = data.size();
    data.append(dense_bytes(view(index)));
  }

  JsonWriter json({.compact = true});
  write_metadata(contents, tensors, request, json.begin_object());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Shape shape = view(i).shape;
    if (view(i).dtype == DType::float4_e2m1fn_x2) shape.back() *= 2;
    json.key(tensors[i].name).begin_object();
    json.member("dtype", code_of_dtype(kCodes, view(i).dtype).value()).member("shape", shape);
    json.key("data_offsets").begin_array().value(begins[i]).value(begins[i] + byte_size(view(i)));
    json.end().end();
  }
  std::string header = json.end().finish();
  header.resize(round_up(header.size(), 8), ' ');
  if (header.size() + kClonedBlock <= kLargestSafetensorsHeader)
    header.append(data.padding_to_line_up(8 + header.size(), 8), ' ');
  if (header.size() > kLargestSafetensorsHeader) {
    fail_unsupported("the safetensors header would take {}, over its limit of 100 MB",
                     format_size(header.size()),
                     use({Option::tensors_only, Option::max_shard_size}));
  }
  PlannedBytes file;
  file.append_number<std::uint64_t>(header.size());
  file.append(header);
  file.append(data);
  return single_file(request, std::move(file));
}

Contents read(Input& input) {
  Contents contents = read_safetensors(input.file());
  warn_of_sharding_offsets(contents);
  return contents;
}

std::string_view name_problem(std::string_view name) {
  if (name == kSafetensorsMetadataKey) return "the header keeps its metadata under it";
  return is_utf8(name) ? "" : "it is not UTF-8";
}

std::string_view leaf_problem(const Graph& graph, Value leaf) {
  if (!graph.is(leaf, Kind::tensor)) return {};
  const Tensor& view = graph.tensor(leaf).view;
  const bool misfit = !fills_whole_bytes(view.dtype, view.shape) ||
                      packs_in_pairs(view.dtype, view.shape) ||
                      (view.dtype == DType::float4_e2m1fn_x2 && view.shape.empty());
  return misfit ? "packed floats of this shape" : "";
}

}  // namespace

Contents read_safetensors(const SourcePtr& file) {
  const auto header_size = load<std::uint64_t>(read_string(*file, 0, 8).data());
  if (header_size > kLargestSafetensorsHeader) {
    fail_damaged("this is not a safetensors file, or its header of {} is over the limit of 100 MB",
                 format_size(header_size));
  }
  SafetensorsHeader header(read_string(*file, 8, header_size));
  for (const HeaderEntry& entry : header.entries)
    in_tensor(entry.name, [&] { check_entry(entry); });
  Contents contents;
  drop_repeats(header.entries, contents);
  require_tiling(header.entries, 8 + header_size, file->size());

  contents.root = contents.graph.add_dict();
  for (HeaderEntry& entry : header.entries) {
    const std::string_view name = entry.name;
    contents.graph.insert(
        contents.root, name,
        contents.graph.add_tensor({.view = tensor_of(std::move(entry), file, 8 + header_size)}));
  }
  for (const auto& [key, text] : header.metadata) {
    if (key.starts_with(kStructureKeyPrefix)) {
      restore_structure(contents, key, text);
    } else {
      contents.metadata.emplace_back(key, text);
    }
  }
  return contents;
}

Format safetensors_format() {
  return {.name = "safetensors",
          .description = "one file, or shards with an index",
          .suffixes = {".safetensors"},
          .abilities = {.structure = Structure::plain_values,
                        .dtypes = dtypes_in(kCodes),
                        .name_problem = name_problem,
                        .leaf_problem = leaf_problem},
          .options = {Option::metadata},
          .model_file = "model.safetensors",
          .probe = probe,
          .read = read,
          .add_warnings = warn_of_label,
          .write = write};
}

}  // namespace ckpt
