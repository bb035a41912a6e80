#include "check/other_files.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <set>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "check/opening.h"
#include "checkpoint/findings.h"
#include "codecs/json.h"
#include "formats/registry.h"
#include "runtime/workers.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

using Paths = std::vector<std::string>;

bool is_part_of_a_checkpoint(const Location& location) {
  return std::ranges::any_of(all_formats(), [&](const Format& format) {
    return format.folder.is_part != nullptr &&
           format.folder.is_part(*location.folder, location.name);
  });
}

bool only_resembles_a_checkpoint(const Location& location) {
  const OpenOptions options;
  Input input(location, options);
  return std::ranges::any_of(all_formats(), [&](const Format& format) {
    return format.folder.is_lookalike != nullptr && format.folder.is_lookalike(input);
  });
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

VerifyReport check(const Checkpoint& checkpoint, const VerifyOptions& options, ReadDepth reading,
                   const Runtime& runtime) {
  if (reading == ReadDepth::all) return verify(checkpoint, options, runtime);
  VerifyReport report;
  if (!contents_of(checkpoint).unfinished.empty())
    report.findings.push_back({"unfinished", "", "it is unfinished"});
  return report;
}

/// Goes through files and folders, and gives each a verdict or a reason why it has none.
class FolderCheck {
 public:
  FolderCheck(bool allow_unfinished, bool finite, ReadDepth reading, VerifyReport& report,
              const Runtime& runtime)
      : reading_(reading), report_(report), runtime_(runtime) {
    open_options_.allow_unfinished = allow_unfinished;
    options_.finite = finite;
    runtime_.crew = nullptr;
  }

  /// `alone`: they are all that their folder has, and it is not itself a checkpoint.
  void visit(Paths paths, bool alone) {
    // Indexes first, since they take in their shards.
    const auto others = std::stable_partition(paths.begin(), paths.end(), [](const auto& path) {
      return is_index_name(base_name(path));
    });
    const auto shard = std::find_if(others, paths.end(), [](const std::string& path) {
      return is_shard_name(base_name(path));
    });
    if (alone && others == paths.begin() && shard != paths.end()) {
      report_.findings.push_back(
          {"unfinished", "", *shard + ": it is named as a shard, and no index is beside it"});
    }
    for (const std::string& path : paths) {
      throw_if_cancelled(runtime_);
      if (!taken_.contains(normal_path(path))) visit_entry(resolve(path));
    }
  }

  void finish() {
    for (Skipped& each : skipped_) {
      // A program is passed by until the weights beside it take it in.
      if (taken_.contains(normal_path(each.file.path))) continue;
      if (each.matters) {
        report_.warnings.push_back(
            {"not-checked", each.file.path,
             fmt::format("{} is not checked: {}", quote(each.file.path), each.file.reason)});
      }
      report_.unchecked.push_back(std::move(each.file));
    }
    sort_worst_first(report_.findings);
  }

  /// The sums over all that was checked.
  const VerifyReport& totals() const { return totals_; }

 private:
  struct Skipped {
    UncheckedFile file;
    bool matters = false;  // It may well hold tensors.
  };

  void skip(const std::string& path, std::string reason, bool matters = false) {
    skipped_.push_back({{path, std::move(reason)}, matters});
  }

  void visit_entry(const Location& location) {
    const auto& [around, name, path] = location;
    // Git, the hub's downloader and macOS keep files there that are named after checkpoints.
    if (name.starts_with('.')) return skip(path, "it is hidden");
    if (!is_checkpoint_name(name)) {
      const int why = around->access_error(name);
      if (why == EACCES || why == ELOOP || why == ENOENT)
        return skip(path, "cannot open: " + std::generic_category().message(why), why == EACCES);
    }
    switch (location.type()) {
      case PathType::folder: return visit_folder(location);
      case PathType::file: return visit_file(location);
      case PathType::other: return skip(path, "it is a device or a pipe");
      case PathType::missing:
        report_.findings.push_back({"damaged", "", path + ": it is a link that leads nowhere"});
    }
  }

  void visit_folder(const Location& location) {
    const std::string& path = location.path;
    const std::string real = join_path(location.as_folder()->canonical_path(), "");
    if (join_path(location.folder->canonical_path(), "").starts_with(real))
      return skip(path, "it is a link to a folder around it");
    if (!visited_.insert(real).second) return;
    if (is_part_of_a_checkpoint(location))
      return skip(path, "it is a variable that was not read as part of a checkpoint");
    if (only_resembles_a_checkpoint(location)) return visit(entries_in(path), true);
    const std::size_t entry = report_.checked.size();
    const std::size_t findings = report_.findings.size();
    Paths others;
    bool alone = false;
    {
      const Opening opening(path, open_options_);
      if (opening.failed_as(ErrorKind::io)) throw Error(*opening.error);
      const bool judged = opening.checkpoint || opening.failed_as(ErrorKind::damaged);
      alone = opening.found_nothing();
      others = judged ? opening.other_files() : entries_in(path);
      if (opening.checkpoint) {
        judge(path, *opening.checkpoint);
      } else if (judged) {
        report_.findings.push_back(finding_of(*opening.error));
      } else if (!alone) {
        skip(path, cause_of(*opening.error).text_without_remedies(), true);
      }
    }
    const bool listed = report_.checked.size() > entry;
    visit(std::move(others), alone);
    // Its name stands for all that is in it.
    if (listed) report_.checked[entry].whole = report_.findings.size() == findings;
  }

  void visit_file(const Location& location) {
    const auto& [around, name, path] = location;
    if (is_unreadable_weights_name(name)) {
      if (location.open()->size() > 0)
        return skip(path, "ckpt cannot read such a file on its own", true);
      return report_.findings.push_back({"damaged", "", path + ": the file is empty"});
    }
    const bool named = is_checkpoint_name(name);
    const bool bare = name.find('.') == std::string::npos;
    const Opening opening(path, open_options_);
    if (opening.checkpoint) {
      taken_.insert(opening.taken.begin(), opening.taken.end());
      require_every_rank(location, contents_of(*opening.checkpoint));
      return judge(path, *opening.checkpoint);
    }
    const Error& error = *opening.error;
    if (error.kind() == ErrorKind::io && (named || bare)) throw Error(error);
    if (error.kind() == ErrorKind::damaged && is_index_without_shards(location))
      return skip(path, "none of the shards that it lists is there", true);
    const bool damaged =
        error.kind() == ErrorKind::damaged
            ? named || (bare && location.open()->size() > 0) || is_cut_checkpoint(location, error)
            : named && error.kind() == ErrorKind::unsupported && is_broken_checkpoint(location);
    if (damaged) {
      taken_.insert(opening.taken.begin(), opening.taken.end());
      return report_.findings.push_back(finding_of(error));
    }
    const bool unrelated = !named && error.kind() == ErrorKind::unsupported;
    skip(path,
         unrelated ? "it is not a checkpoint that ckpt reads"
                   : cause_of(error).text_without_remedies(),
         named || (error.kind() == ErrorKind::damaged && location.open()->size() > 0));
  }

  // Each file of a save that lost a rank is whole on its own.
  void require_every_rank(const Location& location, const Contents& contents) {
    const std::optional<RankFiles> files = rank_files_of(location.name, contents);
    const Folder& folder = *location.folder;
    if (!files || !rank_sets_.insert(folder.path_of(files->name_of(0))).second) return;
    for (std::int64_t rank = 0; rank < files->count; ++rank) {
      if (folder.has_file(files->name_of(rank))) continue;
      return report_.findings.push_back(
          {"unfinished", "",
           fmt::format("{}: it is missing, though {} ranks saved",
                       folder.path_of(files->name_of(rank)), files->count)});
    }
  }

  void judge(const std::string& path, const Checkpoint& checkpoint) {
    VerifyReport own;
    try {
      own = check(checkpoint, options_, reading_, runtime_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::io) throw;
      if (error.kind() != ErrorKind::damaged)
        return skip(path, cause_of(error).text_without_remedies(), true);
      own.findings.push_back(make_finding("damaged", error.name(), cause_of(error)));
    }
    report_.checked.push_back({path, checkpoint.format(), own.checksummed, own.findings.empty()});
    totals_.compared += own.compared;
    totals_.total_bytes += own.total_bytes;
    for (Finding& finding : own.findings) name_file(finding, path);
    append_findings(report_.findings, std::move(own.findings));
    // The other warnings of a reader are about loading or rewriting, and not about being whole.
    for (const Warning& warning : checkpoint.warnings()) {
      if (warning.kind.starts_with("unlisted-") || warning.kind == "trailing-data")
        report_.warnings.push_back({warning.kind, warning.name, path + ": " + warning.message});
    }
  }

  OpenOptions open_options_;
  VerifyOptions options_;
  ReadDepth reading_;
  VerifyReport& report_;
  Runtime runtime_;
  VerifyReport totals_;
  std::set<std::string> taken_;
  std::set<std::string> visited_;
  std::set<std::string> rank_sets_;
  std::vector<Skipped> skipped_;
};

}  // namespace

