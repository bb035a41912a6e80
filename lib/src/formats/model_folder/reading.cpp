#include "formats/model_folder/reading.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "formats/common/shards/shards.h"
#include "formats/model_folder/layout.h"
#include "formats/registry.h"
#include "storage/opened_files.h"

namespace ckpt {
namespace {

constexpr std::size_t kMostVariantsShown = 12;

/// What is to be read of one model's folder.
struct Choice {
  FolderPtr folder;
  std::vector<std::string> files;  // The first hides the others.
  std::string variant;
  std::string format;  // Empty: any.
};

Choice choose_weights(const Folder& folder, const std::string& variant, const std::string& forced) {
  const Format* format = forced.empty() ? nullptr : &format_named(forced);
  Choice choice{folder.shared_from_this(), weight_files(folder, variant), variant, ""};
  if (format == nullptr || format->model_file.empty()) return choice;
  choice.format = forced;
  const std::string_view suffix = format->model_file.substr(format->model_file.rfind('.'));
  std::erase_if(choice.files,
                [&](const std::string& file) { return file.find(suffix) == std::string::npos; });
  return choice;
}

// Empty unless the folder has just one.
std::vector<std::string> lone_index(const Folder& folder) {
  std::vector<std::string> names = folder.names();
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(kIndexSuffix); });
  // Keras's reader takes the index of HDF5 shards, whose keys are not the names in them.
  if (names.size() != 1 || names[0].ends_with(".h5.index.json")) names.clear();
  return names;
}

[[noreturn]] void fail_unknown_variant(const std::string& variant,
                                       const std::vector<std::string>& known) {
  if (known.empty())
    fail_usage("{} matches nothing: the folder has no variants",
               Setting(Option::variant, quote(variant)));
  fail_usage("there is no variant {}; the folder has {}{}", quote(variant),
             quote_some(known, kMostVariantsShown), suggestion_clause(variant, known));
}

[[noreturn]] void fail_variant_needed(std::string_view place,
                                      const std::vector<std::string>& known) {
  const Setting first(Option::variant, printable(known[0]));
  if (std::ranges::all_of(known, is_rank_variant)) {
    fail_unsupported("{} has only the parts of the ranks {}", place,
                     quote_some(known, kMostVariantsShown), use({first}, "to read one"),
                     use({Option::ranks}, "and {rank} in the file's name to merge them"));
  }
  fail_unsupported("{} has its weights only as the {} {}", place,
                   known.size() == 1 ? "variant" : "variants",
                   quote_some(known, kMostVariantsShown), use({first}));
}

Contents read_choice(const Choice& choice) {
  const std::vector<std::string>& files = choice.files;
  Contents contents = read_weights(*choice.folder, files[0], choice.format);
  std::erase_if(contents.warnings, [&](const Warning& each) {
    if (each.kind != "unlisted-shard") return false;
    const std::optional<std::string> variant = variant_in_name(each.name);
    return variant && variant != variant_in_name(files[0]).value_or("");
  });
  if (files.size() > 1) {
    contents.warn(
        "several-checkpoints", files[1],
        fmt::format("read {}; the folder also holds {}", quote(files[0]), quote(files[1])));
  }
  if (is_rank_variant(choice.variant)) {
    contents.warn("one-rank", files[0],
                  fmt::format("{} holds only one rank's part of the model", quote(files[0])));
  }
  return contents;
}

std::optional<Contents> read_model(const Folder& folder, const OpenOptions& options) {
  Choice choice = choose_weights(folder, options.variant, options.format);
  const std::string named =
      options.variant.empty() ? Hints(folder, kModelConfig).text(kNamedWeights) : "";
  if (choice.files.empty() && options.variant.empty()) choice.files = lone_index(folder);
  if (choice.files.empty()) {
    const std::vector<std::string> known = variants_in(folder);
    if (!options.variant.empty() && std::ranges::count(known, options.variant) == 0)
      fail_unknown_variant(options.variant, known);
    if (!named.empty() && choice.format.empty())
      fail_damaged("its config names the weights {}, which are not in the folder", quote(named));
    if (options.variant.empty() && !known.empty() && weight_files(folder, "").empty() &&
        has_any_config(folder))
      fail_variant_needed("this folder", known);
    return std::nullopt;
  }
  const std::string& file = choice.files[0];
  const bool is_whole_model = !file.starts_with("adapter_") && !file.starts_with("diffusion_");
  Contents contents = is_whole_model || file.ends_with(kIndexSuffix)
                          ? read_choice(choice)
                          : read_or_disown([&] { return read_choice(choice); });
  if (!named.empty() && named != file) {
    contents.warn("several-checkpoints", named,
                  fmt::format("read {}, though the config names {}", quote(file), quote(named)));
  }
  return contents;
}

std::vector<Component> components_of(const Folder& pipeline) {
  const Hints index(pipeline, kPipelineIndex);
  return components_in(index.graph(), index.root());
}

std::vector<std::string> pipeline_variants(const Folder& pipeline) {
  std::set<std::string> all;
  for (const Component& component : components_of(pipeline)) {
    if (pipeline.type(component.name) != PathType::folder) continue;
    for (std::string& each : variants_in(*pipeline.child(component.name)))
      all.insert(std::move(each));
  }
  return {all.begin(), all.end()};
}

