#include "formats/orbax/format.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/flax/terms.h"
#include "formats/orbax/folders.h"
#include "formats/orbax/tree.h"
#include "storage/opened_files.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// A manager's folder for what it knows of the whole run.
constexpr std::string_view kRunFolder = "metadata";
constexpr std::string_view kRunMetadata = "metadata/_ROOT_METADATA";
// An item, and also its file if a manager wrote that.
constexpr const char* kMetricsItem = "metrics";

Evidence probe_orbax(Input& input) {
  if (!input.is_folder()) return Evidence::none;
  const Folder& folder = input.folder();
  const std::vector<std::string>& names = input.entries();
  if (has_step_metadata(names) || is_orbax_tree(folder, names)) return Evidence::content;
  return !orbax_steps(folder, names).empty() || is_old_orbax_step(folder, names)
             ? Evidence::container
             : Evidence::none;
}

class OrbaxReader {
 public:
  explicit OrbaxReader(const OpenOptions& options) : options_(options) {}

  Contents read(const Folder& folder, const std::vector<std::string>& names) && {
    const bool is_save = has_step_metadata(names) || is_orbax_tree(folder, names);
    const auto steps = is_save ? std::vector<OrbaxStep>() : orbax_steps(folder, names);
    const FolderPtr save = steps.empty() ? folder.shared_from_this() : newest(folder, names, steps);
    if (!steps.empty()) look_at_run_metadata(folder);
    contents_.root =
        steps.empty() ? read_save(*save) : in_file(save->path(), [&] { return read_save(*save); });
    return std::move(contents_);
  }

 private:
  void look_at_run_metadata(const Folder& folder) {
    if (!folder.has_file(kRunMetadata)) return;
    Graph json;
    const Value metadata = read_orbax_json(json, folder, kRunMetadata);
    warn_of_custom_metadata(json, metadata, contents_);
  }

  FolderPtr newest(const Folder& folder, const std::vector<std::string>& names,
                   const std::vector<OrbaxStep>& steps) {
    std::vector<std::string> passed;
    for (const auto& [number, name] : steps) {
      if (folder.type(name) != PathType::folder) {
        fail_unsupported("the newest step, {}, is a file; name the checkpoint that you mean",
                         quote(name));
      }
      FolderPtr step = folder.child(name);
      if (!missing_commit(*step).empty()) {
        passed.push_back(name);
        continue;
      }
      contents_.properties.emplace_back("step", std::to_string(number));
      // Checkpoints with other names, such as `best`, may lie beside the steps.
      const auto is_visible = [](const auto& each) { return each[0] != '.' && each != kRunFolder; };
      if (std::ranges::count_if(names, is_visible) == 1) return step;
      contents_.warn("several-checkpoints", "",
                     fmt::format("read {}, the newest committed step in the folder{}", quote(name),
                                 passed.empty() ? "" : "; not committed: " + quote_some(passed)));
      return step;
    }
    fail_unfinished("none of its steps is committed: {}", quote_some(passed));
  }

  void note_unfinished(const Folder& folder) {
    const std::string_view lack = missing_commit(folder);
    if (lack.empty() || std::exchange(is_unfinished_, true)) return;
    contents_.warn("unfinished", "", "Orbax has not committed this save, so it may be unfinished");
    if (!options_.allow_unfinished) contents_.unfinished.push_back({folder.path(), lack});
  }

  Value read_save(const Folder& folder) {
    note_unfinished(folder);
    const std::vector<std::string> names = folder.names();
    Graph json;
    const Value metadata =
        has_step_metadata(names) ? read_orbax_json(json, folder, kStepMetadata) : kAbsent;
    warn_of_custom_metadata(json, metadata, contents_);
    const Value handlers = json.find(metadata, "item_handlers");
    Value root = kAbsent;
    if (json.is(handlers, Kind::string)) {
      root = read_item(folder, json.text(handlers));
    } else {
      root = is_orbax_tree(folder, names) ? read_orbax_tree(folder, contents_, zstd_)
                                          : read_step(folder, names, json, handlers);
    }
    if (root != kAbsent) return root;
    if (is_unfinished_) fail_unfinished("Orbax has not committed this save, and it holds no tree");
    if (handlers == kAbsent) fail_damaged("the folder holds no tree and no JSON item");
    fail_unsupported(
        "Orbax saved no tree and no JSON here, but only items that ckpt does not read");
  }

