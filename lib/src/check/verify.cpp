#include "ckpt/verify.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "check/compare.h"
#include "check/manifest.h"
#include "check/opening.h"
#include "check/other_files.h"
#include "check/safety/safety.h"
#include "checkpoint/findings.h"
#include "checkpoint/integrity.h"
#include "formats/model_folder/stored_form.h"
#include "model/outsized.h"
#include "runtime/job.h"
#include "runtime/rank_group.h"
#include "sources/quantized/block_types.h"
#include "sources/queued.h"
#include "transform/steps.h"

namespace ckpt {
namespace {

void report_unfinished(const Contents& contents, VerifyReport& report) {
  for (const UnfinishedFolder& folder : contents.unfinished) {
    report.findings.push_back(
        make_finding("unfinished", "",
                     say("{} has no {}, so its save may be unfinished", quote(folder.path),
                         folder.marker, with({Option::allow_unfinished}, "accepts that"))));
  }
}

/// The checks on one checkpoint's data, which share one pass over it.
class DataChecks {
 public:
  DataChecks(const Contents& contents, const VerifyOptions& options, VerifyReport& report,
             const Runtime& runtime)
      : contents_(contents), options_(options), report_(report), runtime_(runtime) {
    if (!options.manifest.empty()) recorded_ = read_manifest(options.manifest);
    if (!options.write_manifest.empty() && leads(runtime))
      output_.emplace(options.write_manifest, false, true);
    choose_nonzero();
  }

  bool any() const { return options_.finite || !nonzero_.empty() || needs_digests(); }

  void run() {
    const std::vector<Named> tensors = tensors_with_details(contents_.graph, contents_.root);
    const bool digests = needs_digests();
    const std::vector<Scan> scans = scan_all(tensors, digests);
    for (std::size_t i = 0; i < tensors.size(); ++i) judge(tensors[i], scans[i]);
    check_nonzero(tensors, scans);
    if (!digests) return;
    const Manifest manifest = make_manifest(contents_, tensors, scans, runtime_);
    if (recorded_) compare_manifests(*recorded_, manifest, report_);
    if (output_) output_->stage(manifest);
  }

  /// A manifest of bad data would vouch for it.
  void finish() {
    sort_worst_first(report_.findings);
    if (output_ && report_.findings.empty()) output_->commit();
  }

 private:
  bool needs_digests() const { return recorded_ || !options_.write_manifest.empty(); }

  // Digests are of the bytes of blocks, and the other checks are of their values.
  std::vector<Scan> scan_all(const std::vector<Named>& tensors, bool digests) const {
    const Graph& graph = contents_.graph;
    const auto needs_values = [&](const Named& each) {
      return graph.tensor(each.value).layout == Layout::blocks &&
             (options_.finite || nonzero_.contains(each.name));
    };
    if (std::ranges::none_of(tensors, needs_values))
      return scan_tensors(graph, tensors, {options_.finite, !nonzero_.empty(), digests}, runtime_);
    Graph plain;
    std::vector<Named> values = tensors;
    for (Named& each : values) {
      TensorNode node = graph.tensor(each.value);
      if (needs_values(each)) {
        node = {.view = require_numbers(graph, each.value, each.name,
                                        options_.finite ? Option::finite : Option::nonzero)};
      }
      each.value = plain.add_tensor(std::move(node));
    }
    std::vector<Scan> scans =
        scan_tensors(plain, values, {options_.finite, !nonzero_.empty(), false}, runtime_);
    if (!digests) return scans;
    const std::vector<Scan> stored = scan_tensors(graph, tensors, {.digests = true}, runtime_);
    for (std::size_t i = 0; i < scans.size(); ++i) scans[i].digest = stored[i].digest;
    return scans;
  }

  void choose_nonzero() {
    if (options_.nonzero.empty()) return;
    const std::vector<Named> tensors = named_tensors(contents_.graph, contents_.root);
    std::vector<bool> used(options_.nonzero.size());
    for_each_match(contents_.graph, contents_.root, options_.nonzero,
                   [&](std::size_t tensor, std::size_t glob) {
                     nonzero_.insert(tensors[tensor].name);
                     used[glob] = true;
                   });
    for (std::size_t glob = 0; glob < used.size(); ++glob) {
      if (used[glob]) continue;
      report_unmatched(contents_, {Option::nonzero, options_.nonzero[glob]}, "no tensor",
                       options_.allow_unmatched, report_.warnings);
    }
  }

  void judge(const Named& tensor, const Scan& scan) {
    const TensorNode& node = contents_.graph.tensor(tensor.value);
    if (options_.finite && node.layout == Layout::untyped) {
      fail_usage("the dtype of {} is unknown, so it cannot be checked for NaN", quote(tensor.name),
                 describe_with_spec());
    }
    if (!scan.damage.empty()) report_.findings.push_back({"damaged", tensor.name, scan.damage});
    if (scan.nans + scan.infinities == 0) return;
    const Shape shape = node.layout == Layout::blocks
                            ? facts_of(contents_.graph, tensor.value).shape.value()
                            : without_repeats(node).shape;
    const Shape index = unravel(scan.first_non_finite, shape);
    // Trainers start their "best so far" at infinity.
    const bool may_be_meant = scan.nans == 0 && element_count(node.view.shape) == 1;
    report_.findings.push_back({"non-finite",
                                tensor.name,
                                fmt::format("{} NaN and {} infinite, first at index {}", scan.nans,
                                            scan.infinities, format_shape(index)),
                                "",
                                scan.nans + scan.infinities,
                                {},
                                index});
    if (!may_be_meant) return;
    set_hint(report_.findings.back(),
             say("a lone infinity is often meant, as a best score so far",
                 with({{Option::exclude, quote(tensor.name)}}, "leaves it out"),
                 Remedy{"that and", {Option::both}, "if there are two checkpoints"}));
  }