// As in diffusers, a component without the variant gives its plain weights.
Choice choose_component(const Folder& pipeline, const std::string& name,
                        const OpenOptions& options) {
  if (pipeline.type(name) != PathType::folder) return {};
  const FolderPtr folder = pipeline.child(name);
  Choice choice = choose_weights(*folder, options.variant, options.format);
  if (choice.files.empty()) choice = choose_weights(*folder, "", options.format);
  if (!choice.files.empty() || !weight_files(*folder, "").empty()) return choice;
  if (const std::vector<std::string> known = variants_in(*folder); !known.empty())
    fail_variant_needed("the component " + quote(name), known);
  return choice;
}

std::optional<Contents> read_pipeline(const Folder& folder, const OpenOptions& options) {
  if (!options.variant.empty()) {
    const std::vector<std::string> known = pipeline_variants(folder);
    if (std::ranges::count(known, options.variant) == 0)
      fail_unknown_variant(options.variant, known);
  }
  std::vector<std::pair<std::string, Choice>> chosen;
  std::vector<std::string> lacking;
  for (const Component& component : components_of(folder)) {
    Choice choice = choose_component(folder, component.name, options);
    if (!choice.files.empty()) {
      chosen.emplace_back(component.name, std::move(choice));
    } else if (component.may_have_weights) {
      lacking.push_back(component.name);
    }
  }
  if (chosen.empty()) return std::nullopt;
  return read_or_disown([&] {
    Contents contents;
    contents.root = contents.graph.add_dict();
    for (const auto& [name, choice] : chosen) {
      Contents part = read_choice(choice);
      for (Warning& warning : part.warnings) {
        if (warning.wording.empty())
          warning.message = fmt::format("{}: {}", printable(name), warning.message);
      }
      if (contents.format.empty()) contents.format = part.format;
      contents.just_weights |= part.just_weights;
      contents.graph.insert(contents.root, name, contents.absorb(part));
    }
    contents.properties.emplace_back("container", "pipeline");
    if (!lacking.empty()) {
      contents.warn("missing-component", lacking[0],
                    fmt::format("{} names {}, for which there are no weights", kPipelineIndex,
                                quote_some(lacking)));
    }
    return contents;
  });
}

// A file of any other name may lie beside a config that is not its own.
bool goes_with_its_neighbours(const Location& file) {
  return variant_in_name(file.name) ||
         Hints(*file.folder, kModelConfig).text(kNamedWeights) == file.name ||
         (file.name.ends_with(kIndexSuffix) && weight_files(*file.folder, "").empty());
}

std::string folder_of_config(const Location& input) {
  const PathType type = input.type();
  if (type == PathType::folder) return has_any_config(*input.as_folder()) ? input.path : "";
  const bool is_beside =
      type == PathType::file && goes_with_its_neighbours(input) && has_any_config(*input.folder);
  return is_beside ? input.folder->path() : "";
}

}  // namespace

std::optional<Contents> read_model_folder(const Folder& folder, const OpenOptions& options) {
  std::optional<Contents> contents;
  if (is_pipeline(folder)) contents = read_pipeline(folder, options);
  if (!contents) contents = read_model(folder, options);
  if (contents && !options.variant.empty())
    contents->properties.emplace_back("variant", options.variant);
  return contents;
}

bool has_variant(const std::string& path, const std::string& variant) {
  if (variant.empty() || path.empty()) return false;
  const Location location = resolve(path);
  if (location.type() != PathType::folder) return false;
  const FolderPtr folder = location.as_folder();
  return std::ranges::count(
             is_pipeline(*folder) ? pipeline_variants(*folder) : variants_in(*folder), variant) > 0;
}

void find_model_folder(Contents& contents, const Location& input, const OpenOptions& options) {
  if (!options.variant.empty() && find_pair(contents.properties, "variant") == nullptr) {
    fail_at(
        ErrorKind::usage,
        say("{} picks among the weights in a model's folder, and this is not one", Option::variant),
        contents.path);
  }
  if (!options.companions.empty()) return take_companions_from(contents, options.companions);
  if (contents.archived_folder && !contents.model_folder.empty()) return;
  // If there is none beside the weights, their reader may have found one.
  const std::string beside = folder_of_config(input);
  // A later save copies the config, which must be of the same commit as the weights.
  contents.model_folder = pinned_path(beside.empty() ? contents.model_folder : beside);
}

void find_archived_model_folder(Contents& contents, const Location& input) {
  if (contents.archived_folder || folder_of_config(input).empty()) return;
  contents.archived_folder = input.type() == PathType::folder ? input.as_folder() : input.folder;
  contents.model_folder = contents.archived_folder->path();
}

FolderPtr open_model_folder(const Contents& contents, const std::string& path) {
  const FolderPtr& archived = contents.archived_folder;
  return archived && archived->path() == path ? archived : folder_at(path);
}

std::string own_model_folder(const Contents& contents) {
  if (find_pair(contents.properties, "companions") == nullptr) return contents.model_folder;
  if (contents.archived_folder && has_any_config(*contents.archived_folder))
    return contents.archived_folder->path();
  return exists_at(contents.path) ? folder_of_config(resolve(contents.path)) : "";
}

void take_companions_from(Contents& contents, const std::string& folder) {
  const Location location = resolve(folder);
  if (location.type() != PathType::folder) {
    fail_at(ErrorKind::usage,
            say("{} needs a folder, and {}", Option::companions,
                location.type() == PathType::missing ? "there is none of this name"
                                                     : "this is not one"),
            location.path);
  }
  contents.model_folder = pinned_path(location.path);
  if (find_pair(contents.properties, "companions") == nullptr)
    contents.properties.emplace_back("companions", location.path);
}

}  // namespace ckpt