  Value read_step(const Folder& folder, const std::vector<std::string>& names, const Graph& json,
                  Value handlers) {
    std::map<std::string, std::string> folder_of;
    for (const std::string& name : names) {
      const bool is_own = name == "descriptor" && json.find(handlers, name) == kAbsent;
      if (name[0] == '.' || is_own || folder.type(name) != PathType::folder) {
        pass_over_orbax_entry(folder, name, contents_);
      } else if (name == kMetricsItem && std::ranges::binary_search(names, "default") &&
                 folder.has_file(join_path(name, kMetricsItem))) {
        // Beside a lone tree this is the manager's own record, by which it keeps the best.
        OpenedFiles::note(folder, name);
      } else if (!folder_of.emplace(name.substr(0, name.find(kUncommittedMark)), name).second) {
        warn_of_stray(contents_, folder.path_of(name));
      }
    }
    if (json.is(handlers, Kind::dict)) {
      json.for_each_entry(handlers, [&](Value key, Value) {
        const std::string item(json.text(key));
        if (!folder_of.contains(item) && item != kMetricsItem)
          fail_damaged("an item is missing: {}", quote(item));
      });
    }
    Graph& graph = contents_.graph;
    std::vector<Value> entries;
    for (const auto& [item, name] : folder_of) {
      const FolderPtr child = folder.child(name);
      const Value handler = json.find(handlers, item);
      const std::string_view kind = handler == kAbsent ? "" : json.text(handler);
      if (name != item) note_unfinished(*child);
      const Value value = in_file(child->path(), [&] { return read_item(*child, kind); });
      if (value == kAbsent) {
        contents_.warn(
            "unlisted-item", name,
            fmt::format("the item {} is neither a tree nor JSON, and is not read", quote(item)));
      } else {
        entries.insert(entries.end(), {graph.add_text(item), value});
      }
    }
    if (entries.empty()) return kAbsent;
    return folder_of.size() == 1 && folder_of.contains("default")
               ? entries[1]
               : graph.add_container(Kind::dict, entries);
  }

  /// `handler` is the class that saved it, if that is known. `kAbsent` for an unknown kind of item.
  Value read_item(const Folder& folder, std::string_view handler) {
    const auto is_by = [&](std::string_view word) {
      return handler.starts_with("orbax.") && handler.find(word) != std::string_view::npos;
    };
    std::vector<std::string> names = folder.names();
    if (is_by("PyTree") || is_by("Standard") || is_orbax_tree(folder, names))
      return read_orbax_tree(folder, contents_, zstd_);
    std::erase_if(names, [&](const std::string& name) {
      const bool is_own = name[0] == '.' || name == kCommitSuccess || name == kStepMetadata;
      if (is_own) pass_over_orbax_entry(folder, name, contents_);
      return is_own;
    });
    if (names.empty() && (handler.empty() || is_by("Json"))) fail_damaged("the item is empty");
    // The handler can be given another name for its file.
    const bool is_json = names.size() == 1 && folder.has_file(names[0]) &&
                         (is_by("Json") || (handler.empty() &&
                                            (names[0] == "metadata" || names[0] == kMetricsItem)));
    return is_json ? read_orbax_json(contents_.graph, folder, names[0]) : kAbsent;
  }

  const OpenOptions& options_;
  Contents contents_;
  std::shared_ptr<ZstdChunks> zstd_ = std::make_shared<ZstdChunks>();
  bool is_unfinished_ = false;
};

Contents read_orbax(Input& input) {
  return OrbaxReader(input.options()).read(input.folder(), input.entries());
}

}  // namespace

Format orbax_format() {
  return {.name = "orbax",
          .description = "a folder of Orbax: a tree, a step, or a manager's newest step",
          .footprint = Footprint::folder,
          .abilities = {.structure = Structure::plain_values,
                        .dtypes = jax_dtypes(),
                        .needs_distinct_names = false},
          .probe = probe_orbax,
          .read = read_orbax};
}

}  // namespace ckpt
