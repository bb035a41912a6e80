#include "check/safety/safety.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "check/file_kinds.h"
#include "check/safety/distributed_items.h"
#include "check/safety/keras_models.h"
#include "check/safety/signatures.h"
#include "checkpoint/findings.h"
#include "codecs/archives/compression.h"
#include "codecs/json.h"
#include "formats/registry.h"
#include "runtime/workers.h"
#include "storage/interrupted.h"
#include "storage/kept_pipes.h"
#include "storage/opened_files.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

// They hold old versions and partial downloads, and no repository can put a file there.
bool is_a_tools_own_folder(const Location& location) {
  return location.name == ".git" ||
         (location.name == "huggingface" && base_name(location.folder->path()) == ".cache");
}

std::string identity_of(const Location& location) {
  return join_path(location.folder->canonical_path(), location.name);
}

// The files beside an index of shards that it lists. The other checks report a damaged one.
std::set<std::string> shards_listed_in(const Location& index) {
  std::set<std::string> shards;
  damage_in([&] {
    Graph json;
    const Value map = json.find(parse_json(json, read_text(*index.open())), "weight_map");
    if (json.is(map, Kind::dict))
      json.for_each_entry(map, [&](Value, Value shard) { shards.emplace(json.text(shard)); });
  });
  std::erase_if(shards, [](const std::string& shard) { return !stays_inside(shard); });
  return shards;
}

bool is_compressed_index(const Location& file) {
  const std::string name = without_compression_suffix(file.name);
  if (!name.ends_with(".json") && !is_distributed_metadata_name(name)) return false;
  const OpenOptions options;
  return compression_of(Input(file, options).head()).has_value();
}

// Those that an index or Paddle's metadata names, as far as its reader gets.
std::vector<std::string> files_opened_for(const Location& metadata, const OpenOptions& options) {
  const OpenedFiles opened;
  damage_in([&] { read_contents(metadata, options); });
  return opened.paths();
}

}  // namespace

std::vector<UnsafeFile> SafetyCheck::judge(const std::string& path, const OpenOptions& options) {
  const Location location = resolve(path);
  const PathType type = location.type();
  if (type == PathType::other) {
    // What has been read from a pipe is gone.
    if (KeptPipes::current() == nullptr)
      fail_usage("{} needs a file or a folder, and {} is a pipe", Option::safe, quote(path));
    judge_file(location);
  } else {
    judge_entry(location);
  }
  if (type == PathType::file) judge_parts(location, options);
  // A format that is forced may take the name of a file as a prefix too.
  const bool is_prefix =
      (type == PathType::missing || !options.format.empty()) &&
      judge_siblings(location, {".pdparams", ".pdopt", ".pdiparams", ".pdiparams.info", ".index"});
  // It may be there for another rank.
  if (type == PathType::missing && !is_prefix) add_unread(path, "this process does not find it");
  return std::exchange(unsafe_, {});
}

void SafetyCheck::judge_entry(const Location& location) {
  try {
    if (awaits_commit(location)) {
      return add_unread(location.path,
                        "a save was interrupted there, so Python would read other files than ckpt");
    }
    switch (location.type()) {
      case PathType::folder: return judge_folder(location);
      case PathType::file: return judge_file(location);
      case PathType::missing: return;
      case PathType::other:
        if (is_checkpoint_name(location.name) || is_pickle_name(location.name))
          add_unread(location.path, "it is a device or a pipe");
    }
  } catch (const Error& error) {
    throw_if_cancelled(runtime_);
    // A link that leads to itself holds nothing.
    if (location.folder->access_error(location.name) != ELOOP)
      add_unread(location.path, cause_of(error).text_without_remedies());
  }
}

void SafetyCheck::judge_folder(const Location& location) {
  const FolderPtr folder = location.as_folder();
  const std::string real = join_path(folder->canonical_path(), "");
  if (!judged_.insert(real).second) return;
  std::vector<std::string> names = folder->names();
  // Metadata first, since it says where the items in the data files are.
  std::stable_partition(names.begin(), names.end(), is_distributed_metadata_name);
  for (const std::string& name : names) {
    throw_if_cancelled(runtime_);
    const Location entry = locate(*folder, name);
    const bool is_folder = folder->access_error(name) == 0 && entry.type() == PathType::folder;
    if (is_folder && (is_a_tools_own_folder(entry) ||
                      real.starts_with(join_path(entry.as_folder()->canonical_path(), ""))))
      continue;
    if (!rows_of_items_.contains(entry.path)) judge_entry(entry);
    // Its shards may lie where this walk does not go.
    if (is_index_name(name) && folder->access_error(name) == 0 && folder->has_file(name))
      judge_parts(entry, {});
  }
}

