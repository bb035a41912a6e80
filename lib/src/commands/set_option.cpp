// Which member of a request each option sets. A `try_set` returns false for one that it lacks.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "ckpt/diff.h"
#include "ckpt/files.h"
#include "commands/option_values.h"
#include "storage/remote/address.h"

namespace ckpt::commands {
namespace {

unsigned parse_rank_count(const Setting& setting) {
  constexpr std::uint64_t kMostRanks = 1'000'000;
  const std::uint64_t count = parse_count(setting);
  if (count == 0 || count > kMostRanks)
    fail_usage("{} must be from 1 to a million", setting.option);
  return static_cast<unsigned>(count);
}

bool try_set(OpenOptions& open, const Setting& setting) {
  switch (setting.option) {
    case Option::from: open.format = parse_text(setting); break;
    case Option::spec: open.spec = parse_text(setting); break;
    case Option::allow_unfinished: open.allow_unfinished = true; break;
    case Option::input_program:
    case Option::program: open.program = parse_text(setting); break;
    case Option::paddle_names: open.paddle_names = parse_paddle_names(setting); break;
    case Option::variant: open.variant = parse_text(setting); break;
    case Option::companions: open.companions = parse_text(setting); break;
    default: return false;
  }
  return true;
}

bool try_set(Transforms& steps, const Setting& setting) {
  switch (setting.option) {
    case Option::root: steps.root = parse_text(setting); break;
    case Option::state_dict: steps.state_dict = true; break;
    case Option::include: steps.include.push_back(setting.value); break;
    case Option::exclude: steps.exclude.push_back(setting.value); break;
    case Option::tensors_only: steps.tensors_only = true; break;
    case Option::view_dtype: steps.view_dtypes.push_back(parse_view_dtype(setting)); break;
    case Option::dequantize: steps.dequantize = parse_dtype(setting.value); break;
    case Option::lora: steps.adapters.push_back(parse_text(setting)); break;
    case Option::recipe: steps.recipes.push_back(parse_text(setting)); break;
    case Option::reverse: steps.reverse = true; break;
    case Option::strip_prefix: steps.strip_prefix.push_back(setting.value); break;
    case Option::add_prefix: steps.add_prefix = parse_text(setting); break;
    case Option::rename: steps.rename.push_back(setting.value); break;
    case Option::preset: steps.preset = parse_preset(setting); break;
    case Option::transpose: steps.transpose.push_back(setting.value); break;
    case Option::no_transpose: steps.no_transpose.push_back(setting.value); break;
    case Option::cast: steps.casts.push_back(parse_cast(setting)); break;
    case Option::cast_dtype: steps.casts.push_back(parse_cast_dtype(setting)); break;
    case Option::allow_overflow: steps.allow_overflow = true; break;
    default: return false;
  }
  return true;
}

bool try_set(Reading& reading, const Setting& setting) {
  switch (setting.option) {
    case Option::like: reading.like = parse_text(setting); break;
    case Option::ranks: reading.ranks = parse_rank_count(setting); break;
    case Option::to_ranks: reading.to_ranks = parse_rank_count(setting); break;
    case Option::split: reading.placement.split.push_back(parse_split(setting)); break;
    case Option::partial: reading.placement.partial.push_back(setting.value); break;
    case Option::allow_unmatched:
      reading.transforms.allow_unmatched = true;
      reading.placement.allow_unmatched = true;
      break;
    default: return try_set(reading.open, setting) || try_set(reading.transforms, setting);
  }
  return true;
}

bool try_set(SaveOptions& save, const Setting& setting) {
  switch (setting.option) {
    case Option::to: save.format = parse_text(setting); break;
    case Option::protocol:
      save.protocol = static_cast<int>(std::min<std::uint64_t>(parse_count(setting), 99));
      break;
    case Option::force: save.force = true; break;
    case Option::verify: save.verify = true; break;
    case Option::dry_run: save.dry_run = true; break;
    case Option::no_sync: save.sync = false; break;
    case Option::no_clone: save.clone = false; break;
    case Option::write_manifest: save.manifest = parse_text(setting); break;
    case Option::max_shard_size: save.max_shard_size = parse_size(setting); break;
    case Option::tied: save.tied = parse_tied(setting); break;
    case Option::metadata: {
      auto [key, value] = parse_assignment(setting);
      save.metadata[key] = std::move(value);
      break;
    }
    case Option::config: save.config.push_back(parse_assignment(setting)); break;
    case Option::optimizer: save.optimizer.push_back(setting.value); break;
    case Option::program: save.program = parse_text(setting); break;
    case Option::paddle_names: save.paddle_names = parse_paddle_names(setting); break;
    case Option::global_dst_rank: save.global_dst_rank = parse_signed(setting); break;
    default: return false;
  }
  return true;
}

// The program and Paddle's names apply to the input and to the output.
bool try_set(Reading& reading, SaveOptions& save, const Setting& setting) {
  const bool for_input = try_set(reading, setting);
  return try_set(save, setting) || for_input;
}

bool try_set(Retention& keep, const Setting& setting) {
  switch (setting.option) {
    case Option::keep_last: keep.last = parse_count(setting); break;
    case Option::keep_best: keep.best.push_back(parse_keep_best(setting)); break;
    default: return false;
  }
  return true;
}

template <class Value>
Value& value_or_new(std::optional<Value>& maybe) {
  return maybe ? *maybe : maybe.emplace();
}

void add_round_trip_formats(RoundTripOptions& options, std::string_view names) {
  // Without any name it must not mean all formats, so it is refused as an unknown one.
  if (names.find_first_not_of(',') == std::string_view::npos) options.formats.emplace_back(names);
  for (const std::string_view name : split(names, ',')) {
    if (name == "all" || name.empty()) continue;
    // Only here is that word a choice. The round trip checks the names of formats.
    if (const std::string question = did_you_mean(name, {"all"}); !question.empty())
      fail_usage("{} is not a format; {}", quote(name), question);
    options.formats.emplace_back(name);
  }
}

// The others would take it for a name or a rule, and repeat or store its pieces, secrets included.
void refuse_misplaced_url(const Setting& setting) {
  constexpr std::array kLocations = {
      Option::spec,     Option::input_program,  Option::program, Option::companions, Option::lora,
      Option::recipe,   Option::like,           Option::run,     Option::items,      Option::each,
      Option::manifest, Option::write_manifest, Option::work_dir};
  if (!is_remote(setting.value) || without_secrets(setting.value) == setting.value) return;
  if (std::ranges::find(kLocations, setting.option) == kLocations.end())
    fail_usage("{} takes no location, and is given {}", setting.option, quote(setting.value));
}

void require_known(bool known, const Setting& setting) {
  if (!known) fail_usage("this command has no option {}", quote(to_string(setting.option)));
}

}  // namespace

void set_option(InspectRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  switch (setting.option) {
    case Option::stats: request.stats = true; break;
    case Option::show: request.show = parse_text(setting); break;
    default: require_known(try_set(request.reading, setting), setting);
  }
}

void set_option(ConvertRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  require_known(try_set(request.reading, request.options, setting), setting);
}

void set_option(AverageRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  switch (setting.option) {
    case Option::weights: request.weights = parse_reals(setting); break;
    case Option::run: request.run = parse_text(setting); break;
    case Option::last: request.last = parse_count(setting); break;
    default: require_known(try_set(request.reading, request.options, setting), setting);
  }
}

void set_option(SaveRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  switch (setting.option) {
    case Option::set: request.assignments.push_back(setting.value); break;
    case Option::items: request.items.files.push_back(setting.value); break;
    case Option::seed: request.items.seed = parse_count(setting); break;
    case Option::run: request.run = parse_text(setting); break;
    case Option::id: request.commit.id = parse_text(setting); break;
    case Option::metric: {
      const auto [name, figure] = parse_metric(setting);
      request.commit.metrics[name] = figure;
      break;
    }
    default:
      require_known(try_set(request.commit.keep, setting) ||
                        try_set(request.reading, request.options, setting),
                    setting);
  }
}

void set_option(VerifyRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  VerifyOptions& checks = request.options;
  switch (setting.option) {
    case Option::atol: value_or_new(checks.tolerance).absolute = parse_real(setting); break;
    case Option::rtol: value_or_new(checks.tolerance).relative = parse_real(setting); break;
    case Option::actual_from: request.actual_format = parse_text(setting); break;
    case Option::both: request.both = true; break;
    case Option::tied:
      request.reading.transforms.drop_tied = parse_tied(setting) == Tied::once;
      break;
    case Option::each: request.each.push_back(parse_text(setting)); break;
    case Option::safe: checks.safe = true; break;
    case Option::allow: checks.allow.push_back(parse_text(setting)); break;
    case Option::finite: checks.finite = true; break;
    case Option::nonzero: checks.nonzero.push_back(setting.value); break;
    case Option::manifest: checks.manifest = parse_text(setting); break;
    case Option::write_manifest: checks.write_manifest = parse_text(setting); break;
    case Option::roundtrip:
      add_round_trip_formats(value_or_new(request.round_trip), setting.value);
      break;
    case Option::work_dir: value_or_new(request.round_trip).work_dir = setting.value; break;
    case Option::device: value_or_new(request.round_trip).device = setting.value; break;
    case Option::allow_unmatched: checks.allow_unmatched = true; [[fallthrough]];
    default: require_known(try_set(request.reading, setting), setting);
  }
}

void set_option(DiffRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  switch (setting.option) {
    case Option::depth: request.depth = parse_count(setting); break;
    case Option::actual_from: request.after_format = parse_text(setting); break;
    case Option::both: request.both = true; break;
    case Option::tied:
      request.reading.transforms.drop_tied = parse_tied(setting) == Tied::once;
      break;
    default: require_known(try_set(request.reading, setting), setting);
  }
}

void set_option(RunScanRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  require_known(try_set(request.reading, setting), setting);
}

void set_option(RunRequest& request, const Setting& setting) {
  refuse_misplaced_url(setting);
  switch (setting.option) {
    case Option::verify: request.verify = true; break;
    case Option::dry_run: request.dry_run = true; break;
    default: require_known(try_set(request.keep, setting), setting);
  }
}

}  // namespace ckpt::commands