  void check_nonzero(const std::vector<Named>& tensors, const std::vector<Scan>& scans) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!nonzero_.contains(tensors[i].name)) continue;
      const TensorNode& node = contents_.graph.tensor(tensors[i].value);
      bool zero = scans[i].all_zero;
      // Without a storage of its own, its values are among the parts that follow it.
      for (std::size_t part = i + 1; !node.view.storage && part < tensors.size() &&
                                     tensors[part].name.starts_with(tensors[i].name + "#");
           ++part) {
        if (contents_.graph.tensor(tensors[part].value).view.dtype == node.view.dtype)
          zero = scans[part].all_zero;
      }
      if (zero)
        report_.findings.push_back({"all-zero", tensors[i].name,
                                    node.layout == Layout::meta
                                        ? "it is a meta tensor, which has no data"
                                        : "it has no element that is not zero"});
    }
  }

  const Contents& contents_;
  const VerifyOptions& options_;
  VerifyReport& report_;
  const Runtime& runtime_;
  std::optional<Manifest> recorded_;
  std::optional<ManifestOutput> output_;
  std::unordered_set<std::string> nonzero_;
};

VerifyReport verify_one(const Checkpoint& checkpoint, const VerifyOptions& options,
                        const Runtime& runtime) {
  const Contents& contents = contents_of(checkpoint);
  const OrderedReads ordered(contents);
  VerifyReport report;
  in_file(contents.path, [&] {
    DataChecks checks(contents, options, report, runtime);
    for_each_leaf(contents.graph, contents.root, [&](const std::string&, Value value) {
      ++report.compared;
      if (contents.graph.is(value, Kind::tensor))
        report.total_bytes += facts_of(contents.graph, value).bytes;
    });
    checks.run();
    report.checksummed = is_checksummed(contents);
    append_findings(report.findings, check_checksums(contents, RecordScope::all, runtime));
    report_unfinished(contents, report);
    warn_of_zeroed(contents, runtime, report.warnings);
    check_archived_files(contents, report, runtime);
    checks.finish();
  });
  return report;
}

VerifyReport verify_two(const Checkpoint& expected, const Checkpoint& actual,
                        const VerifyOptions& options, const Runtime& runtime) {
  if (const auto& tolerance = options.tolerance) {
    for (const double bound : {tolerance->absolute, tolerance->relative}) {
      if (!std::isfinite(bound) || bound < 0)
        fail_usage("a tolerance must be a finite number that is not negative");
    }
  }
  const OrderedReads expected_ordered(contents_of(expected));
  const OrderedReads actual_ordered(contents_of(actual));
  VerifyReport report;
  DataChecks checks(contents_of(actual), options, report, runtime);
  const auto wanted = as_loaded(contents_of(expected), contents_of(actual), report.warnings);
  const auto found = as_loaded(contents_of(actual), contents_of(expected), report.warnings);
  VerifyReport comparison =
      compare(wanted ? *wanted : contents_of(expected), found ? *found : contents_of(actual),
              options.tolerance, runtime);
  report.compared = comparison.compared;
  report.total_bytes = comparison.total_bytes;
  report.findings = std::move(comparison.findings);
  report.warnings.insert(report.warnings.end(), comparison.warnings.begin(),
                         comparison.warnings.end());
  if (report.compared == 0 && report.findings.empty())
    report.findings.push_back(
        {"empty", "", "there is nothing to compare: both checkpoints are empty"});
  if (checks.any()) checks.run();
  report.checksummed = is_checksummed(contents_of(actual));
  for (const Contents* contents : {&contents_of(expected), &contents_of(actual)}) {
    for (Finding& finding : check_checksums(*contents, RecordScope::in_use, runtime)) {
      finding.message += " in " + quote(contents->path);
      report.findings.push_back(std::move(finding));
    }
    report_unfinished(*contents, report);
    warn_of_zeroed(*contents, runtime, report.warnings);
  }
  checks.finish();
  return report;
}

// One that was built, or read from a pipe, has none. The path of a prefix is not that of a file.
std::vector<std::string> paths_to_judge(std::initializer_list<const Checkpoint*> checkpoints,
                                        const VerifyOptions& options) {
  if (!options.safe) return {};
  std::vector<std::string> paths;
  for (const Checkpoint* checkpoint : checkpoints) {
    const std::string& path = contents_of(*checkpoint).path;
    if (!path.empty() && (exists_at(path) || Opening(path, {}).checkpoint)) {
      paths.push_back(path);
    } else {
      fail_usage("{} judges the files that a checkpoint was opened from, and this one has none",
                 Option::safe);
    }
  }
  return paths;
}

}  // namespace

VerifyReport verify(const Checkpoint& checkpoint, const VerifyOptions& options,
                    const Runtime& runtime) {
  const JobScope scope(runtime);
  return with_safety_check(
      paths_to_judge({&checkpoint}, options), {}, options, runtime,
      [&](const VerifyOptions& others) { return verify_one(checkpoint, others, runtime); });
}

VerifyReport verify(const Checkpoint& expected, const Checkpoint& actual,
                    const VerifyOptions& options, const Runtime& runtime) {
  const JobScope scope(runtime);
  return with_safety_check(
      paths_to_judge({&expected, &actual}, options), {}, options, runtime,
      [&](const VerifyOptions& others) { return verify_two(expected, actual, others, runtime); });
}

}  // namespace ckpt
