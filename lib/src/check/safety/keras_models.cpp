#include "check/safety/keras_models.h"

#include "base/text.h"
#include "check/safety/signatures.h"
#include "formats/keras/config.h"
#include "formats/keras/hdf5/library.h"
#include "formats/keras/weights.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

// HDF5 also finds its start behind a block of other bytes.
bool is_hdf5(std::string_view name, const Source& file, std::string_view head) {
  if (head.starts_with(hdf5::kMagic)) return true;
  if (!name.ends_with(".h5") && !name.ends_with(".hdf5") && !name.ends_with(".keras")) return false;
  for (std::uint64_t at = 512; at < file.size(); at *= 2) {
    if (head_at(file, at).starts_with(hdf5::kMagic)) return true;
  }
  return false;
}

void add_keras_imports(const std::set<std::string>& names, Exposure& exposure) {
  for (const std::string& name : names) {
    const std::size_t dot = name.rfind('.');
    exposure.globals[{name.substr(0, dot), name.substr(dot + 1)}] = Exposure::Use::unrestricted;
  }
}

}  // namespace

bool marks_keras_model(std::string_view path) {
  const std::string lower = lowercase(path);
  return base_name(lower).starts_with("model.weights.") || parent_of(lower).ends_with(".keras");
}

bool is_keras_folder(const Folder& folder) {
  return folder.has_file("model.weights.h5") || folder.has_file("model.weights.json") ||
         folder.has_file("model.weights.npz") ||
         without_trailing_slashes(folder.path()).ends_with(".keras");
}

// KerasHub builds the other parts of a preset from files like the model's own.
bool is_keras_config_name(std::string_view name) {
  const std::string lower = lowercase(name);
  return lower == "config.json" || lower == "task.json" || lower == "tokenizer.json" ||
         lower == "preprocessor.json" || lower.ends_with("_converter.json");
}

void add_keras_config(const Source& config, Exposure& exposure) {
  add_keras_imports(keras_config_imports(read_text(config)), exposure);
}

void add_keras_hdf5(std::string_view name, const Source& file, std::string_view head,
                    Exposure& exposure) {
  if (is_hdf5(name, file, head)) add_keras_imports(keras_file_imports(file), exposure);
}

}  // namespace ckpt
