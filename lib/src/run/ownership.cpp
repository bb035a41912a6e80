#include "run/ownership.h"

#include <algorithm>

#include "base/error.h"
#include "formats/common/shards/shards.h"
#include "formats/registry.h"
#include "run/flaws.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/local/input_file.h"
#include "storage/local/local_folder.h"
#include "storage/location.h"
#include "storage/path.h"

namespace ckpt {
namespace {

bool was_written_since(const std::string& path, std::chrono::nanoseconds then) {
  if (time_written(path) >= then) return true;
  if (!is_real_folder(path)) return false;
  const std::vector<std::string> names = list_folder(path);
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    return was_written_since(join_path(path, name), then);
  });
}

// The manifest is written after the checkpoint, so a later time means another writer.
bool is_untouched(const std::string& folder, const RunRecord& record, const std::string& manifest) {
  if (inode_of(join_path(folder, record.largest_file)) != record.inode) return false;
  const auto committed = time_written(manifest);
  return !committed ||
         std::none_of(record.entries.begin(), record.entries.end(), [&](const std::string& entry) {
           return was_written_since(join_path(folder, entry), *committed);
         });
}

// Another writer's unfinished checkpoint looks damaged too. So one whose largest file has changed
// is ours only if that still has its size, or is the beginning of what we wrote.
bool is_damaged_copy(const std::string& folder, const RunRecord& record) {
  const std::string path = join_path(folder, record.name);
  const std::string largest_file = join_path(folder, record.largest_file);
  if (path_type(largest_file) != PathType::file) return false;
  const std::string_view marker = format_named(record.format).folder.marker;
  if (path_type(path) == PathType::folder && !marker.empty() && !folder_at(path)->has_file(marker))
    return false;
  const SourcePtr file = open_file(largest_file);
  if (file->size() >= record.largest_file_size()) return file->size() == record.largest_file_size();
  const std::vector<std::string> starts = starts_of(*file);
  if (starts.empty() || record.starts.empty()) return inode_of(largest_file) == record.inode;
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
bool is_still_ours(const std::string& folder, const RunRecord& record, const std::string& manifest,
                   const Runtime& runtime) {
  const bool same_ends =
      fingerprint_of(join_path(folder, record.largest_file)) == record.fingerprint;
  if (same_ends && is_untouched(folder, record, manifest)) return true;
  if (!same_ends && !is_damaged_copy(folder, record)) return false;
  try {
    OpenOptions options;
    options.format = record.format;
    const Checkpoint checkpoint = open(join_path(folder, record.name), options);
    if (same_ends && !manifest.empty()) {
      VerifyOptions recorded;
      recorded.manifest = manifest;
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

bool was_committed(const std::string& folder, const RunRecord& record, const std::string& manifest,
                   const Runtime& runtime) {
  const std::string largest_file = LocalFolder(folder).real_path_of(record.largest_file);
  if (fingerprint_of(largest_file) != record.fingerprint) return false;
  // The checkpoint that it was to replace can have the same ends.
  return inode_of(largest_file) == record.inode ||
         examine(entry_of(folder, record), ReadDepth::all, manifest, runtime).flaw.empty();
}

void require_ours(const std::string& folder, const RunRecord& record, const std::string& manifest,
                  const Runtime& runtime) {
  if (!is_still_ours(folder, record, manifest, runtime))
    fail_usage("something else has been written in its place");
  const std::string path = join_path(folder, record.name);
  if (path_type(path) != PathType::folder) return;
  const Format& named = format_named(record.format);
  const Format format = named.model_file.empty() ? named : sharded_variant(named);
  const FolderPtr entries = folder_at(path);
  if (format.folder.own_entries == nullptr ||
      format.folder.own_entries(*entries, format).size() != entries->names().size())
    fail_usage("it holds files that are not part of the checkpoint");
}

}  // namespace ckpt
