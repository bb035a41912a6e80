#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "model/facts/key_table.h"
#include "model/names.h"
#include "sources/quantized/block_types.h"
#include "transform/porting/layers.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

constexpr const char* kUnmatched = "unmatched";

void fail_or_warn(const std::string& rule, const Message& message, bool allowed,
                  std::vector<Warning>& warnings) {
  if (!allowed) fail_usage("{}", message, with({Option::allow_unmatched}, "lets that pass"));
  warnings.push_back(make_warning(kUnmatched, rule, message));
}

// A rule for the tensors named `norm` must not rename the key of their epsilon.
Step sparing_keys(const Step& step) {
  return [step](Transformation& job) { without_key_table(job.contents, [&] { step(job); }); };
}

}  // namespace

void report_unmatched(const Contents& contents, const Setting& pattern, std::string_view what,
                      bool allowed, std::vector<Warning>& warnings) {
  // Finding the nearest names searches them all, so of many patterns only the first few get them.
  constexpr std::ptrdiff_t kMostSearches = 3;
  const bool enough = allowed && std::ssize(warnings) >= kMostSearches &&
                      std::all_of(warnings.end() - kMostSearches, warnings.end(),
                                  [](const Warning& each) { return each.kind == kUnmatched; });
  Message message = say("{} matches {}", Setting(pattern.option, quote(pattern.value)), what);
  if (!enough) message += "; " + nearest_names(contents.graph, contents.root, pattern.value);
  fail_or_warn(pattern.value, message, allowed, warnings);
}

void Transformation::report_unmatched_rule(const Setting& rule) const {
  std::set<std::string> present;
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    const BlockType* blocks = block_type_of(contents.graph, tensor.value);
    present.emplace(blocks != nullptr ? blocks->name
                                      : to_string(contents.graph.tensor(tensor.value).view.dtype));
  }
  fail_or_warn(rule.value,
               say("{} matches no tensor; the dtypes here are: {}", rule,
                   join({present.begin(), present.end()}, ", ")),
               options.allow_unmatched, contents.warnings);
}

void Transformation::report_unmatched(const Setting& pattern, std::string_view what) const {
  ckpt::report_unmatched(contents, pattern, what, options.allow_unmatched, contents.warnings);
}

void Transformation::report_unmatched(Option option, const GlobSet& globs) const {
  for (const std::string& glob : globs.unmatched()) report_unmatched({option, glob});
}

std::vector<Step> steps_for(const Transforms& options, Stages stages) {
  const bool selects = !options.include.empty() || !options.exclude.empty();
  const bool renames =
      !options.strip_prefix.empty() || !options.add_prefix.empty() || !options.rename.empty();
  const bool orients = options.preset != Preset::unset || !options.transpose.empty() ||
                       !options.no_transpose.empty();
  using Table = std::vector<std::pair<bool, Step>>;
  const Table selection = {
      {options.root.has_value(), take_root},
      {options.state_dict, take_state_dicts},
      {selects, select_names},
      {options.tensors_only, keep_only_tensors},
      // Parts are summed in the dtype that they really have.
      {true, view_dtypes},
  };
  const Table dequantizing = {{options.dequantize.has_value(), dequantize_weights}};
  const Table changes = {
      {!options.adapters.empty(), merge_adapters},
      {!options.recipes.empty() || options.reverse, run_recipes},
      {renames, rename_values},
      {options.like != nullptr, take_reference_names},
      {orients, ports(options.preset) ? port_layers : orient_weights},
      {!options.casts.empty(), apply_casts},
      {options.drop_tied, drop_tied_names},
      {options.like != nullptr, conform_to_reference},
  };
  std::vector<Step> steps;
  const auto add = [&](Stage stage, const Table& table) {
    for (const auto& [is_wanted, step] : table) {
      if (!is_wanted || stage < stages.first || stage > stages.last) continue;
      steps.push_back(stage == Stage::selection ? step : sparing_keys(step));
    }
  };
  add(Stage::selection, selection);
  add(Stage::dequantizing, dequantizing);
  add(Stage::changes, changes);
  return steps;
}

std::vector<Decision> transform(Checkpoint& checkpoint, const Transforms& transforms,
                                Stages stages) {
  Transformation job{contents_of(checkpoint), transforms};
  in_file(job.contents.path, [&] {
    for (const Step& step : steps_for(transforms, stages)) step(job);
  });
  return std::move(job.decisions);
}

std::vector<Decision> transform(Checkpoint& checkpoint, const Transforms& transforms) {
  return transform(checkpoint, transforms, {});
}

}  // namespace ckpt
