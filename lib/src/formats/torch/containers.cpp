#include "formats/torch/containers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/cursor.h"
#include "codecs/pickle_reader.h"
#include "formats/common/foreign_classes.h"
#include "formats/common/pickled.h"
#include "formats/torch/rebuild.h"
#include "formats/torch/torchscript.h"
#include "model/expect.h"
#include "model/glob.h"
#include "sources/basic.h"
#include "sources/remote/located_later.h"
#include "storage/remote/reading/prefetch.h"
#include "storage/remote/remote_file.h"

namespace ckpt {
namespace {

// Torch takes the folder that all records are in from the first of them.
std::string root_folder(const ZipArchive& zip) {
  for (const ZipMember& member : zip.members()) {
    const std::string root = member.name.substr(0, member.name.find('/') + 1);
    if (zip.find(root + "data.pkl") != nullptr) return root;
  }
  return {};
}

std::string checked_text(const ZipMember* member, std::string_view otherwise) {
  if (member == nullptr) return std::string(otherwise);
  member->require_modest_inflation();
  member->check();
  return std::string(
      trim(read_string(*member->data, 0, std::min<std::uint64_t>(member->data->size(), 64))));
}

// `STEM.pkl`, whose storages are the records under `STEM/`. They are marked in `used`.
Contents read_record(const ZipArchive& zip, const std::string& stem, bool big_endian,
                     Framework framework, std::vector<bool>& used) {
  const ZipMember& pickle = *zip.find(stem + ".pkl");
  pickle.require_modest_inflation();
  prefetch(*pickle.data, {0, pickle.data->size()});
  pickle.check();
  Contents contents;
  read_pickle_into(contents, pickle.data);
  lift_torch_values(contents, [&](const StorageId& id) {
    const std::string name = fmt::format("{}/{}", stem, id.key);
    const ZipMember* record = zip.find(name);
    if (record == nullptr) fail_damaged("the record {} is missing", quote(name));
    used[static_cast<std::size_t>(record - zip.members().data())] = true;
    return StoredBytes{record->data, big_endian};
  });
  finish_pickled(contents, framework);
  return contents;
}

// What torch writes for its own use, or makes from the rest. `name` is within the root folder.
bool is_bookkeeping(std::string_view name, bool script) {
  const auto is_any = [&](std::initializer_list<std::string_view> globs) {
    return std::any_of(globs.begin(), globs.end(),
                       [&](std::string_view glob) { return glob_matches(glob, name); });
  };
  return is_any({"data.pkl", "byteorder", "version", ".format_version", ".storage_alignment",
                 ".data/version", ".data/serialization_id"}) ||
         (script &&
          is_any({"constants.pkl", "code/*.py", "*.debug_pkl", "traced_inputs*", "bytecode.pkl",
                  "bytecode/*", "callstack_debug_map.pkl", "mobile_debug*.pkl"}));
}

// Every record that was not read is kept as an attachment, or named in a warning.
void account_for_records(Contents& contents, const ZipArchive& zip, const std::string& root,
                         bool script, const std::vector<bool>& used) {
  Graph& graph = contents.graph;
  std::vector<std::string> strays;
  for (std::size_t i = 0; i < used.size(); ++i) {
    if (used[i]) continue;
    const ZipMember& member = zip.members()[i];
    const bool inside = member.name.starts_with(root);
    const std::string name = member.name.substr(inside ? root.size() : 0);
    if (inside && is_bookkeeping(name, script)) continue;
    if (!inside || name.starts_with("data/") || name.starts_with("constants/")) {
      strays.push_back(member.name);
      continue;
    }
    if (contents.attachments == kAbsent) contents.attachments = graph.add_dict();
    const auto size = static_cast<std::int64_t>(member.data->size());
    graph.insert(contents.attachments, name,
                 graph.add_tensor({.view = make_tensor(DType::uint8, {size}, member.data)}));
  }
  if (contents.attachments != kAbsent) {
    std::vector<std::string> names;
    graph.for_each_entry(contents.attachments,
                         [&](Value key, Value) { names.emplace_back(graph.text(key)); });
    contents.properties.emplace_back("further records", quote_some(names));
  }
  if (!strays.empty()) {
    contents.warn("stray-file", strays[0],
                  fmt::format("records that no tensor uses are ignored: {}", quote_some(strays)));
  }
  warn_of_unread_bytes(contents, zip);
}

constexpr std::uint64_t kCountSize = sizeof(std::int64_t);

/// The number of elements that stands before a storage in a legacy stream.
struct LegacyCount {
  std::uint64_t offset;
  std::string key;
  DType dtype;
  std::uint64_t bytes;  ///< By the pickle.

  void check(const Source& file) const {
    const std::uint64_t found =
        element_count({load<std::int64_t>(read_string(file, offset, kCountSize).data())}) *
        item_size(dtype);
    if (found != bytes)
      fail_damaged("storage {} has {} bytes where the pickle says {}", quote(key), found, bytes);
  }
};

/// The legacy stream: three pickles of header, the object, the keys of its storages, their data.
class LegacyStream {
 public:
  explicit LegacyStream(const SourcePtr& file) {
    std::uint64_t at = 0;
    Contents others;
    others.graph.limit_growth(limits::kGrowthAllowance +
                              std::min<std::uint64_t>(file->size(), kGiB));
    for (int i = 0; i < 3; ++i) at = read_pickle(others.graph, file, at).end;
    at = read_pickle_into(contents, file, at);
    const Pickle keys = read_pickle(others.graph, file, at);
    // Python runs these pickles too.
    list_foreign_classes(others, Framework::torch);
    contents.foreign_classes = others.foreign_classes;
    locate_storages(others.graph, keys, file);
  }

