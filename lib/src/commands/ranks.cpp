#include "commands/ranks.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "commands/rank_paths.h"
#include "distributed/merge.h"
#include "distributed/placement.h"
#include "formats/registry.h"
#include "storage/location.h"
#include "storage/remote/address.h"
#include "storage/remote/opened_versions.h"

namespace ckpt::commands {
namespace {

std::string first_with_rank(const std::vector<std::string>& paths) {
  const auto found = std::find_if(paths.begin(), paths.end(), has_rank);
  return found == paths.end() ? "" : *found;
}

// It may also be an item such as "name=path".
bool exists(const std::string& path) {
  const std::string source = is_remote(path) ? path : path.substr(path.find('=') + 1);
  if (!is_remote(source)) return exists_at(path) || exists_at(source);
  try {
    return exists_at(source);
  } catch (const Error& error) {
    // Many servers refuse where they have nothing. Other trouble comes again with the real parts.
    if (error.kind() != ErrorKind::io) throw;
    return false;
  }
}

bool is_distributed_folder(const std::string& path) {
  const Location location = resolve(path);
  if (location.type() != PathType::folder) return false;
  const OpenOptions options;
  Input input(location, options);
  return std::ranges::any_of(all_formats(), [&](const Format& format) {
    return format.takes(Option::ranks) && format.probe(input) != Evidence::none;
  });
}

}  // namespace

std::vector<Decision> transform_and_warn(Checkpoint& checkpoint, Transforms transforms,
                                         const std::string& like, Stages stages, Caller& caller) {
  const std::size_t from_reading = checkpoint.warnings().size();
  std::optional<Checkpoint> reference;
  if (!like.empty()) transforms.like = &reference.emplace(open(like));
  const auto pass_on = [&] { caller.warn(std::span(checkpoint.warnings()).subspan(from_reading)); };
  std::vector<Decision> decisions;
  try {
    decisions = transform(checkpoint, transforms, stages);
  } catch (const Error&) {
    pass_on();
    throw;
  }
  pass_on();
  return decisions;
}

Ranks::Load opening(const std::string& path, const OpenOptions& options) {
  return [&](const auto& own_path) { return open(own_path(path), options); };
}

Ranks::Ranks(const Reading& reading, const std::vector<std::string>& inputs, Target target,
             Caller& caller)
    : count_(reading.ranks),
      output_count_(reading.to_ranks ? reading.to_ranks : count_),
      placement_(reading.placement),
      target_(std::move(target)),
      caller_(caller),
      job_(caller.context().job),
      source_(first_with_rank(inputs)),
      output_has_rank_(has_rank(target_.path) || has_rank(target_.run)),
      has_rules_(!placement_.split.empty() || !placement_.partial.empty()),
      compares_parts_(target_.path.empty() && std::ranges::count_if(inputs, has_rank) == 2) {
  if (count_ == 0U) fail_usage("{} must be at least 1", Option::ranks);
  has_pieces_ = ends_in_pieces(inputs);
  if (reading.to_ranks) check_other_count();
  if (has_pieces_) check_options_of_pieces();
  if (job_ == nullptr) {
    check_options_without_mpi();
    if (reading.to_ranks || (count_ && !source_.empty() && (output_has_rank_ || has_pieces_)))
      recut_ = std::make_shared<Recut>(placement_);
    return;
  }
  gathers_ = target_.options.global_dst_rank ||
             (!output_has_rank_ && (!source_.empty() || (has_rules_ && !has_pieces_) ||
                                    !target_.run.empty() || target_.path == "-"));
  check_options_with_mpi();
}

bool Ranks::ends_in_pieces(const std::vector<std::string>& inputs) const {
  if (output_has_rank_) return false;
  const std::string& format = target_.options.format;
  if (target_.path.empty() && target_.run.empty()) {
    // A comparison takes the flags of the conversion that it checks.
    return (count_ || has_rules_) && inputs.size() == 2 && !inputs[1].empty() &&
           !has_rank(inputs[1]) && is_distributed_folder(inputs[1]);
  }
  if (!format.empty()) return format_named(format).takes(Option::ranks);
  // A run goes on in the format that it has, which refuses the count if it cannot use it.
  return !target_.run.empty() && count_ && source_.empty() && job_ == nullptr;
}

void Ranks::check_options_of_pieces() const {
  if (!source_.empty()) return;
  if (!placement_.partial.empty()) {
    fail_usage("a distributed checkpoint holds whole values, so {} needs {{rank}} in the input",
               Option::partial);
  }
  // The rules would join the ranks' copies of one input.
  if (job_ != nullptr && has_rules_ && (target_.options.global_dst_rank || !target_.run.empty())) {
    fail_usage("here one rank would gather, so {} needs {{rank}} in the input", Option::split,
               Remedy{"leave out", {Option::mpi}, "to cut one checkpoint"});
  }
}

void Ranks::check_other_count() const {
  if (output_count_ == 0U) fail_usage("{} must be at least 1", Option::to_ranks);
  if (job_ != nullptr)
    fail_usage("{} works in one process", Option::to_ranks, Remedy{"leave out", {Option::mpi}, ""});
  if (has_pieces_ && source_.empty()) {
    fail_usage("{} needs {{rank}} in the input", Option::to_ranks,
               with({{Option::ranks, "N"}}, "alone cuts one checkpoint into pieces"));
  }
  if (!compares_parts_ && !has_pieces_ && (source_.empty() || !output_has_rank_)) {
    fail_usage("{} needs {{rank}} in both paths", Option::to_ranks,
               with({{Option::ranks, "N"}}, "alone merges into one checkpoint, or cuts one"));
  }
  if (!count_) {
    fail_usage("{} needs {}, the number of parts to merge", Option::to_ranks,
               Setting(Option::ranks, "N"));
  }
}

Ranks Ranks::of_output() const {
  Ranks other = *this;
  other.count_ = output_count_;
  other.reads_output_ = true;
  return other;
}

void Ranks::check_options_with_mpi() const {
  const bool just_counts_pieces = has_pieces_ && source_.empty();
  if (count_ && *count_ != job_->world().size && !just_counts_pieces) {
    fail_usage("{} is not the {} that MPI started", Setting(Option::ranks, std::to_string(*count_)),
               count_of(job_->world().size, "rank"));
  }
  if (gathers_) return;
  if (has_rank(target_.run)) {
    fail_usage("{} saves into one run folder", Option::mpi,
               advice("leave it out for one run for each rank"));
  }
  if (has_rules_ && !source_.empty()) {
    fail_usage("with {{rank}} on both sides each rank converts its own, so {} and {} do not apply",
               Option::split, Option::partial, with({Option::global_dst_rank}, "merges"));
  }
}

void Ranks::check_options_without_mpi() const {
  if (count_) {
    if (source_.empty() && !output_has_rank_ && !has_pieces_) {
      fail_usage("{} needs {{rank}} in a path, as in 'shard-{{rank}}.pt'{}", Option::ranks,
                 target_.path.empty() ? "" : ", or the format torch-dcp or paddle-dcp");
    }
    if (has_rank(target_.run)) fail_usage("{} cannot cut into run folders", Option::ranks);
  } else if (has_rules_) {
    fail_usage("{} and {} need {}, or {}", Option::split, Option::partial,
               Setting(Option::ranks, "N"), Option::mpi);
  } else if (!source_.empty() && !output_has_rank_ && !launcher_world() &&
             exists(for_rank(source_, 1))) {
    fail_usage("{} names several ranks' files, and no launcher says which rank this is",
               quote(source_), with({{Option::ranks, "N"}}, "merges them"));
  }
}

bool Ranks::takes_part() const {
  return job_ != nullptr || is_destination(target_.options);
}

unsigned Ranks::own_rank() const {
  return job_ != nullptr ? job_->world().rank : launcher_world().value_or(World{}).rank;
}

Runtime Ranks::runtime() const {
  const Runtime& own = caller_.context().runtime;
  return job_ != nullptr && !gathers_ && !output_has_rank_ ? job_->sharing(own) : own;
}

bool Ranks::is_gathered(const std::string& path) const {
  return gathers_ && (source_.empty() || has_rank(path));
}

void Ranks::warn_of_next_rank(const std::string& path, unsigned count) const {
  const std::string next = for_rank(path, count);
  if (!exists(next)) return;
  const Option option = count == count_ ? Option::ranks : Option::to_ranks;
  caller_.warn(std::array{make_warning("more-ranks", without_secrets(next),
                                       say("{} exists too, but {} leaves it out", quote(next),
                                           Setting(option, std::to_string(count))))});
}

std::optional<Checkpoint> Ranks::merged(const std::string& path, const Load& load,
                                        const Transforms& transforms) const {
  const auto loaded = [&](unsigned rank) {
    return load([&](const std::string& each) { return for_rank(each, rank); });
  };
  const auto select = [&](Checkpoint& own) {
    transform(own, transforms, {.last = Stage::selection});
  };
  const Runtime& runtime = caller_.context().runtime;
  if (job_ != nullptr) {
    Checkpoint own;
    open_together([&] { select(own = loaded(own_rank())); }, job_->sharing(runtime));
    OpenedVersions().require_agreement(*job_->sharing({}).crew, false, path);
    return job_->gather(own, placement_, runtime);
  }
  warn_of_next_rank(path, count_.value_or(0));
  std::vector<Checkpoint> all;
  std::optional<Checkpoint> placed;
  open_together([&] {
    all.clear();
    placed.reset();
    Checkpoint first = loaded(0);
    // Such files need no rules, so any are about the parts or the pieces on the other side.
    if ((!has_rules_ || recut_ || compares_parts_) && records_placements(first)) {
      if (has_pieces_ && !placement_.partial.empty()) {
        fail_usage("a distributed checkpoint holds whole values, and DTensors record their sums",
                   Remedy{"leave out", {Option::partial}, ""});
      }
      placed = merge_by_placements(std::move(first), count_.value_or(1), loaded, select);
      return;
    }
    select(all.emplace_back(std::move(first)));
    for (unsigned rank = 1; rank < count_; ++rank) select(all.emplace_back(loaded(rank)));
  });
  if (placed) {
    // So that the cut warns only of tensors that lose their rule to a new name.
    if (recut_ && has_rules_ && !reads_output_) recut_->rules_before(*placed);
    return placed;
  }
  if (!recut_) return merge_ranks(all, placement_, runtime);
  return merge_ranks(
      all, reads_output_ ? recut_->rules_after(all[0]) : recut_->rules_before(all[0]), runtime);
}

std::optional<Checkpoint> Ranks::read(const std::string& path, const Load& load,
                                      const Transforms& transforms, const std::string& like,
                                      std::vector<Decision>* decisions, Stage last) const {
  const bool merges = job_ != nullptr ? is_gathered(path) : count_ && has_rank(path);
  // Unless they gather, all ranks come here, and must not each find another version.
  const Runtime together = job_ != nullptr && !gathers_ ? job_->sharing({}) : Runtime{};
  std::optional<OpenedVersions> versions;
  if (together.crew != nullptr) versions.emplace();
  std::optional<Checkpoint> checkpoint;
  if (merges) {
    checkpoint = merged(path, load, transforms);
  } else {
    const auto own_path = [&](const std::string& each) {
      return has_rank(each) ? for_rank(each, own_rank()) : each;
    };
    open_together([&] { checkpoint = load(own_path); }, together);
  }
  if (!checkpoint) return std::nullopt;
  // First, since they may explain why a transform fails.
  caller_.warn(checkpoint->warnings());
  std::vector<Decision> made =
      transform_and_warn(*checkpoint, transforms, like,
                         {merges ? Stage::dequantizing : Stage::selection, last}, caller_);
  // After the transforms, which open adapters and recipes.
  if (versions) versions->require_agreement(*together.crew, source_.empty(), path);
  if (decisions != nullptr) *decisions = std::move(made);
  return checkpoint;
}

SaveOptions Ranks::options_for(unsigned rank) const {
  SaveOptions options = target_.options;
  options.manifest = for_rank(options.manifest, rank);
  options.global_dst_rank.reset();
  return options;
}

SaveOptions Ranks::with_pieces(SaveOptions options, const Checkpoint& whole) const {
  if (!has_pieces_ || (!output_count_ && job_ == nullptr)) return options;
  options.ranks = output_count_ ? *output_count_ : job_->world().size;
  if (!has_rules_) return options;
  // A gather has used every rule, or reported it.
  if (!gathers_) {
    const Contents& contents = contents_of(whole);
    std::vector<Warning> unmatched;
    in_file(contents.path, [&] {
      spreads_of(contents, named_tensors(contents.graph, contents.root),
                 recut_ ? recut_->rules_after(whole) : placement_, unmatched);
    });
    caller_.warn(unmatched);
  }
  options.split = rules_that_match(whole, placement_).split;
  return options;
}

ckpt::SaveReport Ranks::write_every_rank(const Checkpoint& whole) const {
  std::vector<Checkpoint> parts;
  std::vector<Output> outputs;
  const unsigned count = output_count_.value_or(1);
  const Placement rules = recut_ ? recut_->rules_after(whole) : placement_;
  if (recut_) caller_.warn(recut_->warnings_of_cut(whole));
  parts.reserve(count);
  for (unsigned rank = 0; rank < count; ++rank) {
    parts.push_back(cut_for_rank(whole, rules, {rank, count}));
    outputs.push_back({parts.back(), for_rank(target_.path, rank), options_for(rank)});
  }
  caller_.warn(std::span(parts[0].warnings()).subspan(whole.warnings().size()));
  warn_of_next_rank(target_.path, count);
  std::vector<ckpt::SaveReport> reports = save_together(outputs, runtime());
  ckpt::SaveReport& total = reports[0];
  total.path = target_.path;
  std::set<std::string> said;
  for (const Warning& warning : total.warnings) said.insert(warning.message);
  for (const ckpt::SaveReport& report : std::span(reports).subspan(1)) {
    for (const Warning& warning : report.warnings) {
      if (said.insert(warning.message).second) total.warnings.push_back(warning);
    }
    total.total_bytes += report.total_bytes;
    total.shared_bytes += report.shared_bytes;
    total.files.insert(total.files.end(), report.files.begin(), report.files.end());
    total.removed.insert(total.removed.end(), report.removed.begin(), report.removed.end());
    total.findings.insert(total.findings.end(), report.findings.begin(), report.findings.end());
  }
  return std::move(total);
}

ckpt::SaveReport Ranks::write(const Checkpoint& checkpoint) const {
  const bool several = output_has_rank_ && (job_ != nullptr ? !gathers_ : count_.has_value());
  const std::string& manifest = target_.options.manifest;
  if (several && !manifest.empty() && !has_rank(manifest))
    fail_usage("each rank's output has a manifest of its own, so {} needs {{rank}} too",
               Option::write_manifest);
  if (several && job_ == nullptr) return write_every_rank(checkpoint);

  const unsigned rank = output_has_rank_ || has_rank(manifest) ? own_rank() : 0;
  const std::string path = for_rank(target_.path, rank);
  if (several)
    return job_->save_each(cut_for_rank(checkpoint, placement_, job_->world()), path,
                           options_for(rank), runtime());
  const SaveOptions options = with_pieces(options_for(rank), checkpoint);
  if (target_.run.empty()) return ckpt::save(checkpoint, path, options, runtime());
  return Run(for_rank(target_.run, rank)).save(checkpoint, target_.commit, options, runtime());
}

}  // namespace ckpt::commands