VerifyReport check_path(const std::string& path, const OpenOptions& open_options,
                        const VerifyOptions& options, ReadDepth reading, const Runtime& runtime) {
  Opening opening(path, open_options);
  const bool needs_one = !open_options.format.empty() || !options.nonzero.empty() ||
                         !options.manifest.empty() || !options.write_manifest.empty();
  const bool alone =
      opening.found_nothing() && !needs_one && resolve(path).type() == PathType::folder;
  if (opening.error && !alone && !opening.failed_as(ErrorKind::damaged))
    throw Error(*opening.error);

  VerifyReport report;
  if (opening.checkpoint) report = check(*opening.checkpoint, options, reading, runtime);
  if (opening.failed_as(ErrorKind::damaged)) report.findings.push_back(finding_of(*opening.error));
  opening.checkpoint.reset();
  FolderCheck folder_check(open_options.allow_unfinished, options.finite, reading, report, runtime);
  folder_check.visit(opening.other_files(), alone);
  folder_check.finish();
  if (!alone) return report;

  // An optimizer's state alone is what a trainer leaves when it dies before it saves the model.
  const auto is_state = [](const CheckedFile& file) {
    return is_trainer_state_name(base_name(file.path));
  };
  if (report.findings.empty() &&
      std::all_of(report.checked.begin(), report.checked.end(), is_state))
    throw Error(*opening.error);
  report.compared = folder_check.totals().compared;
  report.total_bytes = folder_check.totals().total_bytes;
  report.checksummed = !report.checked.empty() &&
                       std::all_of(report.checked.begin(), report.checked.end(),
                                   [](const CheckedFile& file) { return file.checksummed; });
  return report;
}

