#include "ops/save.h"

#include <algorithm>
#include <ostream>

#include "formats/holding.h"
#include "formats/losses.h"
#include "formats/program.h"
#include "formats/registry.h"
#include "formats/shards/shards.h"
#include "io/input_file.h"
#include "io/path.h"
#include "io/write_engine.h"
#include "model/error.h"
#include "model/text.h"
#include "ops/compare.h"
#include "ops/destination.h"
#include "ops/findings.h"
#include "ops/integrity.h"
#include "ops/manifest.h"
#include "ops/steps.h"

namespace ckpt {
namespace {

const Format& format_for(const std::string& path, const SaveOptions& options) {
  if (!options.format.empty()) return format_named(options.format);
  if (options.max_shard_size > 0) return format_named("safetensors");
  const std::string lower = lowercase(path);
  for (const Format& format : all_formats()) {
    for (const std::string_view suffix : format.suffixes) {
      if (lower.ends_with(suffix)) return format;
    }
  }
  fail_usage("{} does not say which format to write; use --to FORMAT (see 'ckpt formats'){}",
             path == kStandardStream ? "a stream" : "the name",
             path == kStandardStream ? "" : ", a known suffix, or a final / for a OneFlow folder");
}

void require_fitting_options(const Format& format, const SaveOptions& options) {
  if (format.write == nullptr) fail_usage("{} can be read but not written", format.name);
  if (const auto protocol = options.protocol) {
    if (format.protocols.empty())
      fail_usage("--protocol is for pickled formats, and {} is not one", format.name);
    if (std::find(format.protocols.begin(), format.protocols.end(), *protocol) ==
        format.protocols.end()) {
      fail_usage("--protocol {} cannot be written: {} takes {}", *protocol, format.name,
                 format.protocols.size() == 1 ? "only 2" : "2, 3 or 4");
    }
  }
  if (!options.metadata.empty() && format.name != "safetensors")
    fail_usage("--metadata is for safetensors; {} has no place for it", format.name);
  if (!options.optimizer.empty() && format.name != "paddle-static")
    fail_usage("--optimizer is for paddle-static, not {}", format.name);
}

class Save {
 public:
  Save(const Contents& source, const std::string& path, const SaveOptions& options,
       const Runtime& runtime)
      : contents_(&source),
        path_(path),
        options_(options),
        runtime_(runtime),
        format_(format_for(path, options)),
        sharded_(options.max_shard_size > 0 ||
                 (format_.name == "safetensors" && path.ends_with('/'))) {
    require_fitting_options(format_, options);
    if (sharded_) format_ = as_sharded(format_);
    report_.path = path;
    report_.format = format_.name;
  }

  SaveReport to_stream(const Stream& stream) && {
    if (sharded_ || format_.footprint != Footprint::file)
      fail_usage("{} is several files, so it cannot go to a pipe",
                 sharded_ ? "a set of shards" : format_.name);
    if (options_.verify) fail_usage("--verify reads the output back, which a pipe does not allow");
    const OutputPlan files = plan({path_, options_, runtime_, report_.warnings});
    report_.files.push_back({path_, files.at(0).content.size()});
    if (options_.dry_run) return std::move(report_);
    open_manifest();
    write_stream(files[0].content, stream.write, runtime_, [&] { finish_reading(); });
    if (stream.flush) stream.flush();
    if (manifest_) manifest_->commit();
    return std::move(report_);
  }

  SaveReport to_disk(const std::function<void(const StagedOutput&)>& before_commit) && {
    const Destination destination(path_, format_, options_, sharded_);
    const OutputPlan files =
        plan({destination.name(), options_, runtime_, report_.warnings, destination.neighbours()});
    destination.admit(files);
    report_.files.reserve(files.size());
    for (const PlannedFile& file : files)
      report_.files.push_back({destination.shown(file), file.content.size()});
    if (options_.dry_run) return std::move(report_);
    open_manifest();
    destination.write(files, runtime_, [&](const std::string& staged) {
      finish_reading();
      if (options_.verify) read_back(staged);
      if (!report_.findings.empty()) return false;
      if (before_commit) {
        const PlannedFile& largest = *std::max_element(
            files.begin(), files.end(),
            [](const auto& a, const auto& b) { return a.content.size() < b.content.size(); });
        before_commit({*contents_, destination.staged_path(staged, largest),
                       destination.shown(largest), report_.files});
      }
      return true;
    });
    if (manifest_ && report_.findings.empty()) manifest_->commit();
    return std::move(report_);
  }

 private:
  Contents& own_copy() {
    if (!changed_) contents_ = &changed_.emplace(*contents_);
    return changed_.value();
  }

