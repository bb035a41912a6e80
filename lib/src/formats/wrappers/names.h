#pragma once

#include <string>
#include <string_view>

namespace ckpt {

/// `*.zip`, `*.tar`, `*.tar.gz` and the like.
bool is_archive_name(std::string_view name);

/// An archive's name that speaks of a model, such as `best_model.zip`.
bool is_model_archive_name(std::string_view name);

/// It has the suffix of a format or an archive, perhaps before that of a compression.
bool is_named_checkpoint_or_archive(std::string_view name);

/// Throws if the name of an output promises a wrapper, since none is written.
void refuse_wrapped_output(const std::string& path);

}  // namespace ckpt
