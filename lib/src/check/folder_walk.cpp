#include "check/folder_walk.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "checkpoint/findings.h"
#include "ckpt/files.h"
#include "codecs/archives/compression.h"
#include "codecs/json.h"
#include "formats/common/unrecognised.h"
#include "formats/registry.h"
#include "formats/wrappers/names.h"
#include "runtime/workers.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

bool is_part_of_a_checkpoint(const Location& location) {
  return std::ranges::any_of(all_formats(), [&](const Format& format) {
    return format.folder.is_part != nullptr &&
           format.folder.is_part(*location.folder, location.name);
  });
}

bool only_resembles_a_checkpoint(const Location& location) {
  const OpenOptions options;
  Input input(location, options);
  try {
    return std::ranges::any_of(all_formats(), [&](const Format& format) {
      return format.folder.is_lookalike != nullptr && format.folder.is_lookalike(input);
    });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::io) throw;
    return false;  // Opening it meets the same error.
  }
}

bool is_compressed_or_archive_name(const std::string& name) {
  return is_archive_name(name) || without_compression_suffix(name) != name;
}

bool is_compressed_file(const Location& location) {
  try {
    const OpenOptions options;
    return compression_of(Input(location, options).head()).has_value();
  } catch (const Error&) {
    return false;  // Opening it meets the same error.
  }
}

// A download of `*.json` and one format of weights leaves the other formats' indexes behind.
bool is_index_without_shards(const Location& location) {
  if (!is_index_name(location.name)) return false;
  bool none = false;
  damage_in([&] {
    Graph json;
    const Value map = json.find(parse_json(json, read_text(*location.open())), "weight_map");
    none = json.is(map, Kind::dict);
    if (!none) return;
    const Folder& folder = *location.folder;
    json.for_each_entry(map, [&](Value, Value shard) {
      none = none && stays_inside(json.text(shard)) && !folder.has_file(json.text(shard));
    });
  });
  return none;
}

}  // namespace

FolderWalk::FolderWalk(bool allow_unfinished, const Runtime& runtime) : runtime_(runtime) {
  open_options_.allow_unfinished = allow_unfinished;
  runtime_.crew = nullptr;
}

void FolderWalk::visit(Paths paths, bool alone) {
  // Indexes first, since they take in their shards.
  const auto others = std::stable_partition(
      paths.begin(), paths.end(), [](const auto& path) { return is_index_name(base_name(path)); });
  const auto shard = std::find_if(
      others, paths.end(), [](const std::string& path) { return is_shard_name(base_name(path)); });
  if (alone && others == paths.begin() && shard != paths.end()) {
    flaw(*shard,
         {"unfinished", "", *shard + ": it is named as a shard, and no index is beside it"});
  }
  for (const std::string& path : paths) {
    throw_if_cancelled(runtime_);
    if (!taken_.contains(normal_path(path))) visit_entry(resolve_in(archive_, path));
  }
}

void FolderWalk::visit_archive(FolderPtr archive, const std::set<std::string>& taken) {
  archive_ = std::move(archive);
  visit(entries_in(*archive_, taken), false);
  archive_.reset();
}

void FolderWalk::list_skipped(VerifyReport& report) {
  for (Skipped& each : skipped_) {
    // A program is passed by until the weights beside it take it in.
    if (taken_.contains(normal_path(each.file.path))) continue;
    if (each.matters) {
      report.warnings.push_back(
          {"not-checked", without_secrets(each.file.path),
           fmt::format("{} is not checked: {}", quote(each.file.path), each.file.reason)});
    }
    report.unchecked.push_back(std::move(each.file));
  }
}

void FolderWalk::skip(const std::string& path, std::string reason, bool matters) {
  skipped_.push_back({{path, std::move(reason)}, matters});
}

void FolderWalk::visit_entry(const Location& location) {
  const auto& [around, name, path] = location;
  // Git, the hub's downloader and macOS keep files there that are named after checkpoints.
  if (name.starts_with('.') && !named_.contains(path)) return skip(path, "it is hidden");
  if (!is_checkpoint_name(name)) {
    const int why = around->access_error(name);
    if (why == EACCES || why == ELOOP || why == ENOENT)
      return skip(path, "cannot open: " + std::generic_category().message(why), why == EACCES);
  }
  switch (location.type()) {
    case PathType::folder: return visit_folder(location);
    case PathType::file: return visit_file(location);
    case PathType::other:
      if (!archive_) return skip(path, "it is a device or a pipe");
      return skip(path, "it is no file in the archive, nor a link to one",
                  is_checkpoint_name(name));
    case PathType::missing: flaw(path, {"damaged", "", path + ": it is a link that leads nowhere"});
  }
}

