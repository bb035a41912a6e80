#include <cerrno>

#include "base/error.h"
#include "commands/caller.h"
#include "commands/report_json.h"
#include "storage/location.h"

namespace ckpt::commands {
namespace {

void add_entry_members(JsonWriter& json, const RunEntry& entry) {
  json.member("id", entry.id).member("path", entry.path);
  if (entry.sequence > 0) {
    json.member("sequence", entry.sequence).member("format", entry.format);
  } else {
    json.member("sequence", nullptr).member("format", nullptr);
  }
  json.key("metrics").begin_object();
  for (const auto& [name, figure] : entry.metrics) json.member(name, figure);
  json.end();
}

void add_entry(JsonWriter& json, std::string_view key, const std::optional<RunEntry>& entry) {
  if (!entry) return void(json.member(key, nullptr));
  add_entry_members(json.key(key).begin_object(), *entry);
  json.end();
}

}  // namespace

RunListReport run_list(const RunRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  const Run run(request.folder);
  if (const Location location = resolve(request.folder); location.type() == PathType::missing) {
    const int why = location.folder->access_error(location.name);
    fail_system("open", request.folder, why != 0 ? why : ENOENT);
  }
  RunListReport report{{}, run.list(), run.final_snapshot()};
  report.transfer = scope.transfer();
  return report;
}

RunEntryReport run_latest(const RunRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  RunEntryReport report;
  std::vector<Warning> passed_over;
  report.checkpoint = Run(request.folder).latest(request.verify, &passed_over, context.runtime);
  Caller(context, report).warn(passed_over);
  report.ok = report.checkpoint.has_value();
  report.verified = report.ok && request.verify;
  report.transfer = scope.transfer();
  return report;
}

RunEntryReport run_final(const RunRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  RunEntryReport report;
  report.checkpoint = Run(request.folder).final_snapshot();
  report.ok = report.checkpoint.has_value();
  report.transfer = scope.transfer();
  return report;
}

RunPruneReport run_prune(const RunRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  RunPruneReport report;
  Caller caller(context, report);
  const Run run(request.folder);
  caller.begin_cancellable_work();
  PruneReport pruned = run.prune(request.keep, request.dry_run, context.runtime);
  caller.warn(pruned.warnings);
  report.ok = context.runtime.cancelled == nullptr || !*context.runtime.cancelled;
  report.removed = std::move(pruned.removed);
  report.dry_run = request.dry_run;
  report.transfer = scope.transfer();
  return report;
}

void write_json(const RunListReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    add_rows(json, "checkpoints", report.checkpoints,
             [&](const RunEntry& entry) { add_entry_members(json, entry); });
    add_entry(json, "final", report.final_snapshot);
  });
}

void write_json(const RunEntryReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    const std::optional<RunEntry>& entry = report.checkpoint;
    json.member("path", entry ? std::optional(entry->path) : std::nullopt);
    add_entry(json, "checkpoint", entry);
    if (entry && report.verified) add_unchecked(json, entry->unchecked);
  });
}

void write_json(const RunPruneReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    json.member("dry_run", report.dry_run).key("pruned").begin_array();
    for (const RunEntry& entry : report.removed) json.value(entry.path);
    json.end();
  });
}

}  // namespace ckpt::commands
