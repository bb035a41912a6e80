#pragma once

#include <string_view>

#include "check/safety/exposure.h"
#include "storage/folder.h"

// Where Keras finds a model's config, which can name any module.
namespace ckpt {

/// Whether a file at this path shows that the configs around it are those of Keras.
bool marks_keras_model(std::string_view path);
bool is_keras_folder(const Folder& folder);
bool is_keras_config_name(std::string_view name);

void add_keras_config(const Source& config, Exposure& exposure);
/// Adds the configs in the file's attributes, if it is HDF5. `head` is its start.
void add_keras_hdf5(std::string_view name, const Source& file, std::string_view head,
                    Exposure& exposure);

}  // namespace ckpt
