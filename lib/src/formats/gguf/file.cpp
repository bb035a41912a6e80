#include "formats/gguf/file.h"

#include <unordered_set>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/common/pickled.h"
#include "formats/gguf/keys.h"
#include "model/facts/key_table.h"
#include "model/names.h"
#include "model/value_text.h"
#include "sources/basic.h"
#include "sources/generated.h"
#include "sources/quantized/block_types.h"

namespace ckpt::gguf {
namespace {

constexpr std::uint32_t kVersion = 3;

std::uint32_t read_version(Cursor& cursor) {
  if (cursor.take(kMagic.size()) != kMagic) fail_damaged("it does not start with GGUF");
  const auto version = cursor.number<std::uint32_t>();
  if (version != 0 && version % (1U << 24) == 0) {
    fail_unsupported("this is a big-endian GGUF file, which ckpt does not read",
                     advice("convert it with gguf-convert-endian"));
  }
  if (version != 2 && version != kVersion)
    fail_unsupported("this is GGUF version {}, and ckpt reads versions 2 and 3", version);
  return version;
}

struct TensorRecord {
  std::string name;
  Shape shape;
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

std::vector<TensorRecord> read_records(Cursor& cursor, std::uint64_t count) {
  constexpr std::uint64_t kShortestRecord = 24;
  if (count > cursor.remaining() / kShortestRecord)
    fail_truncated("the file is too short for {}", count_of(count, "tensor"));
  if (count > limits::kNodes)
    fail(ErrorKind::limit, "there are {} tensors; the limit is {}", count, limits::kNodes);
  std::vector<TensorRecord> records;
  while (records.size() < count) {
    TensorRecord& record = records.emplace_back();
    record.name = read_name(cursor);
    // Zeros would pass for any number of records.
    if (record.name.empty()) fail_damaged("a tensor has no name");
    in_tensor(record.name, [&] {
      const auto rank = cursor.number<std::uint32_t>();
      if (rank > limits::kRank) fail_damaged("it has {} dimensions", rank);
      record.shape.resize(rank);
      for (std::size_t axis = rank; axis-- > 0;) record.shape[axis] = cursor.number<std::int64_t>();
      record.type = cursor.number<std::uint32_t>();
      record.offset = cursor.number<std::uint64_t>();
    });
  }
  return records;
}

Value add_recorded(Graph& graph, const TensorRecord& record, const SourcePtr& file,
                   std::uint64_t at) {
  if (const BlockType* type = block_type_with_id(record.type)) {
    return add_block_tensor(graph, *type, record.shape,
                            slice(file, at, byte_size(*type, record.shape)));
  }
  const std::optional<DType> dtype = dtype_of_code(kPlainTypes, record.type);
  if (!dtype) {
    fail_unsupported("its type has the number {}, which is retired, or newer than this ckpt",
                     record.type);
  }
  return graph.add_tensor({.view = make_tensor(*dtype, record.shape,
                                               slice(file, at, byte_size(*dtype, record.shape)))});
}

void pad(PlannedBytes& file, std::uint64_t alignment) {
  const std::uint64_t count = round_up(file.size(), alignment) - file.size();
  if (count <= 64) return file.append(std::string(count, '\0'));
  file.append(dense_bytes(zeros_tensor(DType::uint8, {static_cast<std::int64_t>(count)})));
}

}  // namespace

Contents read_file(const SourcePtr& file) {
  Contents contents;
  Graph& graph = contents.graph;
  Cursor cursor(file);
  contents.properties.emplace_back("version", std::to_string(read_version(cursor)));
  const auto count = cursor.number<std::uint64_t>();
  const Value table = read_keys(cursor, graph);
  const std::uint64_t alignment = alignment_in(graph, table);
  const std::vector<TensorRecord> records = read_records(cursor, count);

  contents.root = graph.add_dict();
  const std::uint64_t start = round_up(cursor.position(), alignment);
  std::uint64_t offset = 0;
  std::unordered_set<std::string_view> names;
  for (const TensorRecord& record : records) {
    in_tensor(record.name, [&] {
      if (!names.insert(record.name).second) fail_damaged("the file has this tensor twice");
      if (record.name == kKeyTable) fail_unsupported("ckpt gives that name to the file's keys");
      // ggml demands it, and so a wrong shape or type shows.
      if (record.offset != offset) {
        fail_damaged("its data is at the offset {}, but the tensors before it end at {}",
                     record.offset, offset);
      }
      const Value tensor = add_recorded(graph, record, file, start + offset);
      if (is_past_limits(record.name, record.shape))
        graph.tensor(tensor).annotations.set_text(kPastLimits, record.name);
      graph.insert(contents.root, record.name, tensor);
      offset += round_up(byte_size(graph.tensor(tensor).view), alignment);
    });
  }
  set_key_table(contents, table);
  warn_of_trailing_bytes(contents, start + offset, file->size());
  return contents;
}

PlannedBytes plan_file(const Contents& contents) {
  const Graph& graph = contents.graph;
  const Value table = key_table_of(contents);
  const std::uint64_t alignment = in_user_file({}, [&] { return alignment_in(graph, table); });
  const std::vector<Named> tensors = named_tensors(graph, contents.root);
  PlannedBytes file(kMagic);
  file.append_number(kVersion);
  file.append_number<std::uint64_t>(tensors.size());
  file.append(memory_source(encode_keys(graph, keys_in(graph, table)).bytes));
  std::uint64_t offset = 0;
  for (const Named& tensor : tensors) {
    const TensorFacts facts = facts_of(graph, tensor.value);
    const Shape& shape = facts.shape.value();
    const BlockType* blocks = block_type_of(graph, tensor.value);
    file.append_number<std::uint64_t>(tensor.name.size());
    file.append(tensor.name);
    file.append_number(static_cast<std::uint32_t>(shape.size()));
    for (std::size_t axis = shape.size(); axis-- > 0;) file.append_number(shape[axis]);
    file.append_number(
        blocks != nullptr
            ? blocks->id
            : code_of_dtype(kPlainTypes, graph.tensor(tensor.value).view.dtype).value());
    file.append_number(offset);
    offset += round_up(facts.bytes, alignment);
  }
  pad(file, alignment);
  for (const Named& tensor : tensors) {
    file.append(dense_bytes(graph.tensor(tensor.value).view));
    pad(file, alignment);
  }
  return file;
}

}  // namespace ckpt::gguf
