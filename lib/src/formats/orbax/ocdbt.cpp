#include "formats/orbax/ocdbt.h"

#include <set>
#include <vector>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/cursor.h"
#include "formats/common/parts.h"
#include "model/tensor.h"
#include "sources/basic.h"
#include "sources/zstd.h"

namespace ckpt {
namespace {

constexpr std::string_view kManifestMagic = "\x0C\xDB\x3A\x2A";
constexpr std::string_view kNodeMagic = "\x0C\xDB\x20\xDE";
// Orbax allows 100 MB.
constexpr std::uint64_t kLargestNode = 128 * kMiB;
// What a key or a path is taken to cost beside its text.
constexpr std::uint64_t kEntryBytes = 128;

using Column = std::vector<std::uint64_t>;

std::uint64_t read_varint(Cursor& in) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const std::uint64_t byte = in.number<std::uint8_t>();
    number |= (byte & 0x7FU) << shift;
    if (byte < 0x80) return number;
  }
  fail_damaged("a number has more than 64 bits");
}

Column read_column(Cursor& in, std::uint64_t count) {
  Column column;
  while (column.size() < count) column.push_back(read_varint(in));
  return column;
}

struct OcdbtFile {
  std::string path;
  std::size_t base = 0;  ///< That much of the path also leads the paths in the file's nodes.
};

struct OcdbtRange {
  OcdbtFile file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

class OcdbtReader {
 public:
  explicit OcdbtReader(const Folder& folder) : folder_(folder) {}

  OcdbtValues read() && {
    int height = 0;
    const OcdbtRange root =
        in_file(folder_.path_of(kOcdbtManifest), [&] { return read_manifest(height); });
    if (!root.file.path.empty()) read_node(root, height, "");
    return std::move(values_);
  }

 private:
  // Shared prefixes and compression both let a few bytes stand for many.
  void spend(std::uint64_t bytes) {
    if (bytes > budget_) fail(ErrorKind::limit, "its index is too large for its size in the files");
    budget_ -= bytes;
  }

  Cursor read_frame(const Source& frame, std::string_view magic) {
    if (frame.size() > kLargestNode)
      fail(ErrorKind::limit, "a part of its index has more than {} bytes", kLargestNode);
    if (read_string(frame, 0, magic.size()) != magic) fail_damaged("this is not OCDBT's index");
    const SourcePtr whole = memory_source(read_checked(frame));
    Cursor in(whole, magic.size() + sizeof(std::uint64_t));
    const std::uint64_t version = read_varint(in);
    if (version != 0) fail_unsupported("version {} of OCDBT is not supported", version);
    const std::uint64_t compression = read_varint(in);
    if (compression > 1) fail_unsupported("OCDBT's compression {} is not supported", compression);
    budget_ += frame.size() * limits::kGrowth;
    SourcePtr body = in.skip(in.remaining());
    if (compression == 1)
      body = memory_source(zstd_contents(*body, std::min(budget_, kLargestNode)));
    spend(body->size());
    return Cursor(std::move(body));
  }

  static std::string read_checked(const Source& frame) {
    const auto size = load<std::uint64_t>(read_string(frame, 4, sizeof(std::uint64_t)).data());
    check_range(frame, 0, size);
    std::string bytes = read_string(frame, 0, frame.size());
    if (size != bytes.size()) fail_damaged("the index has {} bytes, not {}", bytes.size(), size);
    bytes.resize(checked_by_crc32c(bytes, "the index").size());
    return bytes;
  }

