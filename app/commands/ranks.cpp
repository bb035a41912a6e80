#include "commands/ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "ckpt/files.h"
#include "ckpt/text.h"
#include "cli/argument_values.h"
#include "commands/commands.h"
#include "commands/rank_paths.h"

namespace ckpt::app {
namespace {

std::string first_input_with_rank(const Arguments& arguments) {
  std::vector<std::string> paths = {arguments.input, arguments.verify.actual.value_or("")};
  paths.insert(paths.end(), arguments.items.items.begin(), arguments.items.items.end());
  paths.insert(paths.end(), arguments.items.files.begin(), arguments.items.files.end());
  const auto found = std::find_if(paths.begin(), paths.end(), has_rank);
  return found == paths.end() ? "" : *found;
}

bool exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ||
         std::filesystem::exists(path.substr(path.find('=') + 1), ignored);
}

// Each rank is selected from before the merge, so that what is left out need not agree.
Transforms take_selection(Transforms& transforms) {
  Transforms selection;
  selection.root = std::exchange(transforms.root, {});
  selection.state_dict = std::exchange(transforms.state_dict, false);
  selection.include = std::exchange(transforms.include, {});
  selection.exclude = std::exchange(transforms.exclude, {});
  selection.tensors_only = std::exchange(transforms.tensors_only, false);
  // Parts are summed in the dtype that they really have.
  selection.view_dtypes = transforms.view_dtypes;
  std::erase_if(transforms.view_dtypes, [](const DTypeView& view) { return view.from != view.to; });
  selection.allow_unmatched = transforms.allow_unmatched;
  return selection;
}

}  // namespace

Ranks::Ranks(const Arguments& arguments, Console& console, MpiJob* job)
    : arguments_(arguments),
      own_(arguments.ranks),
      console_(console),
      job_(job),
      source_(first_input_with_rank(arguments)),
      output_has_rank_(has_rank(arguments.output) || has_rank(arguments.run.folder)),
      has_rules_(!own_.placement.split.empty() || !own_.placement.partial.empty()) {
  if (job_ != nullptr) {
    if (own_.count && *own_.count != job_->world().size)
      fail_usage(fmt::format("--ranks {} is not the {} that MPI started", *own_.count,
                             counted(job_->world().size, "rank")));
    gathers_ = arguments.save.global_dst_rank ||
               (!output_has_rank_ && (!source_.empty() || has_rules_ ||
                                      !arguments.run.folder.empty() || arguments.output == "-"));
    if (!gathers_ && has_rank(arguments.run.folder))
      fail_usage("--mpi saves into one run folder; leave it out for one run for each rank");
    if (!gathers_ && has_rules_ && !source_.empty())
      fail_usage(
          "with {rank} on both sides each rank converts its own, so --split and --partial do not "
          "apply; --global-dst-rank merges");
    if (arguments.verify.actual && gathers_ &&
        has_rank(arguments.input) == has_rank(*arguments.verify.actual))
      fail_usage(
          "with --mpi, just one of the two checkpoints can be merged from ranks; give it {rank}");
    if (arguments.verify.round_trip && !gathers_)
      fail_usage("ranks cannot share --roundtrip; leave out --mpi");
  } else if (own_.count) {
    if (source_.empty() && !output_has_rank_)
      fail_usage("--ranks needs {rank} in a path, as in 'shard-{rank}.pt'");
    if (has_rank(arguments.run.folder)) fail_usage("--ranks cannot cut into run folders");
  } else if (has_rules_) {
    fail_usage("--split and --partial need --ranks N, or --mpi");
  } else if (!source_.empty() && !output_has_rank_ && !launcher_world() &&
             exists(for_rank(source_, 1))) {
    fail_usage(
        fmt::format("'{}' names several ranks' files, and no launcher says which rank this is; "
                    "--ranks N merges them",
                    printable(source_)));
  }
}

bool Ranks::takes_part() const {
  return job_ != nullptr || is_destination(arguments_.save);
}

unsigned Ranks::own_rank() const {
  return job_ != nullptr ? job_->world().rank : launcher_world().value_or(World{}).rank;
}

Runtime Ranks::runtime() const {
  const Runtime own = console_.runtime(arguments_.threads);
  return job_ != nullptr && !gathers_ && !output_has_rank_ ? job_->sharing(own) : own;
}

bool Ranks::is_gathered(const std::string& path) const {
  return gathers_ && (source_.empty() || has_rank(path));
}

void Ranks::warn_of_next_rank(const std::string& path) const {
  const std::string next = for_rank(path, own_.count.value_or(0));
  if (!exists(next)) return;
  console_.warn({{"more-ranks", next,
                  fmt::format("'{}' exists too, but --ranks {} leaves it out", printable(next),
                              own_.count.value_or(0))}});
}

