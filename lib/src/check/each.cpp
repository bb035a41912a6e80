#include "check/each.h"

#include <algorithm>
#include <cerrno>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "check/folder_walk.h"
#include "check/safety/safety.h"
#include "check/safety/signatures.h"
#include "checkpoint/findings.h"
#include "ckpt/files.h"
#include "formats/common/parts.h"
#include "formats/registry.h"
#include "model/contents.h"
#include "model/glob.h"
#include "runtime/workers.h"
#include "storage/path.h"

namespace ckpt {
namespace {

using commands::CheckpointVerdict;

bool has_model_config(const Folder& folder) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"config.json", "adapter_config.json",
                                              "model_config.json", "model_index.json"},
      [&](std::string_view name) { return folder.has_file(name); });
}

Finding finding_for(const Error& error) {
  return make_finding(error.kind() == ErrorKind::damaged ? "damaged" : "unreadable", error.name(),
                      cause_of(error));
}

class EachCheck final : public FolderWalk {
 public:
  EachCheck(bool allow_unfinished, const VerifyOptions& options, const Runtime& runtime)
      : FolderWalk(allow_unfinished, runtime),
        options_(options),
        nonzero_used_(options.nonzero.size()) {}

  VerifyReport run(const Paths& paths, std::vector<CheckpointVerdict>& verdicts) && {
    named_.insert(paths.begin(), paths.end());
    visit(paths, false);
    std::vector<Warning> unmatched = options_.safe ? add_unsafe(paths) : std::vector<Warning>();
    for (std::size_t i = 0; i < nonzero_used_.size(); ++i) {
      if (nonzero_used_[i]) continue;
      const std::string& glob = options_.nonzero[i];
      unmatched.push_back(make_warning(
          "unmatched", glob,
          say("{} matches no tensor of any checkpoint", Setting(Option::nonzero, quote(glob)))));
    }
    list_skipped(report_);
    std::erase_if(report_.unchecked, [&](const UncheckedFile& file) {
      return verdicts_.contains(normal_path(file.path));
    });
    for (UncheckedFile& file : report_.unchecked) file.path = without_secrets(file.path);
    note_paths_without_checkpoints(paths);
    for (auto& [key, verdict] : verdicts_) {
      sort_worst_first(verdict.findings);
      append_findings(report_.findings, verdict.findings);
      verdicts.push_back(std::move(verdict));
    }
    sort_worst_first(report_.findings);
    report_.checksummed = !verdicts.empty() && with_checksums_ == verdicts.size();
    report_unmatched_patterns(std::move(unmatched), options_, report_);
    return std::move(report_);
  }

 private:
  CheckpointVerdict& verdict_on(const std::string& path) {
    CheckpointVerdict& verdict = verdicts_[normal_path(path)];
    if (verdict.path.empty()) verdict.path = without_secrets(path);
    return verdict;
  }

  void flaw(const std::string& path, Finding finding) override {
    verdict_on(path).findings.push_back(std::move(finding));
    const std::string key = normal_path(path);
    const std::string name = base_name(path);
    failed_sets_.insert(is_index_name(name) || is_shard_name(name) ? parent_of(key) : key);
  }

  // A folder of loose files is not a checkpoint just because one is named `model.safetensors`.
  bool stands_for_checkpoint(const Location& location, const Opening& opening) override {
    model_folders_.insert(normal_path(location.path));
    if (opening.taken.size() != 1 || has_model_config(*location.as_folder())) return true;
    const std::string name = base_name(*opening.taken.begin());
    return !is_checkpoint_name(name) || is_index_name(name) || name.find('.') == std::string::npos;
  }

  void fail_entry(const std::string& path, const Error& error) {
    throw_if_cancelled(runtime_);
    Finding finding = finding_for(error);
    name_file(finding, printable(error.file().empty() ? path : error.file()));
    flaw(path, std::move(finding));
  }

  // The probes also trip over an unrelated entry, such as `lost+found`.
  void cannot_open(const Location& location, const Opening& opening) override {
    const Paths names = location.as_folder()->names();
    if (!opening.taken.empty() || std::ranges::any_of(names, is_marker_name))
      fail_entry(location.path, opening.error.value());
  }

  // One that cannot be read must neither pass nor stop the rest.
  void visit_entry(const Location& location) override {
    try {
      if (named_.contains(location.path) && !exists_at(location.path) &&
          visit_prefix(location.path, false))
        return;
      FolderWalk::visit_entry(location);
    } catch (const Error& error) {
      fail_entry(location.path, error);
    }
  }

  void visit_file(const Location& location) override {
    if (verdicts_.contains(normal_path(location.path))) return;
    // Those of a pipeline lie one folder further down.
    const std::string folder = parent_of(normal_path(location.path));
    if (is_shard_name(location.name) &&
        (failed_sets_.contains(folder) ||
         (failed_sets_.contains(parent_of(folder)) && verdicts_.contains(parent_of(folder)))))
      return skip(location.path, "it is a shard of a checkpoint that failed");
    const std::optional<std::string> prefix = static_prefix_of(location);
    if (!prefix || !visit_prefix(*prefix, true)) FolderWalk::visit_file(location);
  }

