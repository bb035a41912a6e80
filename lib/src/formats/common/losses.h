#pragma once

#include <string>
#include <vector>

#include "formats/format.h"

namespace ckpt {

/// Warns of the bookkeeping that `format` has no place for, and of other likely surprises.
void warn_of_losses(const Contents& contents, const Format& format, std::vector<Warning>& warnings);

/// Whether Paddle's libraries give their safetensors this `format` in the metadata.
bool is_paddle_label(std::string_view label);

/// Whose layout the weights have, as far as anything tells.
Framework layout_of(const Contents& contents);

/// Whether the framework names and lays out its layers as torch does.
bool is_torch_like(Framework framework);

/// Points to the weights if this looks like a training checkpoint.
std::optional<Message> root_suggestion(const Contents& contents);

}  // namespace ckpt
