#include "formats/deepspeed/layout.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/torch_ranks/rank_files.h"
#include "model/glob.h"
#include "storage/path.h"
#include "storage/text_file.h"

namespace ckpt::deepspeed {
namespace {

constexpr std::string_view kSharedModelFile = "mp_rank_00_model_states.pt";
constexpr std::string_view kRankPrefix = "zero_pp_rank_";
constexpr std::string_view kBf16RankPrefix = "bf16_zero_pp_rank_";
constexpr std::string_view kModelSuffix = "_mp_rank_00_model_states.pt";
constexpr std::string_view kOptimizerSuffix = "_mp_rank_00_optim_states.pt";

bool is_save_file(std::string_view name) {
  return (name.ends_with("_model_states.pt") || name.ends_with("_optim_states.pt")) &&
         (name.find("mp_rank_") != std::string_view::npos || name.starts_with("layer_")) &&
         !name.starts_with('.');
}

// Empty for a name of the layouts that are read.
std::string_view other_layout_of(const std::string& name) {
  if (name == "offloaded_tensors") return "weights offloaded to NVMe";
  if (glob_matches("layer_*-model_states.pt", name)) return "pipeline parallelism";
  if (!is_save_file(name)) return {};
  if (name.find("expert_") != std::string::npos || name.starts_with("expp_rank_"))
    return "a mixture of experts";
  if (name.starts_with("layer_")) return "pipeline parallelism";
  return name.find("mp_rank_00_") == std::string::npos ? "tensor or pipeline parallelism" : "";
}

}  // namespace

bool has_save_files(const std::vector<std::string>& names) {
  return std::ranges::any_of(names, is_save_file);
}

std::optional<std::string> latest_tag(const Folder& top) {
  constexpr std::uint64_t kLongestTag = 4096;
  const SourcePtr file = top.open(kLatest);
  std::string tag;
  if (file->size() <= kLongestTag) damage_in([&] { tag = trim(read_text(*file)); });
  const bool is_text =
      std::ranges::none_of(tag, [](char each) { return static_cast<unsigned char>(each) < ' '; });
  if (tag.empty() || !is_text || !stays_inside(tag)) return std::nullopt;
  return tag;
}

void fail_layout(std::string_view kind, std::string_view evidence) {
  fail_unsupported("this is a DeepSpeed save with {} ({}), which ckpt does not consolidate", kind,
                   evidence);
}

SaveFiles::SaveFiles(const Folder& folder) {
  const std::vector<std::string> names = folder.names();
  std::size_t bf16_files = 0;
  for (const std::string& name : names) {
    if (const std::string_view other = other_layout_of(name); !other.empty())
      fail_layout(other, "it has " + quote(name));
    const auto note = [&](std::string_view prefix, std::string_view suffix, std::size_t& count) {
      if (const auto rank = torch_ranks::number_between(name, prefix, suffix))
        count = std::max(count, *rank + 1);
    };
    note(kRankPrefix, kModelSuffix, model_files_);
    note(kRankPrefix, kOptimizerSuffix, optimizer_files_);
    note(kBf16RankPrefix, kOptimizerSuffix, bf16_files);
  }
  const auto has = [&](std::string_view name) { return std::ranges::binary_search(names, name); };
  const auto fail_mixture = [](std::string_view one, std::string_view other) {
    fail_damaged("the folder mixes two saves: it has {} and {}", quote(one), quote(other));
  };
  if (model_files_ > 0 && has(kSharedModelFile))
    fail_mixture(kSharedModelFile, model_file(model_files_ - 1));
  if (optimizer_files_ > 0 && bf16_files > 0) {
    fail_mixture(optimizer_file(optimizer_files_ - 1),
                 fmt::format("{}{}{}", kBf16RankPrefix, bf16_files - 1, kOptimizerSuffix));
  }
  bf16_ = bf16_files > 0;
  optimizer_files_ += bf16_files;
  if (optimizer_files_ == 0 && has("zero") && folder.type("zero") == PathType::folder)
    fail_layout("the universal layout", "it has 'zero/'");
}

std::string SaveFiles::model_file(std::size_t rank) const {
  return has_model_file_per_rank() ? fmt::format("{}{}{}", kRankPrefix, rank, kModelSuffix)
                                   : std::string(kSharedModelFile);
}

std::string SaveFiles::optimizer_file(std::size_t rank) const {
  return fmt::format("{}{}{}", bf16_ ? kBf16RankPrefix : kRankPrefix, rank, kOptimizerSuffix);
}

std::string SaveFiles::file_beyond(std::size_t count) const {
  if (optimizer_files_ > count) return optimizer_file(optimizer_files_ - 1);
  return model_files_ > count ? model_file(model_files_ - 1) : "";
}

}  // namespace ckpt::deepspeed
