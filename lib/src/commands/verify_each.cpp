#include "commands/verify_each.h"

#include <utility>

#include "base/error.h"
#include "check/each.h"
#include "commands/url_patterns.h"

namespace ckpt::commands {
namespace {

void add_given(std::initializer_list<std::pair<Option, bool>> options, std::vector<Option>& given) {
  for (const auto& [option, is_given] : options) {
    if (is_given) given.push_back(option);
  }
}

void refuse_what_needs_one(const VerifyRequest& request, const Context& context) {
  if (!request.expected.empty() || request.actual)
    fail_usage("{} takes the place of the checkpoints to check or compare", Option::each);
  const Reading& reading = request.reading;
  const VerifyOptions& checks = request.options;
  std::vector<Option> given = options_for_one_checkpoint(reading);
  add_given({{Option::tensors_only, reading.transforms.tensors_only},
             {Option::tied, reading.transforms.drop_tied},
             {Option::allow_overflow, reading.transforms.allow_overflow},
             {Option::from, !reading.open.format.empty()},
             {Option::spec, !reading.open.spec.empty()},
             {Option::program, !reading.open.program.empty()},
             {Option::paddle_names, reading.open.paddle_names != PaddleNames::automatic},
             {Option::variant, !reading.open.variant.empty()},
             {Option::companions, !reading.open.companions.empty()},
             {Option::ranks, reading.ranks.has_value()},
             {Option::to_ranks, reading.to_ranks.has_value()},
             {Option::split, !reading.placement.split.empty()},
             {Option::partial, !reading.placement.partial.empty()},
             {Option::mpi, context.job != nullptr},
             {Option::rtol, checks.tolerance && checks.tolerance->relative != 0},
             {Option::atol, checks.tolerance.has_value()},
             {Option::actual_from, !request.actual_format.empty()},
             {Option::both, request.both},
             {Option::manifest, !checks.manifest.empty()},
             {Option::write_manifest, !checks.write_manifest.empty()},
             {Option::roundtrip, request.round_trip.has_value()}},
            given);
  if (given.empty()) return;
  fail_usage("{} does not go with {}, which checks many checkpoints just as they are", given[0],
             Option::each, advice("verify that checkpoint on its own"));
}

}  // namespace

std::vector<Option> options_for_one_checkpoint(const Reading& reading) {
  const Transforms& steps = reading.transforms;
  std::vector<Option> given;
  add_given({{Option::root, steps.root.has_value()},
             {Option::state_dict, steps.state_dict},
             {Option::include, !steps.include.empty()},
             {Option::exclude, !steps.exclude.empty()},
             {Option::view_dtype, !steps.view_dtypes.empty()},
             {Option::dequantize, steps.dequantize.has_value()},
             {Option::lora, !steps.adapters.empty()},
             {Option::recipe, !steps.recipes.empty()},
             {Option::strip_prefix, !steps.strip_prefix.empty()},
             {Option::add_prefix, !steps.add_prefix.empty()},
             {Option::rename, !steps.rename.empty()},
             {Option::preset, steps.preset != Preset::unset},
             {Option::transpose, !steps.transpose.empty()},
             {Option::no_transpose, !steps.no_transpose.empty()},
             {Option::cast_dtype, !steps.casts.empty() && steps.casts[0].from},
             {Option::cast, !steps.casts.empty()},
             {Option::like, steps.like != nullptr || !reading.like.empty()}},
            given);
  return given;
}

void run_verify_each(const VerifyRequest& request, Caller& caller, VerifyReport& report) {
  refuse_what_needs_one(request, caller.context());
  caller.begin_cancellable_work();
  report.result =
      verify_each(with_url_patterns_expanded(request.each), request.reading.open.allow_unfinished,
                  request.options, caller.context().runtime, report.checkpoints.emplace());
  caller.warn(std::exchange(report.result.warnings, {}));
}

}  // namespace ckpt::commands