void FolderWalk::visit_folder(const Location& location) {
  const std::string& path = location.path;
  const std::string real = join_path(location.as_folder()->canonical_path(), "");
  if (!named_.contains(path) && join_path(location.folder->canonical_path(), "").starts_with(real))
    return skip(path, "it is a link to a folder around it");
  if (!visited_.insert(real).second) return;
  if (is_part_of_a_checkpoint(location))
    return skip(path, "it is a variable that was not read as part of a checkpoint");
  if (only_resembles_a_checkpoint(location)) return visit(entries_in(*location.as_folder()), true);
  Paths others;
  bool alone = false;
  {
    const Opening opening(path, open_options_, archive_);
    if (opening.failed_as(ErrorKind::io)) cannot_open(location, opening);
    const bool opened = opening.checkpoint || opening.failed_as(ErrorKind::damaged);
    const bool judged = opened && stands_for_checkpoint(location, opening);
    alone = opening.found_nothing();
    others = judged ? opening.other_files() : entries_in(*location.as_folder());
    if (judged && opening.checkpoint) {
      judge(path, opening);
    } else if (judged) {
      flaw(path, finding_of(*opening.error));
    } else if (!opened && !alone && !opening.failed_as(ErrorKind::io)) {
      skip(path, cause_of(*opening.error).text_without_remedies(), true);
    }
  }
  visit(std::move(others), alone);
}

void FolderWalk::visit_file(const Location& location) {
  const auto& [around, name, path] = location;
  if (is_unreadable_weights_name(name)) {
    // TensorFlow writes the index last.
    const std::size_t dot = name.rfind('.');
    const std::string index = name.substr(0, dot) + ".index";
    if (name.substr(dot).starts_with(".data-") && !around->has_file(index)) {
      return flaw(
          path, {"unfinished", "",
                 fmt::format("{}: its index {} is missing", without_secrets(path), quote(index))});
    }
    if (location.open()->size() > 0)
      return skip(path, "ckpt cannot read such a file on its own", true);
    return flaw(path, {"damaged", "", without_secrets(path) + ": the file is empty"});
  }
  const bool named = is_checkpoint_name(name) || is_wrapped_checkpoint_name(name) ||
                     (named_.contains(path) && is_compressed_or_archive_name(name));
  // It would escape the limit on what the archive unpacks to.
  if (archive_ && is_compressed_file(location))
    return skip(path, "it is compressed inside an archive; unpack that to check it", named);
  // It may be a data set, and would fill the temporary folder.
  if (!named && !named_.contains(path) && is_compressed_file(location)) {
    return skip(path, "it is compressed, and not named like a checkpoint; name it to check it",
                is_archive_name(name));
  }
  const bool bare = name.find('.') == std::string::npos;
  const Opening opening(path, open_options_, archive_);
  if (opening.checkpoint) {
    taken_.insert(opening.taken.begin(), opening.taken.end());
    require_every_rank(location, contents_of(*opening.checkpoint));
    return judge(path, opening);
  }
  const Error& error = *opening.error;
  if (error.kind() == ErrorKind::io && (named || bare)) throw Error(error);
  if (error.kind() == ErrorKind::damaged && is_index_without_shards(location))
    return skip(path, "none of the shards that it lists is there", true);
  // Then it is an archive, and what failed is a checkpoint in it.
  const bool in_member = error.file().starts_with(join_path(without_secrets(path), ""));
  const bool damaged =
      error.kind() == ErrorKind::damaged
          ? named || in_member || (bare && location.open()->size() > 0) ||
                is_cut_checkpoint(location, error)
          : named && error.kind() == ErrorKind::unsupported && is_broken_checkpoint(location);
  if (damaged) {
    taken_.insert(opening.taken.begin(), opening.taken.end());
    return flaw(path, finding_of(error));
  }
  const bool unrelated = !named && !in_member && error.kind() == ErrorKind::unsupported;
  skip(path,
       unrelated ? "it is not a checkpoint that ckpt reads"
                 : cause_of(error).text_without_remedies(),
       named || in_member || error.kind() == ErrorKind::limit ||
           (error.kind() == ErrorKind::damaged && location.open()->size() > 0));
}

// Each file of a save that lost a rank is whole on its own.
void FolderWalk::require_every_rank(const Location& location, const Contents& contents) {
  const std::optional<RankFiles> files = rank_files_of(location.name, contents);
  const Folder& folder = *location.folder;
  if (!files || !rank_sets_.insert(folder.path_of(files->name_of(0))).second) return;
  for (std::int64_t rank = 0; rank < files->count; ++rank) {
    if (folder.has_file(files->name_of(rank))) continue;
    const std::string path = folder.path_of(files->name_of(rank));
    return flaw(path,
                {"unfinished", "",
                 fmt::format("{}: it is missing, though {} ranks saved", path, files->count)});
  }
}

// The other warnings of a reader are about loading or rewriting, and not about being whole.
void add_warnings_on_wholeness(const std::string& path, const Checkpoint& checkpoint,
                               std::vector<Warning>& warnings) {
  for (const Warning& warning : checkpoint.warnings()) {
    if (warning.kind.starts_with("unlisted-") || warning.kind == "trailing-data" ||
        warning.kind.starts_with("missing-"))
      warnings.push_back(
          {warning.kind, warning.name, without_secrets(path) + ": " + warning.message});
  }
}

}  // namespace ckpt
