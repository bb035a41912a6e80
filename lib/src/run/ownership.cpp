#include "run/ownership.h"

#include <algorithm>

#include "base/error.h"
#include "formats/common/shards/shards.h"
#include "formats/registry.h"
#include "run/flaws.h"
#include "storage/location.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// Another writer's unfinished checkpoint looks damaged too. So one whose largest file has changed
// is ours only if that still has its size, or is the beginning of what we wrote.
bool is_damaged_copy(const std::string& folder, const RunRecord& record, const Witness& file) {
  const Location place = resolve(join_path(folder, record.name));
  const std::string_view marker = format_named(record.format).folder.marker;
  if (!marker.empty() && place.type() == PathType::folder && !place.as_folder()->has_file(marker))
    return false;
  const std::uint64_t size = file.bytes->size();
  if (size >= record.largest_file_size()) return size == record.largest_file_size();
  const std::vector<std::string> starts = starts_of(*file.bytes);
  if (starts.empty() || record.starts.empty()) return file.inode == record.inode;
  return std::mismatch(starts.begin(), starts.end(), record.starts.begin(), record.starts.end())
             .first == starts.end();
}

bool has_kind(const std::vector<Finding>& findings, std::initializer_list<std::string_view> kinds) {
  return std::any_of(findings.begin(), findings.end(), [&](const Finding& finding) {
    return std::find(kinds.begin(), kinds.end(), finding.kind) != kinds.end();
  });
}

// A copy of what we wrote is ours, and so is what is left of it after damage. A whole checkpoint
// with other content is somebody else's.
bool is_still_ours(const RunStore& store, const RunRecord& record, const std::string& manifest,
                   const Runtime& runtime) {
  const std::string& folder = store.folder();
  const std::optional<Witness> file = store.witness(record.largest_file);
  if (!file) return false;
  const bool same_ends = fingerprint_of(*file->bytes) == record.fingerprint;
  if (same_ends && store.is_untouched(record.files(), manifest)) return true;
  if (!same_ends && !is_damaged_copy(folder, record, *file)) return false;
  try {
    OpenOptions options;
    options.format = record.format;
    const Checkpoint checkpoint = open(join_path(folder, record.name), options);
    if (same_ends && !manifest.empty()) {
      VerifyOptions recorded;
      recorded.manifest = store.path_of(manifest);
      const std::vector<Finding> findings = verify(checkpoint, recorded, runtime).findings;
      if (has_kind(findings, {"unexpected", "shape", "dtype"})) return false;
      if (!has_kind(findings, {"damaged", "checksum", "value"})) return true;
    }
    return has_kind(verify(checkpoint, {}, runtime).findings, {"damaged", "checksum"});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return error.kind() == ErrorKind::damaged;
  }
}

}  // namespace

bool was_committed(const RunStore& store, const RunRecord& record, const std::string& manifest,
                   const std::vector<RunRecord>& earlier, const Runtime& runtime) {
  const std::optional<Witness> file = store.witness(record.largest_file);
  if (!file || file->bytes->size() != record.largest_file_size()) return false;
  if (record.has_fingerprint()) {
    if (fingerprint_of(*file->bytes) != record.fingerprint) return false;
    if (file->inode == record.inode) return true;
  } else {
    if (file->inode == record.inode) return true;
    const auto wrote_it = [&](const RunRecord& each) {
      return each.name == record.name && each.inode == file->inode;
    };
    if (file->inode != 0 && std::ranges::any_of(earlier, wrote_it)) return false;
  }
  // The checkpoint that it was to replace can have the same ends.
  const Examination found =
      examine(store, entry_of(store.folder(), record), ReadDepth::all, manifest, runtime);
  if (found.was_overtaken) fail_at(ErrorKind::io, Message(found.flaw), {}, {}, ErrorCode::changed);
  return found.flaw.empty();
}

void require_ours(RunStore& store, const RunRecord& record, const std::string& manifest,
                  const Runtime& runtime) {
  store.watch(record.files());
  if (!is_still_ours(store, record, manifest, runtime))
    fail_usage("something else has been written in its place");
  if (record.files().is_one_file()) return;
  const std::string path = join_path(store.folder(), record.name);
  if (resolve(path).type() != PathType::folder) return;
  const Format& named = format_named(record.format);
  const Format format = named.model_file.empty() ? named : sharded_variant(named);
  const FolderPtr entries = folder_at(path);
  if (format.folder.own_entries == nullptr ||
      format.folder.own_entries(*entries, format).size() != entries->names().size())
    fail_usage("it holds files that are not part of the checkpoint");
}

bool is_rest_of(RunStore& store, const RunRecord& record, const std::string& manifest) {
  const RunFiles files = record.files();
  store.watch(files);
  const std::optional<Witness> file = store.witness(record.largest_file);
  // It goes last.
  if (!file) return store.has_no_files(files);
  return fingerprint_of(*file->bytes) == record.fingerprint && store.is_older_than(files, manifest);
}

}  // namespace ckpt