std::optional<Checkpoint> Ranks::merged(const std::string& path, const Load& load,
                                        const Transforms& selection) const {
  const auto selected = [&](unsigned rank) {
    Checkpoint own = load([&](const std::string& each) { return for_rank(each, rank); });
    transform(own, selection);
    return own;
  };
  const Runtime runtime = console_.runtime(arguments_.threads);
  if (job_ != nullptr) {
    Checkpoint own;
    open_together([&] { own = selected(own_rank()); }, job_->sharing(runtime));
    return job_->gather(own, own_.placement, runtime);
  }
  warn_of_next_rank(path);
  std::vector<Checkpoint> all;
  open_together([&] {
    all.clear();
    for (unsigned rank = 0; rank < own_.count; ++rank) all.push_back(selected(rank));
  });
  return merge_ranks(all, own_.placement, runtime);
}

std::optional<Ranks::Loaded> Ranks::read(const std::string& path, const Load& load,
                                         const Transforms& transforms,
                                         const std::string& like) const {
  Transforms rest = transforms;
  const bool merges = job_ != nullptr ? is_gathered(path) : own_.count && has_rank(path);
  std::optional<Checkpoint> checkpoint;
  if (merges) {
    checkpoint = merged(path, load, take_selection(rest));
  } else {
    const auto own_path = [&](const std::string& each) {
      return has_rank(each) ? for_rank(each, own_rank()) : each;
    };
    // Unless they gather, all ranks come here, and must not each find another version.
    const bool all_read = job_ != nullptr && !gathers_;
    open_together([&] { checkpoint = load(own_path); }, all_read ? job_->sharing({}) : Runtime{});
  }
  if (!checkpoint) return std::nullopt;
  std::vector<Decision> decisions = apply_transforms(*checkpoint, rest, like, console_);
  // Only a plan and JSON show them, and there may be several for each tensor.
  if (!arguments_.json && !arguments_.save.dry_run) decisions = std::vector<Decision>();
  return Loaded{std::move(*checkpoint), std::move(decisions)};
}

SaveOptions Ranks::options_for(unsigned rank) const {
  SaveOptions options = arguments_.save;
  options.manifest = for_rank(options.manifest, rank);
  options.global_dst_rank.reset();
  return options;
}

SaveReport Ranks::write_every_rank(const Checkpoint& whole) const {
  std::vector<Checkpoint> parts;
  std::vector<Output> outputs;
  const unsigned count = own_.count.value_or(1);
  parts.reserve(count);
  for (unsigned rank = 0; rank < count; ++rank) {
    parts.push_back(cut_for_rank(whole, own_.placement, {rank, count}));
    outputs.push_back({parts.back(), for_rank(arguments_.output, rank), options_for(rank)});
  }
  console_.warn(
      {parts[0].warnings().begin() + std::ssize(whole.warnings()), parts[0].warnings().end()});
  warn_of_next_rank(arguments_.output);
  std::vector<SaveReport> reports = save_together(outputs, runtime());
  SaveReport& total = reports[0];
  total.path = arguments_.output;
  std::set<std::string> said;
  for (const Warning& warning : total.warnings) said.insert(warning.message);
  for (const SaveReport& report : std::span(reports).subspan(1)) {
    for (const Warning& warning : report.warnings) {
      if (said.insert(warning.message).second) total.warnings.push_back(warning);
    }
    total.total_bytes += report.total_bytes;
    total.files.insert(total.files.end(), report.files.begin(), report.files.end());
    total.removed.insert(total.removed.end(), report.removed.begin(), report.removed.end());
    total.findings.insert(total.findings.end(), report.findings.begin(), report.findings.end());
  }
  return std::move(total);
}

SaveReport Ranks::write(const Checkpoint& checkpoint) const {
  const bool several = output_has_rank_ && (job_ != nullptr ? !gathers_ : own_.count.has_value());
  const std::string& manifest = arguments_.save.manifest;
  if (several && !manifest.empty() && !has_rank(manifest))
    fail_usage(
        "each rank's output has a manifest of its own, so --write-manifest needs {rank} too");
  if (several && job_ == nullptr) return write_every_rank(checkpoint);

  const unsigned rank = output_has_rank_ || has_rank(manifest) ? own_rank() : 0;
  const std::string path = for_rank(arguments_.output, rank);
  if (several)
    return job_->save_each(cut_for_rank(checkpoint, own_.placement, job_->world()), path,
                           options_for(rank), runtime());
  if (arguments_.run.folder.empty()) return save(checkpoint, path, options_for(rank), runtime());
  return Run(for_rank(arguments_.run.folder, rank))
      .save(checkpoint, arguments_.run.commit, options_for(rank), runtime());
}

}  // namespace ckpt::app