void SafetyCheck::judge_file(const Location& location) {
  if (!judged_.insert(identity_of(location)).second) return;
  const bool is_metadata = is_distributed_metadata_name(location.name);
  Exposure exposure;
  scan_file(location.name, location.open(),
            is_metadata ? PickleRole::distributed_metadata : PickleRole::data, exposure, runtime_);
  if (is_keras_config_name(location.name) && is_keras_folder(*location.folder))
    add_keras_config(*location.open(), exposure);
  add(location.is_standard_input() ? "standard input" : location.path, exposure);
  if (is_metadata) judge_items(location);
}

bool SafetyCheck::judge_siblings(const Location& location,
                                 std::initializer_list<std::string_view> suffixes) {
  bool any = false;
  for (const std::string_view suffix : suffixes) {
    const std::string name = fmt::format("{}{}", location.name, suffix);
    if (location.folder->access_error(name) == ENOENT) continue;
    judge_entry(locate(*location.folder, name));
    any = true;
  }
  return any;
}

void SafetyCheck::judge_parts(const Location& file, const OpenOptions& options) {
  try {
    if (is_compressed_index(file)) {
      for (const std::string& part : files_opened_for(file, options)) judge_entry(resolve(part));
    } else if (file.name.ends_with(".json")) {
      for (const std::string& shard : shards_listed_in(file))
        judge_entry(locate(*file.folder, shard));
    } else if (parse_integer(without_suffix(file.name, ".metadata")) &&
               is_distributed_metadata_name(file.name)) {
      for (const std::string& part : files_opened_for(file, options)) judge_entry(resolve(part));
    } else {
      judge_siblings(file, {".info"});
    }
  } catch (const Error& error) {
    throw_if_cancelled(runtime_);
    add_unread(file.path, cause_of(error).text_without_remedies());
  }
}

void SafetyCheck::judge_items(const Location& metadata) {
  std::map<std::string, Exposure> files;
  scan_distributed_items(metadata, files, runtime_);
  for (const auto& [name, exposure] : files) {
    const std::string path = metadata.folder->path_of(name);
    if (name.ends_with(".distcp")) rows_of_items_.insert(path);
    add(path, exposure);
  }
}

void SafetyCheck::add(const std::string& path, const Exposure& exposure) {
  std::vector<Finding> findings = allow_list_.judge(path, exposure);
  if (!findings.empty()) unsafe_.push_back({path, std::move(findings)});
}

void SafetyCheck::add_unread(const std::string& path, std::string reason) {
  Exposure exposure;
  exposure.unread = std::move(reason);
  add(path, exposure);
}

void require_safe_for_allow(const VerifyOptions& options) {
  if (!options.safe && !options.allow.empty())
    fail_usage("{} needs {}", Option::allow, Option::safe);
}

void report_unmatched_patterns(std::vector<Warning> unmatched, const VerifyOptions& options,
                               VerifyReport& report) {
  for (Warning& warning : unmatched) {
    if (report.findings.empty() && !options.allow_unmatched) {
      fail_usage("{}", Message(warning.message, warning.wording),
                 with({Option::allow_unmatched}, "lets that pass"));
    }
    report.warnings.push_back(std::move(warning));
  }
}

VerifyReport with_safety_check(const std::vector<std::string>& paths,
                               const OpenOptions& open_options, const VerifyOptions& options,
                               const Runtime& runtime,
                               const std::function<VerifyReport(const VerifyOptions&)>& checks) {
  require_safe_for_allow(options);
  if (!options.safe) return checks(options);
  SafetyCheck safety(options.allow, runtime);
  std::vector<Finding> unsafe;
  for (const std::string& path : paths) {
    for (UnsafeFile& file : safety.judge(path, open_options))
      append_findings(unsafe, std::move(file.findings));
  }
  std::vector<Warning> unmatched = safety.unmatched();
  VerifyOptions others = options;
  others.safe = false;
  others.allow.clear();
  // A manifest would vouch for it.
  if (!unsafe.empty() || (!unmatched.empty() && !options.allow_unmatched))
    others.write_manifest.clear();

  VerifyReport report;
  try {
    report = checks(others);
  } catch (const Error& error) {
    // That a file is unsafe says more than that it cannot be read.
    const bool unreadable =
        error.kind() == ErrorKind::unsupported || error.kind() == ErrorKind::limit;
    if (unsafe.empty() || !unreadable) throw;
    report.warnings.push_back(
        make_warning("not-checked", error.file(),
                     say("{} is not checked further: {}", quote(error.file()), cause_of(error))));
  }
  append_findings(report.findings, std::move(unsafe));
  sort_worst_first(report.findings);
  report_unmatched_patterns(std::move(unmatched), options, report);
  return report;
}

}  // namespace ckpt
