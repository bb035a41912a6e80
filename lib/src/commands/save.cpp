// `convert` and `save` differ only in where the checkpoint comes from.
#include <span>
#include <utility>

#include "base/error.h"
#include "commands/ranks.h"
#include "commands/report_json.h"

namespace ckpt::commands {
namespace {

// Adds to `report` what is written, if this rank writes.
void read_and_write(const SaveRequest& request, const Ranks::Load& load, const Ranks& ranks,
                    Caller& caller, SaveReport& report) {
  report.options = request.options;
  report.result.path = request.destination;
  report.result.format = request.options.format;
  report.result.written = false;
  if (!ranks.takes_part()) return;
  std::optional<Checkpoint> checkpoint =
      ranks.read(ranks.source(), load, request.reading.transforms, request.reading.like,
                 request.list_decisions ? &report.decisions : nullptr);
  if (!checkpoint) return;
  // After the transforms, which would otherwise select away what was just set.
  const std::size_t said = checkpoint->warnings().size();
  for (const std::string& assignment : request.assignments) assign(*checkpoint, assignment);
  caller.warn(std::span(checkpoint->warnings()).subspan(said));
  caller.begin_cancellable_work();
  report.result = ranks.write(*checkpoint);
  caller.warn(std::exchange(report.result.warnings, {}));
  report.ok = report.result.findings.empty();
}

}  // namespace

SaveReport convert(const ConvertRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  SaveReport report;
  Caller caller(context, report);
  const Ranks ranks(request.reading, {request.source}, {request.destination, request.options},
                    caller);
  read_and_write({.destination = request.destination,
                  .reading = request.reading,
                  .options = request.options,
                  .list_decisions = request.list_decisions},
                 opening(request.source, request.reading.open), ranks, caller, report);
  report.transfer = scope.transfer();
  return report;
}

SaveReport save(const SaveRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  SaveReport report;
  Caller caller(context, report);
  std::vector<std::string> inputs = request.items.items;
  inputs.insert(inputs.end(), request.items.files.begin(), request.items.files.end());
  const Ranks ranks(request.reading, inputs,
                    {request.destination, request.options, request.run, request.commit}, caller);
  if (inputs.empty() && request.assignments.empty())
    fail_usage("there is nothing to save; give items such as w=w.npy or w=random:float32:3x4");
  const Ranks::Load load = [&](const auto& for_rank) {
    Items items = request.items;
    for (std::string& item : items.items) item = for_rank(item);
    for (std::string& file : items.files) file = for_rank(file);
    return assemble(items, request.reading.open);
  };
  read_and_write(request, load, ranks, caller, report);
  report.transfer = scope.transfer();
  return report;
}

void write_json(const SaveReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    const ckpt::SaveReport& result = report.result;
    json.member("path", result.path).member("format", result.format);
    json.member("tensor_count", result.tensors).member("total_bytes", result.total_bytes);
    json.member("shared_bytes", result.shared_bytes);
    json.member("dropped", result.dropped).member("dry_run", report.options.dry_run);
    if (report.options.global_dst_rank) json.member("written", result.written);
    if (!result.pruned.empty()) json.member("pruned", result.pruned);
    if (!report.sources.empty()) json.member("sources", report.sources);
    json.member("removed", result.removed);
    add_rows(json, "files", result.files, [&](const WrittenFile& file) {
      json.member("path", file.path).member("bytes", file.bytes);
    });
    add_rows(json, "decisions", report.decisions, [&](const Decision& decision) {
      json.member("name", decision.name).member("action", decision.action);
      json.member("reason", spelled(decision.reason, decision.wording, spelling));
    });
    if (report.options.verify) add_findings(json, result.findings, spelling);
  });
}

}  // namespace ckpt::commands