  // What the options and the format require of the checkpoint itself. The output equals the result.
  void adapt(const WriteRequest& request) {
    if (!options_.program.empty() && format_.takes_program) {
      own_copy().program =
          load_program(options_.program, open_file(options_.program), format_.name);
      if (contents_->format != format_.name) own_copy().companions.clear();
    } else if (!options_.program.empty() && !contents_->program) {
      fail_usage(
          "--program is for oneflow-graph, paddle-static and paddle-binary; {} has no place for "
          "one",
          format_.name);
    }
    if (options_.tied == Tied::once && !format_.abilities.shares_ties) {
      Transforms transforms;
      transforms.drop_tied = true;
      Transformation job{own_copy(), transforms};
      drop_tied_names(job);
      for (const Decision& each : job.decisions) {
        report_.warnings.push_back(
            {"tied", each.name,
             fmt::format("{} is left out: it is {}", quote(each.name), printable(each.reason))});
      }
    }
    if (format_.adapt == nullptr) return;
    if (auto adapted = format_.adapt(*contents_, request))
      contents_ = &changed_.emplace(std::move(*adapted));
  }

  OutputPlan plan(const WriteRequest& request) {
    require_trustworthy(*contents_);
    adapt(request);
    require_holdable(*contents_, format_);
    warn_of_losses(*contents_, format_, report_.warnings);
    count_tensors();
    return sharded_ ? write_sharded(*contents_, format_, request)
                    : format_.write(*contents_, request);
  }

  void count_tensors() {
    const std::vector<Named> tensors = named_tensors(contents_->graph, contents_->root);
    const std::vector<std::size_t> ties = first_ties(contents_->graph, tensors);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (ties[i] == i || !format_.abilities.shares_ties)
        report_.total_bytes += facts_of(contents_->graph, tensors[i].value).bytes;
    }
    report_.tensors = tensors.size();
    report_.dropped = contents_->dropped;
  }

  void open_manifest() {
    if (options_.manifest.empty() || options_.dry_run) return;
    if (base_name(options_.manifest) == base_name(path_) &&
        (parent_of(options_.manifest) == parent_of(path_) ||
         is_same_file(parent_of(options_.manifest), parent_of(path_)))) {
      fail_usage("the manifest and the checkpoint cannot both go there");
    }
    manifest_.emplace(options_.manifest, false, options_.sync);
  }

  // A damaged source must not become a clean-looking output.
  void finish_reading() {
    require_checksums(*contents_, runtime_);
    if (manifest_) manifest_->stage(make_manifest(*contents_, runtime_));
  }

  void read_back(const std::string& staged) {
    OpenOptions options;
    options.format = format_.name;
    if (contents_->program && contents_->program->format == format_.name)
      options.program = contents_->program->path;
    const std::string damage = damage_in([&] {
      const Contents output = read_contents(staged, options);
      report_.findings = compare(*contents_, output, std::nullopt, runtime_).findings;
      append_findings(report_.findings, check_checksums(output, Records::all, runtime_));
    });
    if (!damage.empty()) report_.findings.push_back({"damaged", "", damage});
    sort_worst_first(report_.findings);
  }

  const Contents* contents_;
  std::optional<Contents> changed_;
  const std::string& path_;
  const SaveOptions& options_;
  const Runtime& runtime_;
  Format format_;
  bool sharded_;
  std::optional<ManifestOutput> manifest_;
  SaveReport report_;
};

// Damage is always the source's; anything else without a place concerns the target.
template <class Work>
SaveReport with_places(const Contents& source, std::string_view target, Work&& work) {
  try {
    return work();
  } catch (const Error& error) {
    const bool about_source =
        error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::limit;
    rethrow_at(error, about_source ? source.path : target, {});
  }
}

}  // namespace

Stream::Stream(std::ostream& out) {
  const auto require_good = [](const std::ostream& stream) {
    if (!stream) fail(ErrorKind::io, "cannot write to the stream");
  };
  write = [&out, require_good](std::span<const std::byte> data) {
    require_good(out.write(reinterpret_cast<const char*>(data.data()),
                           static_cast<std::streamsize>(data.size())));
  };
  flush = [&out, require_good] { require_good(out.flush()); };
}

SaveReport save_and_notify(const Checkpoint& checkpoint, const std::string& path,
                           const SaveOptions& options, const Runtime& runtime,
                           const std::function<void(const StagedOutput&)>& before_commit) {
  if (path.empty()) fail_usage("the output path is empty");
  const Contents& contents = contents_of(checkpoint);
  return with_places(contents, path,
                     [&] { return Save(contents, path, options, runtime).to_disk(before_commit); });
}

SaveReport save(const Checkpoint& checkpoint, const Stream& stream, const SaveOptions& options,
                const Runtime& runtime) {
  const Contents& contents = contents_of(checkpoint);
  const std::string path(kStandardStream);
  return with_places(contents, {},
                     [&] { return Save(contents, path, options, runtime).to_stream(stream); });
}

SaveReport save(const Checkpoint& checkpoint, const std::string& path, const SaveOptions& options,
                const Runtime& runtime) {
  if (path != kStandardStream) return save_and_notify(checkpoint, path, options, runtime, {});
  Stream standard_output;
  if (!options.dry_run) standard_output.write = standard_output_sink(runtime);
  return save(checkpoint, standard_output, options, runtime);
}

}  // namespace ckpt
