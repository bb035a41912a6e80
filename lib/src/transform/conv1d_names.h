#pragma once

#include <string_view>

// transformers' `Conv1D` is a linear layer that stores its weight as [in, out]. Each list has a
// space between its names.
namespace ckpt {

/// The types of the models that have it.
constexpr std::string_view kConv1dModels =
    "gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer clvp clvp_decoder btlm jais";
/// What they call it. Other models give these names to a plain linear layer.
constexpr std::string_view kConv1dLayers = "c_attn q_attn c_proj c_fc";

}  // namespace ckpt
