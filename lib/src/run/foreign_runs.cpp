#include "run/foreign_runs.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "formats/orbax/folders.h"
#include "formats/registry.h"
#include "storage/run_store.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

constexpr std::string_view kLibaiPrefix = "model_";
constexpr std::string_view kLibaiPointer = "last_checkpoint";

// The files of one paddle-static checkpoint count as its prefix; those beside a stream do not
// count.
std::optional<std::string> checkpoint_name(const std::string& file) {
  for (const auto suffix : {".pdopt", ".pdmodel", ".json", ".info", ".tmp"}) {
    if (file.ends_with(suffix)) return std::nullopt;
  }
  return without_suffix(file, ".pdparams");
}

}  // namespace

std::vector<RunEntry> checkpoints_by_name(const Folder& run) {
  // In an object store that would take a listing of the folder above.
  if (run.has_renames() && run.type("") != PathType::folder) return {};
  // LiBai names its newest whole checkpoint last, so any later folder is unfinished.
  const std::string pointer =
      run.has_file(kLibaiPointer) ? std::string(trim(read_text(*run.open(kLibaiPointer)))) : "";
  const auto finished = pointer.starts_with(kLibaiPrefix)
                            ? parse_integer(pointer.substr(kLibaiPrefix.size()))
                            : std::nullopt;

  std::vector<std::tuple<std::int64_t, std::string, std::string>> found;
  for (const std::string& file : run.names()) {
    const auto name = checkpoint_name(file);
    const bool libai = file.starts_with(kLibaiPrefix) && run.type(file) == PathType::folder;
    if (!name || !(libai || name->starts_with(kCheckpointPrefix))) continue;
    const std::string id = name->substr(libai ? kLibaiPrefix.size() : kCheckpointPrefix.size());
    const auto number = parse_integer(id);
    if (id.empty() || (libai && !number && id != "best")) continue;
    const bool unfinished = libai && number && finished && *number > *finished;
    found.emplace_back(unfinished ? -2 : number.value_or(-1), *name,
                       libai && number ? std::to_string(*number) : id);
  }
  if (found.empty()) {
    for (const auto& [number, name] : orbax_steps(run, run.names())) {
      if (missing_commit(*run.child(name)).empty())
        found.emplace_back(number, name, std::to_string(number));
    }
  }
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  std::vector<RunEntry> entries;
  entries.reserve(found.size());
  for (const auto& [rank, name, id] : found) entries.push_back({id, run.path_of(name)});
  return entries;
}

std::optional<RunEntry> final_snapshot_by_name(const Folder& run) {
  std::vector<std::string> names = {"model.pt", "model_final", "model"};
  for (const Format& format : all_formats()) {
    if (!format.suffixes.empty() && format.suffixes[0] != "/")
      names.push_back(std::string("model").append(format.suffixes[0]));
  }
  for (const std::string& name : names) {
    if (run.type(name) != PathType::missing) return RunEntry{"", run.path_of(name)};
  }
  return std::nullopt;
}

}  // namespace ckpt
