#include "ckpt/wording.h"

#include <fmt/format.h>

#include <utility>

namespace ckpt {
namespace {

struct OptionNames {
  Option option;
  std::string_view name;
  std::string_view member;  // Empty if only a command has it.
};

constexpr OptionNames kOptions[] = {
    {Option::from, "from", "OpenOptions::format"},
    {Option::spec, "spec", "OpenOptions::spec"},
    {Option::input_program, "input_program", "OpenOptions::program"},
    {Option::allow_unfinished, "allow_unfinished", "OpenOptions::allow_unfinished"},
    {Option::paddle_names, "paddle_names", "OpenOptions::paddle_names"},
    {Option::to, "to", "SaveOptions::format"},
    {Option::protocol, "protocol", "SaveOptions::protocol"},
    {Option::force, "force", "SaveOptions::force"},
    {Option::verify, "verify", "SaveOptions::verify"},
    {Option::max_shard_size, "max_shard_size", "SaveOptions::max_shard_size"},
    {Option::metadata, "metadata", "SaveOptions::metadata"},
    {Option::optimizer, "optimizer", "SaveOptions::optimizer"},
    {Option::program, "program", "SaveOptions::program"},
    {Option::global_dst_rank, "global_dst_rank", "SaveOptions::global_dst_rank"},
    {Option::root, "root", "Transforms::root"},
    {Option::state_dict, "state_dict", "Transforms::state_dict"},
    {Option::include, "include", "Transforms::include"},
    {Option::exclude, "exclude", "Transforms::exclude"},
    {Option::tensors_only, "tensors_only", "Transforms::tensors_only"},
    {Option::view_dtype, "view_dtype", "Transforms::view_dtypes"},
    {Option::strip_prefix, "strip_prefix", "Transforms::strip_prefix"},
    {Option::add_prefix, "add_prefix", "Transforms::add_prefix"},
    {Option::rename, "rename", "Transforms::rename"},
    {Option::preset, "preset", "Transforms::preset"},
    {Option::transpose, "transpose", "Transforms::transpose"},
    {Option::no_transpose, "no_transpose", "Transforms::no_transpose"},
    {Option::cast, "cast", "Transforms::casts"},
    {Option::cast_dtype, "cast_dtype", "Transforms::casts"},
    {Option::like, "like", "Transforms::like"},
    {Option::allow_overflow, "allow_overflow", "Transforms::allow_overflow"},
    {Option::allow_unmatched, "allow_unmatched", "allow_unmatched"},
    {Option::set, "set", "assign()"},
    {Option::finite, "finite", "VerifyOptions::finite"},
    {Option::nonzero, "nonzero", "VerifyOptions::nonzero"},
    {Option::both, "both", ""},
    {Option::split, "split", "Placement::split"},
    {Option::partial, "partial", "Placement::partial"},
    {Option::mpi, "mpi", "MpiJob"},
    {Option::keep_last, "keep_last", "Retention::last"},
    {Option::keep_best, "keep_best", "Retention::best"},
    {Option::actual_from, "actual_from", "commands::VerifyRequest::actual_format"},
    {Option::atol, "atol", "Tolerance::absolute"},
    {Option::rtol, "rtol", "Tolerance::relative"},
    {Option::manifest, "manifest", "VerifyOptions::manifest"},
    {Option::write_manifest, "write_manifest", "SaveOptions::manifest"},
    {Option::roundtrip, "roundtrip", "RoundTripOptions::formats"},
    {Option::work_dir, "work_dir", "RoundTripOptions::work_dir"},
    {Option::device, "device", "RoundTripOptions::device"},
    {Option::dry_run, "dry_run", "SaveOptions::dry_run"},
    {Option::no_sync, "no_sync", "SaveOptions::sync"},
    {Option::tied, "tied", "SaveOptions::tied"},
    {Option::ranks, "ranks", "commands::Reading::ranks"},
    {Option::stats, "stats", "commands::InspectRequest::stats"},
    {Option::show, "show", "commands::InspectRequest::show"},
    {Option::items, "items", "Items::files"},
    {Option::seed, "seed", "Items::seed"},
    {Option::run, "run", "commands::SaveRequest::run"},
    {Option::id, "id", "RunCommit::id"},
    {Option::metric, "metric", "RunCommit::metrics"},
    {Option::dequantize, "dequantize", "Transforms::dequantize"},
    {Option::lora, "lora", "Transforms::adapters"},
    {Option::recipe, "recipe", "Transforms::recipes"},
    {Option::reverse, "reverse", "Transforms::reverse"},
    {Option::weights, "weights", "commands::AverageRequest::weights"},
    {Option::last, "last", "commands::AverageRequest::last"},
    {Option::to_ranks, "to_ranks", "commands::Reading::to_ranks"},
    {Option::variant, "variant", "OpenOptions::variant"},
    {Option::companions, "companions", "OpenOptions::companions"},
    {Option::config, "config", "SaveOptions::config"},
    {Option::safe, "safe", "VerifyOptions::safe"},
    {Option::allow, "allow", "VerifyOptions::allow"},
    {Option::each, "each", "commands::VerifyRequest::each"},
    {Option::depth, "depth", "commands::DiffRequest::depth"},
    {Option::no_clone, "no_clone", "SaveOptions::clone"},
};

constexpr bool is_in_order() {
  for (std::size_t i = 0; i < std::size(kOptions); ++i) {
    if (static_cast<std::size_t>(kOptions[i].option) != i) return false;
  }
  return true;
}
static_assert(is_in_order());

// Empty if the caller has none of its options.
std::string spell_remedy(const Remedy& remedy, const Spelling& spelling) {
  std::vector<std::string> choices;
  for (const Setting& setting : remedy.any_of) {
    if (std::string choice = spelling(setting); !choice.empty())
      choices.push_back(std::move(choice));
  }
  if (choices.empty() && !remedy.any_of.empty()) return {};
  std::string text = remedy.action;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    text += i == 0 ? (text.empty() ? "" : " ") : i + 1 < choices.size() ? ", " : " or ";
    text += choices[i];
  }
  if (!remedy.effect.empty() && !remedy.effect.starts_with(',')) text += ' ';
  return text + remedy.effect;
}

std::string spell_problem(const Problem& problem, const Spelling& spelling) {
  std::string text;
  for (std::size_t i = 0; i < problem.text.size(); ++i) {
    text += problem.text[i];
    if (i >= problem.about.size()) continue;
    const std::string setting = spelling(problem.about[i]);
    text += setting.empty() ? library_spelling(problem.about[i]) : setting;
  }
  const char* separator = "; ";
  for (const Remedy& remedy : problem.remedies) {
    if (const std::string way = spell_remedy(remedy, spelling); !way.empty())
      text += std::exchange(separator, ", or ") + way;
  }
  return text;
}

}  // namespace

std::string_view to_string(Option option) {
  return kOptions[static_cast<std::size_t>(option)].name;
}

std::string library_spelling(const Setting& setting) {
  const std::string_view member = kOptions[static_cast<std::size_t>(setting.option)].member;
  if (member.empty() || setting.value.empty()) return std::string(member);
  return fmt::format("{} ({})", member, setting.value);
}

std::string spell(const Wording& wording, const Spelling& spelling) {
  std::string text;
  const char* separator = "";
  for (const Problem& problem : wording)
    text += std::exchange(separator, "\n  ") + spell_problem(problem, spelling);
  return text;
}

}  // namespace ckpt
