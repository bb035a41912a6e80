#include "save/shadows.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/model_folder/layout.h"
#include "formats/registry.h"
#include "storage/path.h"

namespace ckpt {
namespace {

struct Loader {
  std::string_view name;
  std::vector<std::string> files;  // In the order in which it looks.
};

std::vector<Loader> loaders() {
  std::vector<Loader> all;
  all.reserve(4);
  for (const Library library :
       {Library::transformers, Library::paddlenlp, Library::diffusers, Library::peft})
    all.push_back({name_of(library), files_of(library)});
  return all;
}

/// What a folder's config.json says of its loader.
struct Config {
  bool is_for_transformers = false;
  std::string weights;  // The one file that transformers then loads.
};

// One that cannot be read does not stop the save. Every loader then counts.
Config config_in(const Folder& folder, const std::vector<std::string>& removed) {
  if (std::ranges::count(removed, kModelConfig) > 0) return {};
  const Hints config(folder, kModelConfig);
  return {config.has("transformers_version") && !config.has("paddlenlp_version"),
          config.text(kNamedWeights)};
}

// Those of the formats that we would read the folder as, whatever weights lie in it.
std::vector<std::string> markers_that_win(const Folder& folder) {
  std::vector<std::string> markers;
  const OpenOptions options;
  for (const Format& format : all_formats()) {
    if (format.folder.marker.empty() || !folder.has_file(format.folder.marker)) continue;
    Input input({folder.shared_from_this(), "", folder.path()}, options);
    if (format.probe(input) == Evidence::content) markers.emplace_back(format.folder.marker);
  }
  return markers;
}

}  // namespace

void warn_of_shadows(const Folder& folder, const std::string& written,
                     const std::vector<std::string>& removed, std::vector<Warning>& warnings) {
  std::vector<Loader> all = loaders();
  const std::string variant = variant_in_name(written).value_or("");
  for (Loader& loader : all) {
    for (std::string& file : loader.files) file = in_variant(file, variant);
  }
  const auto knows_it = [&](const Loader& loader) {
    return std::ranges::find(loader.files, written) != loader.files.end();
  };
  if (std::ranges::none_of(all, knows_it)) return;
  Loader& transformers = all[0];
  Loader& paddlenlp = all[1];
  // A name that we choose for a folder may be the wrong one for its model, whose loader then never
  // sees it. Weights for one framework beside those for the other are no mistake.
  const bool is_general = knows_it(paddlenlp);
  if (const Config config = config_in(folder, removed); !knows_it(transformers)) {
    transformers.files.clear();
  } else {
    if (!config.weights.empty() && stays_inside(config.weights))
      transformers.files.insert(transformers.files.begin(), config.weights);
    if (config.is_for_transformers) paddlenlp.files.clear();
  }
  if (is_general) all.push_back({"ckpt", markers_that_win(folder)});

  std::map<std::string, std::vector<std::string>> loaders_of;
  for (const Loader& loader : all) {
    if (!is_general && !knows_it(loader)) continue;
    const auto first = std::ranges::find_if(loader.files, [&](const std::string& file) {
      return file == written ||
             (std::ranges::find(removed, file) == removed.end() && folder.has_file(file));
    });
    if (first != loader.files.end() && *first != written)
      loaders_of[*first].emplace_back(loader.name);
  }
  for (const auto& [file, names] : loaders_of) {
    const std::string path = folder.path_of(file);
    warnings.push_back(
        {"shadowed", path,
         fmt::format("from this folder, {} will load the old {} instead of the new {}",
                     join(names, " and "), quote(path), quote(written))});
  }
}

}  // namespace ckpt
