#include "formats/tensorflow/index.h"

#include <bit>

#include "base/limits.h"
#include "base/text.h"
#include "formats/tensorflow/table.h"
#include "model/tensor.h"
#include "storage/remote/reading/prefetch.h"
#include "tensorflow_bundle.pb.h"

namespace ckpt {
namespace {

bool parse_message(google::protobuf::MessageLite& message, std::string_view bytes) {
  return message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

std::size_t shard_count_in(std::string_view value) {
  tensorflow_proto::Header header;
  if (!parse_message(header, value) || header.shard_count() < 1)
    fail_damaged("the index's header is malformed");
  if (header.byte_order() != 0)
    fail_unsupported("this checkpoint is from a big-endian machine, which is not supported");
  if (header.version().oldest_reader() > 1) {
    fail_unsupported("this checkpoint needs a reader of version {} of TensorFlow's format",
                     header.version().oldest_reader());
  }
  constexpr int kMostShards = 99'999;
  if (header.shard_count() > kMostShards)
    fail(ErrorKind::limit, "it has {} shards, over the limit of {}", header.shard_count(),
         kMostShards);
  return static_cast<std::size_t>(header.shard_count());
}

// In the fewest bytes, with as many leading ones, so that the keys sort as the numbers do.
void append_ordered(std::string& key, std::int64_t number) {
  if (number < 0 || number >> 55 != 0) fail_damaged("a slice lies outside its variable");
  int size = 1;
  while (number >> (7 * size - 1) != 0) ++size;
  const std::uint64_t ones = (std::uint64_t{1} << size) - 1;
  const std::uint64_t coded = ones << 7 * size | static_cast<std::uint64_t>(number);
  while (size-- > 0) key += static_cast<char>(coded >> 8 * size);
}

BundleSlice slice_of(std::string_view key, const Shape& whole,
                     const tensorflow_proto::Entry::Slice& stored) {
  if (static_cast<std::size_t>(stored.extent_size()) != whole.size())
    fail_damaged("a slice has another number of dimensions than its variable");
  BundleSlice box;
  box.key += '\0';
  for (const char c : key) {
    box.key += c;
    if (c == '\0' || c == '\xff') box.key += static_cast<char>(~c);
  }
  box.key += {'\0', '\1'};
  box.key += whole.empty() ? std::string{'\0'} : std::string{'\1', static_cast<char>(whole.size())};
  for (const auto& extent : stored.extent()) {
    box.shape.push_back(extent.has_length() ? extent.length() : whole[box.offset.size()]);
    box.offset.push_back(extent.start());
    append_ordered(box.key, extent.start());
    if (extent.has_length()) {
      append_ordered(box.key, extent.length());
    } else {
      box.key += '\x7f';  // Minus one.
    }
  }
  return box;
}

BundleEntry entry_of(std::string_view key, std::string_view value, std::size_t shard_count,
                     std::uint64_t& key_bytes_left) {
  tensorflow_proto::Entry stored;
  if (!parse_message(stored, value)) fail_damaged("its entry in the index is malformed");
  BundleEntry entry;
  entry.dtype = stored.dtype();
  for (const auto& axis : stored.shape().axis()) entry.shape.push_back(axis.size());
  element_count(entry.shape);
  // A negative number becomes too large for any file.
  entry.shard = static_cast<std::size_t>(stored.shard());
  entry.offset = static_cast<std::uint64_t>(stored.offset());
  entry.size = static_cast<std::uint64_t>(stored.size());
  if (entry.shard >= shard_count)
    fail_damaged("it lies in shard {}, but there are only {}", stored.shard(), shard_count);
  constexpr std::uint32_t kMask = 0xa282ead8;
  entry.crc = std::rotl(stored.masked_crc() - kMask, 15);
  for (const auto& each : stored.slice()) {
    entry.slices.push_back(slice_of(key, entry.shape, each));
    if (entry.slices.back().key.size() > key_bytes_left)
      fail_damaged("it has more slices than the index can hold");
    key_bytes_left -= entry.slices.back().key.size();
  }
  return entry;
}

}  // namespace

BundleIndex read_bundle_index(const Source& file) {
  prefetch(file, {0, file.size()});
  BundleIndex index;
  std::uint64_t key_bytes_left = limits::most_grown_from(file.size());
  read_table(file, [&](std::string_view key, std::string_view value) {
    if (index.shard_count == 0) {
      if (!key.empty()) fail_damaged("the index has no header");
      index.shard_count = shard_count_in(value);
      return;
    }
    if (key <= (index.entries.empty() ? std::string_view() : index.entries.rbegin()->first))
      fail_damaged("the index's keys are out of order");
    index.entries.emplace_hint(index.entries.end(), key, in_tensor(key, [&] {
                                 return entry_of(key, value, index.shard_count, key_bytes_left);
                               }));
  });
  if (index.shard_count == 0) fail_damaged("the index has no header");
  return index;
}

std::string name_of_bundle_key(std::string_view key, bool is_object_graph) {
  const std::string path =
      is_object_graph ? without_suffix(key, "/.ATTRIBUTES/VARIABLE_VALUE") : std::string(key);
  std::vector<std::string> parts;
  for (const std::string_view part : split(path, '/')) {
    if (!is_object_graph) {
      parts.emplace_back(part);
    } else if (part == ".OPTIMIZER_SLOT") {
      parts.emplace_back(part.substr(1));
    } else if (part != ".ATTRIBUTES") {
      std::string& plain = parts.emplace_back();
      for (std::size_t at = 0; at < part.size(); ++at) {
        const std::string_view pair = part.substr(at, 2);
        plain += pair == ".S" ? '/' : part[at];
        if (pair == ".S" || pair == "..") ++at;
      }
    }
  }
  return join(parts, ".");
}

}  // namespace ckpt
