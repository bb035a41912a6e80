#include "transform/average.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "commands/ranks.h"
#include "storage/location.h"

namespace ckpt::commands {
namespace {

std::vector<std::string> newest_of_run(const std::string& folder, std::uint64_t count) {
  if (resolve(folder).type() == PathType::missing) fail_system("open", folder, ENOENT);
  const std::vector<RunEntry> entries = Run(folder).list();
  if (entries.size() < count) {
    fail_at(ErrorKind::usage,
            say("the run has {}, which is too few for {}", count_of(entries.size(), "checkpoint"),
                Setting(Option::last, std::to_string(count))),
            folder);
  }
  std::vector<std::string> paths;
  paths.reserve(count);
  for (const RunEntry& entry : std::span(entries).last(count)) paths.push_back(entry.path);
  return paths;
}

std::vector<std::string> sources_to_average(const AverageRequest& request) {
  if (request.run.empty()) {
    if (request.last) fail_usage("{} needs {}", Option::last, Setting(Option::run, "DIR"));
    if (request.sources.empty()) {
      fail_usage("there is nothing to average", advice("name the sources after the output"),
                 use({{Option::run, "DIR"}}));
    }
    return request.sources;
  }
  if (!request.sources.empty())
    fail_usage("{} chooses the sources, so name only the output", Option::run);
  if (request.last.value_or(0) == 0)
    fail_usage("{} needs {}, with N from 1 up", Option::run, Setting(Option::last, "N"));
  return newest_of_run(request.run, request.last.value_or(0));
}

std::vector<double> weights_for(const AverageRequest& request, std::size_t sources) {
  const std::vector<double>& given = request.weights;
  if (given.empty()) return std::vector<double>(sources, 1 / static_cast<double>(sources));
  if (given.size() != sources) {
    fail_usage("{} gives {} for {}", Option::weights, count_of(given.size(), "weight"),
               count_of(sources, "source"));
  }
  if (!std::ranges::all_of(given, [](double weight) { return std::isfinite(weight); }))
    fail_usage("{} must be finite numbers", Option::weights);
  return given;
}

Checkpoint read_source(const Ranks& ranks, const std::string& path, const Reading& reading,
                       std::vector<Decision>& decisions) {
  try {
    return ranks
        .read(path, opening(path, reading.open), reading.transforms, {}, &decisions,
              Stage::dequantizing)
        .value();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported || resolve(path).type() != PathType::folder ||
        Run(path).list().empty())
      throw;
    fail_at(ErrorKind::usage,
            say("this is a run folder; average its checkpoints with {} and {}",
                Setting(Option::run, "DIR"), Setting(Option::last, "N")),
            path);
  }
}

}  // namespace

SaveReport average(const AverageRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  if (context.job != nullptr) fail_usage("ranks cannot share an average");
  SaveReport report;
  Caller caller(context, report);
  const Reading& reading = request.reading;
  report.options = request.options;
  const std::vector<std::string> paths = sources_to_average(request);
  for (const std::string& path : paths) report.sources.push_back(without_secrets(path));
  const std::vector<double> weights = weights_for(request, report.sources.size());
  if (request.sources.size() == 1 && request.weights.empty()) {
    caller.warn(std::array{
        make_warning("one-source", report.sources[0],
                     say("there is just one source, since the first path, {}, is the output",
                         quote(request.destination)))});
  }
  const Ranks ranks(reading, paths, {request.destination, request.options}, caller);
  report.result.path = request.destination;
  report.result.written = ranks.takes_part();
  report.transfer = scope.transfer();
  if (!report.result.written) return report;

  std::vector<Checkpoint> sources;
  sources.reserve(report.sources.size());
  for (const std::string& path : paths)
    sources.push_back(read_source(ranks, path, reading, report.decisions));
  Checkpoint sum =
      average_checkpoints(std::move(sources), weights, reading.transforms.allow_overflow);
  caller.warn(sum.warnings());
  std::ranges::move(
      transform_and_warn(sum, reading.transforms, reading.like, {Stage::changes}, caller),
      std::back_inserter(report.decisions));
  if (!request.list_decisions) report.decisions = {};

  caller.begin_cancellable_work();
  report.result = ranks.write(sum);
  caller.warn(std::exchange(report.result.warnings, {}));
  report.ok = report.result.findings.empty();
  report.transfer = scope.transfer();
  return report;
}

}  // namespace ckpt::commands
