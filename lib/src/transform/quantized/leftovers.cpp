#include "transform/quantized/leftovers.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckpt::quantized {
namespace {

/// How the name of a tensor ends in a scheme that is not supported.
struct SchemeMark {
  std::string_view ending;
  std::string_view scheme;
  std::string_view beside = {};  ///< If the ending alone is too common: a tensor beside it.
};

constexpr SchemeMark kSchemeMarks[] = {
    {"W_q", "HQQ", "nbits"},
    {"W_q", "HQQ", "zero"},
    {"codes", "AQLM", "codebooks"},
    {"weight._data", "Quanto"},
    {"weight._data._data", "Quanto"},
    {"_weight_qdata", "torchao"},
    {"q_weight", "EXL2", "q_scale"},
    {"trellis", "EXL3"},
    {"Qidxs", "QuIP#"},
    {"B", "Marlin", "s"},
    {"scale_packed", "Marlin", "meta"},
    {"bitmask", "sparse compressed-tensors", "compressed"},
    {"weight_codebook", "compressed-tensors' codebooks"},
    {"weight_scales", "EETQ"},
    {"biases", "MLX", "scales"},
    {"centroids.weight", "VPTQ", "indices"},
    {"wscales", "SVDQuant"},
    {"pre_quant_scale", "ModelOpt's smoothing"},
    {"scale_weight", "ComfyUI's scaled FP8"},
    {"comfy_quant", "ComfyUI's quantization"},
    {"blocks", "MXFP4 under the names of gpt-oss's own code", "scales"},
};

bool ends_with_parts(std::string_view name, std::string_view ending) {
  return name.ends_with(ending) &&
         (name.size() == ending.size() || name[name.size() - ending.size() - 1] == '.');
}

[[noreturn]] void fail_other_scheme(std::string_view scheme, std::string_view sign) {
  fail_unsupported("{} does not support {}, which {} belongs to", Option::dequantize, scheme,
                   quote(sign));
}

// The name of the weight, if this is the name of a scale or of another part of one.
std::optional<std::string> owner_of(const std::string& name, const Tensor& view,
                                    const Settings& settings) {
  for (const std::string_view ending :
       {"_scale", "_scale_2", "_global_scale", "_zero_point", "_g_idx", ".absmax", ".quant_map",
        ".nested_absmax", ".nested_quant_map"}) {
    if (name.ends_with(ending) && without_suffix(name, ending).ends_with("weight"))
      return without_suffix(name, ending);
  }
  if (name.ends_with("_scale_inv")) return without_suffix(name, "_scale_inv");
  if (name.ends_with("_scales") && view.dtype == DType::uint8)
    return without_suffix(name, "_scales") + "_blocks";
  if (const std::size_t mark = name.find(".quant_state.bitsandbytes"); mark != std::string::npos)
    return name.substr(0, mark);
  const std::string_view last = last_part(name);
  if (last == "SCB" || last == "qscale_weight") return module_of(name) + "weight";
  if (last == "qzeros" || last == "g_idx" ||
      (last == "scales" && (settings.has("gptq") || settings.has("awq"))))
    return module_of(name) + "qweight";
  return std::nullopt;
}

bool needs_scales(const std::string& name, const Tensor& view, bool is_quantized) {
  if (family(view.dtype) == Family::quantized || is_float4(view.dtype)) return true;
  if (view.shape.size() < 2) return false;
  // In a model that has no scales at all, FP8 is a dtype like any other.
  if (is_float8(view.dtype)) return is_quantized;
  if (name.ends_with("_blocks")) return view.dtype == DType::uint8 && view.shape.back() == 16;
  if (name.ends_with("weight_packed")) return true;
  if (family(view.dtype) == Family::opaque) return name.ends_with("weight");
  if (family(view.dtype) != Family::integer) return false;
  // uint16 is how NumPy holds bfloat16.
  return (last_part(name) == "weight" && view.dtype != DType::uint16 &&
          bit_width(view.dtype) <= 32) ||
         (name.ends_with("_proj") && bit_width(view.dtype) == 8);
}

}  // namespace

void refuse_other_schemes(const Contents& contents, const std::vector<Named>& tensors) {
  for (const std::string& name : contents.foreign_classes) {
    if (name.starts_with("torchao.")) fail_other_scheme("torchao", name);
    if (name.find("quanto.") != std::string::npos) fail_other_scheme("Quanto", name);
  }
  if (find_pair(contents.metadata, "_quantization_metadata") != nullptr)
    fail_other_scheme("ComfyUI's quantization", "_quantization_metadata");
  std::set<std::string_view> names;
  for (const Named& tensor : tensors) {
    for (const SchemeMark& mark : kSchemeMarks) {
      if (!ends_with_parts(tensor.name, mark.ending)) continue;
      if (mark.beside.empty()) fail_other_scheme(mark.scheme, tensor.name);
      if (names.empty()) {
        for (const Named& each : tensors) names.insert(each.name);
      }
      if (names.contains(without_suffix(tensor.name, mark.ending).append(mark.beside)))
        fail_other_scheme(mark.scheme, tensor.name);
    }
  }
}

void refuse_leftovers(const Graph& graph, const std::vector<Named>& rest, const Settings& settings,
                      bool is_quantized) {
  const Remedy whole_model = advice("if this is one shard, open the model's folder");
  for (const Named& tensor : rest) {
    const Tensor& view = graph.tensor(tensor.value).view;
    if (const std::optional<std::string> owner = owner_of(tensor.name, view, settings)) {
      const auto found = std::ranges::find(rest, *owner, &Named::name);
      if (found == rest.end()) {
        fail_unsupported("{} belongs to a quantized weight, but there is no {}", quote(tensor.name),
                         quote(*owner), whole_model, with({Option::exclude}, "leaves it out"));
      }
      const DType dtype = graph.tensor(found->value).view.dtype;
      if (family(dtype) != Family::floating || is_float8(dtype)) {
        fail_unsupported("{} ({}) and {} make up no quantized weight that is supported",
                         quote(*owner), to_string(dtype), quote(tensor.name), whole_model);
      }
      fail_unsupported("{} is {} already, and nothing tells whether {} has been applied to it",
                       quote(*owner), to_string(dtype), quote(tensor.name),
                       Remedy{"if the weight holds its plain values, leave the scales out with",
                              {Option::exclude},
                              ""});
    }
    if (needs_scales(tensor.name, view, is_quantized)) {
      fail_unsupported("{} ({}) looks quantized, but has no scales that {} knows",
                       quote(tensor.name), describe(view.dtype, view.shape), Option::dequantize,
                       whole_model, with({Option::exclude}, "leaves it out"));
    }
  }
}

}  // namespace ckpt::quantized