  StoredBytes lookup(const StorageId& id) const {
    const auto found = storages_.find(id.key);
    if (found == storages_.end()) fail_damaged("storage {} is missing", quote(id.key));
    return {found->second};
  }

  Contents contents;

 private:
  using StorageIds = std::map<std::string_view, StorageId>;

  void locate_storages(const Graph& key_graph, const Pickle& keys, const SourcePtr& file) {
    // Only the object's pickle says how wide each storage's elements are.
    StorageIds ids;
    contents.graph.for_each_node([&](Value value) {
      if (const auto id = storage_id_of(contents.graph, value)) ids.emplace(id->key, *id);
    });
    if (reads_remotely(*file) && defer_counts(key_graph, keys, ids, file)) return;
    Cursor in(file, keys.end);
    for (const Value item : expect_sequence(key_graph, keys.root, "the list of storages")) {
      const auto found = ids.find(expect_string(key_graph, item, "a storage's key"));
      if (found == ids.end())
        fail_damaged("storage {} belongs to no tensor", quote(key_graph.text(item)));
      const std::uint64_t count = element_count({in.number<std::int64_t>()});
      storages_[found->first] = in.skip(count * item_size(found->second.dtype));
    }
    warn_of_trailing_bytes(contents, in.position(), file->size());
  }

  // The count before each storage would cost a request. If the sizes in the pickle account for
  // the whole file, each count is checked when its storage is read.
  bool defer_counts(const Graph& key_graph, const Pickle& keys, const StorageIds& ids,
                    const SourcePtr& file) {
    if (file->size() <= 2 * kRemoteHeadSize) return false;
    std::vector<const StorageId*> order;
    std::uint64_t end = keys.end;
    for (const Value item : expect_sequence(key_graph, keys.root, "the list of storages")) {
      const auto found = ids.find(expect_string(key_graph, item, "a storage's key"));
      if (found == ids.end() || end > file->size() || found->second.bytes > file->size())
        return false;
      order.push_back(&found->second);
      end += kCountSize + found->second.bytes;
    }
    if (end != file->size()) return false;
    // Nobody reads an empty storage, so its count is checked with the next one.
    std::vector<LegacyCount> counts;
    std::uint64_t at = keys.end;
    for (const StorageId* id : order) {
      counts.push_back({at, std::string(id->key), id->dtype, id->bytes});
      at += kCountSize + id->bytes;
      const LikelyPlace place{counts[0].offset, at - id->bytes, id->bytes};
      storages_[id->key] =
          id->bytes == 0
              ? slice(file, at, 0)
              : located_later(file, place, [own = std::exchange(counts, {})](const Source& whole) {
                  for (const LegacyCount& each : own) each.check(whole);
                  return own.back().offset + kCountSize;
                });
    }
    for (const LegacyCount& count : counts) count.check(*file);
    return true;
  }

  std::map<std::string_view, SourcePtr> storages_;
};

}  // namespace

bool is_torch_zip(const ZipArchive& zip) {
  return zip.find(root_folder(zip) + "data.pkl") != nullptr;
}

Contents read_torch_zip(const ZipArchive& zip) {
  if (!is_torch_zip(zip)) fail_damaged("the zip file has no data.pkl");
  const std::string root = root_folder(zip);
  const std::string order = checked_text(zip.find(root + "byteorder"), "little");
  if (order != "little" && order != "big") fail_damaged("{} is not a byte order", quote(order));
  const bool script = zip.find(root + "constants.pkl") != nullptr;
  const Framework framework = script ? Framework::torchscript : Framework::torch;
  const bool big_endian = order == "big";
  std::vector<bool> used(zip.members().size());
  Contents contents = read_record(zip, root + "data", big_endian, framework, used);
  contents.properties.emplace_back("container", script ? "TorchScript" : "zip");
  if (script)
    add_script_parts(contents, read_record(zip, root + "constants", big_endian, framework, used),
                     zip, root);
  account_for_records(contents, zip, root, script, used);
  contents.checksums = zip.checksums();
  return contents;
}

bool starts_like_legacy_stream(std::string_view head) {
  const std::string magic = fmt::format("\x8A\x0A{}.", kLegacyMagic);
  constexpr std::string_view kMagicAsText = "L119547037146038801333356L";
  // From protocol 4 on, a frame comes between the protocol and the number.
  return head.starts_with(kMagicAsText) ||
         (head.starts_with('\x80') &&
          head.substr(0, 11 + magic.size()).find(magic) != std::string_view::npos);
}

Contents read_legacy_stream(const SourcePtr& file) {
  LegacyStream stream(file);
  lift_torch_values(stream.contents, [&](const StorageId& id) { return stream.lookup(id); });
  finish_pickled(stream.contents, Framework::torch);
  stream.contents.properties.emplace_back("container", "legacy");
  return std::move(stream.contents);
}

Tensor read_embedded_storage(const SourcePtr& stream, Contents& outer) {
  LegacyStream inner(stream);
  const auto id = storage_id_of(inner.contents.graph, inner.contents.root);
  if (!id) fail_damaged("a tensor's embedded data is not a storage");
  list_foreign_classes(inner.contents, Framework::torch);
  for (std::string& name : inner.contents.foreign_classes)
    outer.foreign_classes.push_back(std::move(name));
  return make_tensor(id->dtype, {static_cast<std::int64_t>(id->bytes / item_size(id->dtype))},
                     inner.lookup(*id).data);
}

void lift_embedded_torch_values(Contents& pickled) {
  lift_torch_values(pickled, [](const StorageId&) -> StoredBytes {
    fail_unsupported(
        "this is the pickle from inside a torch file, without its storages; name that file, or the "
        "folder that it was unpacked to");
  });
}

}  // namespace ckpt