  // False if the files are not one checkpoint.
  bool visit_prefix(const std::string& prefix, bool needs_program) {
    const Opening opening(prefix, open_options_);
    if (needs_program) {
      if (!opening.checkpoint || contents_of(*opening.checkpoint).program() == nullptr)
        return false;
    } else if (opening.taken.empty()) {
      return false;
    }
    taken_.insert(opening.taken.begin(), opening.taken.end());
    if (opening.error) throw Error(*opening.error);
    judge(prefix, opening);
    return true;
  }

  VerifyOptions options_for(const Contents& contents) {
    VerifyOptions own;
    own.finite = options_.finite;
    if (options_.nonzero.empty()) return own;
    std::set<std::size_t> matching;
    for_each_match(contents.graph, contents.root, options_.nonzero,
                   [&](std::size_t, std::size_t glob) { matching.insert(glob); });
    for (const std::size_t glob : matching) {
      own.nonzero.push_back(options_.nonzero[glob]);
      nonzero_used_[glob] = true;
    }
    return own;
  }

  void judge(const std::string& path, const Opening& opening) override {
    const Checkpoint& checkpoint = opening.checkpoint.value();
    CheckpointVerdict& verdict = verdict_on(path);
    if (!verdict.format.empty()) return;
    verdict.format = checkpoint.format();
    const std::string key = normal_path(path);
    if (resolve(path).type() == PathType::folder) {
      // Its files may have been named too.
      taken_.insert(opening.taken.begin(), opening.taken.end());
    } else if (options_.safe) {
      for (const std::string& part : opening.taken) owners_.emplace(part, key);
    }
    VerifyReport own;
    try {
      own = verify(checkpoint, options_for(contents_of(checkpoint)), runtime_);
    } catch (const Error& error) {
      throw_if_cancelled(runtime_);
      own.findings.push_back(finding_for(error));
    }
    report_.compared += own.compared;
    report_.total_bytes += own.total_bytes;
    if (own.checksummed) ++with_checksums_;
    for (Finding& finding : own.findings) name_file(finding, path);
    append_findings(verdict.findings, std::move(own.findings));
    add_warnings_on_wholeness(path, checkpoint, report_.warnings);
  }

  // Null unless the file is a checkpoint, a part of one, or lies in the folder of one.
  CheckpointVerdict* verdict_covering(const std::string& path) {
    std::string key = normal_path(path);
    if (const auto owner = owners_.find(key); owner != owners_.end()) key = owner->second;
    for (std::string below; key != below; key = parent_of(below)) {
      if (const auto found = verdicts_.find(key); found != verdicts_.end()) return &found->second;
      below = key;
    }
    return nullptr;
  }

  // Returns the patterns that match in none of the files.
  std::vector<Warning> add_unsafe(const Paths& paths) {
    SafetyCheck safety(options_.allow, runtime_);
    for (const std::string& path : paths) {
      for (UnsafeFile& file : safety.judge(path, open_options_)) {
        CheckpointVerdict* verdict = verdict_covering(file.path);
        // A project's scripts are not loaded with the checkpoints that lie among them.
        const std::string folder = parent_of(normal_path(file.path));
        if (verdict == nullptr && is_code_name(file.path) && file.findings.size() == 1 &&
            !model_folders_.contains(folder) && !has_model_config(*folder_at(parent_of(file.path))))
          continue;
        append_findings((verdict != nullptr ? *verdict : verdict_on(file.path)).findings,
                        std::move(file.findings));
      }
    }
    return safety.unmatched();
  }

  void note_paths_without_checkpoints(const Paths& paths) {
    if (verdicts_.empty()) {
      report_.findings.push_back(
          {"empty", "", fmt::format("there is no checkpoint in {}", quote_some(paths))});
      return;
    }
    for (const std::string& path : paths) {
      const std::string key = normal_path(path);
      if (key == "." || verdict_covering(path) != nullptr) continue;
      const std::string start = join_path(key, "");
      const auto below = verdicts_.lower_bound(start);
      if ((below != verdicts_.end() && below->first.starts_with(start)) ||
          resolve(path).type() != PathType::folder)
        continue;
      report_.warnings.push_back(
          {"no-checkpoint", path, fmt::format("no further checkpoint is in {}", quote(path))});
    }
  }

  const VerifyOptions& options_;
  std::vector<bool> nonzero_used_;
  VerifyReport report_;
  std::size_t with_checksums_ = 0;
  // The keys are each a `normal_path`.
  std::map<std::string, CheckpointVerdict> verdicts_;
  std::map<std::string, std::string> owners_;  // From a part to the key of its checkpoint.
  std::set<std::string> model_folders_;
  std::set<std::string> failed_sets_;  // Folders whose shards are no checkpoints of their own.
};

}  // namespace

VerifyReport verify_each(const std::vector<std::string>& paths, bool allow_unfinished,
                         const VerifyOptions& options, const Runtime& runtime,
                         std::vector<commands::CheckpointVerdict>& verdicts) {
  require_safe_for_allow(options);
  std::vector<std::string> plain;
  plain.reserve(paths.size());
  for (const std::string& path : paths) {
    if (path.empty()) fail_usage("the path of a checkpoint is empty");
    if (path == kStandardStream) fail_usage("{} cannot search standard input", Option::each);
    plain.push_back(without_trailing_slashes(resolve(path).path));
    // A slip in a path is trouble, and is told before hours of reading.
    if (!exists_at(path) && Opening(plain.back(), {}).taken.empty())
      fail_system("open", path, ENOENT);
  }
  return EachCheck(allow_unfinished, options, runtime).run(plain, verdicts);
}

}  // namespace ckpt