  /// Texts, each of which starts with some of the one before. A further column may lie between
  /// their lengths and their bytes.
  std::vector<std::string> read_texts(Cursor& in, Column* further) {
    const std::uint64_t count = read_varint(in);
    if (count == 0) return {};
    spend(std::min(count, kLargestNode) * kEntryBytes);
    const Column shared = read_column(in, count - 1);
    const Column rests = read_column(in, count);
    if (further != nullptr) *further = read_column(in, count);
    std::vector<std::string> texts;
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0 && shared[i - 1] > texts.back().size()) fail_damaged("a key is malformed");
      std::string text = i == 0 ? "" : texts.back().substr(0, shared[i - 1]);
      text += in.take(rests[i]);
      if (further != nullptr && (*further)[i] > text.size()) fail_damaged("a key is malformed");
      spend(text.size());
      texts.push_back(std::move(text));
    }
    return texts;
  }

  std::vector<OcdbtFile> read_files(Cursor& in, const std::string& base) {
    Column bases;
    std::vector<OcdbtFile> files;
    for (const std::string& path : read_texts(in, &bases)) {
      spend(base.size());
      files.push_back({base + path, base.size() + bases[files.size()]});
    }
    return files;
  }

  const OcdbtFile& file_at(const std::vector<OcdbtFile>& files, std::uint64_t number) {
    if (number >= files.size()) fail_damaged("the index names a file that it does not list");
    spend(files[number].path.size());
    return files[number];
  }

  std::vector<OcdbtRange> read_ranges(Cursor& in, const std::vector<OcdbtFile>& files,
                                      std::uint64_t count) {
    const Column numbers = read_column(in, count);
    const Column offsets = read_column(in, count);
    const Column sizes = read_column(in, count);
    std::vector<OcdbtRange> ranges;
    for (std::size_t i = 0; i < count; ++i)
      ranges.push_back({file_at(files, numbers[i]), offsets[i], sizes[i]});
    return ranges;
  }

  OcdbtRange read_manifest(int& height) {
    constexpr std::size_t kIdBytes = 16;
    Cursor in = read_frame(*folder_.open(kOcdbtManifest), kManifestMagic);
    in.take(kIdBytes);
    if (read_varint(in) != 0) fail_unsupported("OCDBT's numbered manifests are not supported");
    read_column(in, 2);  // The writer's limits on sizes.
    in.take(1);          // The arity of the tree of older versions.
    if (read_varint(in) == 1) in.take(sizeof(std::int32_t));  // zstd and its level.
    const std::vector<OcdbtFile> files = read_files(in, "");
    const std::uint64_t versions = read_varint(in);
    if (versions == 0) fail_damaged("it lists no version");
    spend(std::min(versions, kLargestNode) * kEntryBytes);
    read_column(in, versions);  // Their numbers, which rise.
    height = static_cast<std::uint8_t>(in.take(versions).back());
    return read_ranges(in, files, versions).back();
  }

  void open_all(std::set<std::string> paths) {
    std::erase_if(paths, [&](const std::string& path) { return open_.contains(path); });
    in_file(folder_.path(), [&] { require_parts(folder_, paths, "data file"); });
    for (const std::string& path : paths) open_.emplace(path, folder_.open(path));
  }

  SourcePtr bytes_at(const std::string& path, std::uint64_t offset, std::uint64_t size) const {
    return in_file(folder_.path_of(path), [&] { return slice(open_.at(path), offset, size); });
  }

  void read_node(const OcdbtRange& node, int height, const std::string& prefix) {
    const std::string& path = node.file.path;
    open_all({path});
    in_file(folder_.path_of(path), [&] {
      if (!seen_.emplace(path, node.offset).second) fail_damaged("the index has a node twice");
      Cursor in = read_frame(*bytes_at(path, node.offset, node.size), kNodeMagic);
      if (in.number<std::uint8_t>() != height) fail_damaged("a node is at the wrong height");
      const std::vector<OcdbtFile> files = read_files(in, path.substr(0, node.file.base));
      if (height == 0) return read_leaf(in, files, prefix);
      Column common;
      const std::vector<std::string> keys = read_texts(in, &common);
      const std::vector<OcdbtRange> children = read_ranges(in, files, keys.size());
      for (std::size_t i = 0; i < keys.size(); ++i)
        read_node(children[i], height - 1, prefix + keys[i].substr(0, common[i]));
    });
  }

  void read_leaf(Cursor& in, const std::vector<OcdbtFile>& files, const std::string& prefix) {
    const std::vector<std::string> keys = read_texts(in, nullptr);
    const Column sizes = read_column(in, keys.size());
    const Column in_files = read_column(in, keys.size());
    std::uint64_t outside = 0;
    for (const std::uint64_t kind : in_files) {
      if (kind > 1) fail_damaged("a value is of the unknown kind {}", kind);
      outside += kind;
    }
    const Column numbers = read_column(in, outside);
    const Column offsets = read_column(in, outside);
    std::set<std::string> paths;
    for (const std::uint64_t number : numbers) paths.insert(file_at(files, number).path);
    open_all(std::move(paths));
    for (std::size_t i = 0, next = 0; i < keys.size(); next += in_files[i++]) {
      spend(prefix.size());
      SourcePtr value = in_files[i] == 0
                            ? in.skip(sizes[i])
                            : bytes_at(files[numbers[next]].path, offsets[next], sizes[i]);
      if (!values_.emplace(prefix + keys[i], std::move(value)).second)
        fail_damaged("the index has the key {} twice", quote(prefix + keys[i]));
    }
  }

  const Folder& folder_;
  OcdbtValues values_;
  std::map<std::string, SourcePtr> open_;
  std::set<std::pair<std::string, std::uint64_t>> seen_;
  std::uint64_t budget_ = 2 * kLargestNode;
};

}  // namespace

OcdbtValues read_ocdbt(const Folder& folder) {
  return OcdbtReader(folder).read();
}

std::string_view checked_by_crc32c(std::string_view bytes, std::string_view what) {
  if (bytes.size() < sizeof(std::uint32_t)) fail_truncated("{} has no CRC-32C", what);
  const std::string_view covered = bytes.substr(0, bytes.size() - sizeof(std::uint32_t));
  if (crc32c_of(bytes_of(covered)) != load<std::uint32_t>(bytes.data() + covered.size()))
    fail_damaged("the CRC-32C of {} is wrong", what);
  return covered;
}

}  // namespace ckpt