VerifyReport verify_folder(const std::string& path, const OpenOptions& open_options,
                           const VerifyOptions& options, const Runtime& runtime) {
  return check_path(plain_path(path), open_options, options, ReadDepth::all, runtime);
}

Checkpoint OtherFiles::open(const std::string& path, const OpenOptions& options) {
  Opening opening(plain_path(path), options);
  allow_unfinished_ = options.allow_unfinished;
  if (opening.checkpoint || opening.failed_as(ErrorKind::damaged)) {
    for (std::string& other : opening.other_files()) paths_.push_back(std::move(other));
  }
  if (!opening.checkpoint) throw Error(*opening.error);
  return std::move(*opening.checkpoint);
}

void OtherFiles::verify(bool finite, VerifyReport& report, const Runtime& runtime) const {
  FolderCheck folder_check(allow_unfinished_, finite, ReadDepth::all, report, runtime);
  folder_check.visit(paths_, false);
  folder_check.finish();
}

void OtherFiles::leave_out(VerifyReport& report) const {
  Paths checkpoints;
  for (const std::string& path : std::set(paths_.begin(), paths_.end())) {
    report.unchecked.push_back({path, "it is not part of the checkpoint that was compared"});
    if (is_or_holds_checkpoint_name(resolve(path))) checkpoints.push_back(path);
  }
  if (checkpoints.empty()) return;
  report.warnings.push_back(
      {"not-compared", checkpoints[0],
       fmt::format("the comparison leaves out {}; name a file itself to compare it",
                   quote_some(checkpoints, 10))});
}

}  // namespace ckpt
