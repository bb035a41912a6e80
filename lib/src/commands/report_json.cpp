#include "commands/report_json.h"

#include <new>

#include "runtime/transfer.h"

namespace ckpt::commands {
namespace {

constexpr int kSchema = 1;

// A value that is shown is read only while the report is written.
void add_transfer_member(JsonWriter& json, const Report& report, const RemoteScope& writing) {
  const Transfer sum =
      report.transfer.value_or(Transfer{}) + writing.transfer().value_or(Transfer{});
  if (sum.requests == 0) return;
  json.key("transfer").begin_object().member("requests", sum.requests);
  json.member("bytes_read", sum.bytes_read).member("bytes_written", sum.bytes_written).end();
}

// `ok` comes last, when nothing can fail any more.
void end_report(JsonWriter& json, const Report& report, const std::optional<Error>& error,
                const Spelling& spelling, const RemoteScope& writing) {
  while (json.depth() > 1) json.end();
  add_transfer_member(json, report, writing);
  if (error) {
    json.key("error").begin_object();
    json.member("kind", to_string(error->kind())).member("message", error->message(spelling)).end();
  }
  add_rows(json, "warnings", report.warnings, [&](const Warning& warning) {
    json.member("kind", warning.kind).member("name", warning.name);
    json.member("message", spelled(warning.message, warning.wording, spelling));
  });
  json.member("ok", report.ok && !error).end().continue_raw("\n").finish();
}

}  // namespace

void write_report(const Report& report, const Spelling& spelling, const TextSink& sink,
                  const std::function<void(JsonWriter&)>& add_members) {
  const RemoteScope writing;
  JsonWriter json({.ensure_ascii = true}, sink);
  json.begin_object(JsonLayout::line_each).member("schema", kSchema);
  try {
    add_members(json);
  } catch (const Error& error) {
    end_report(json, report, error, spelling, writing);
    throw;
  } catch (const std::bad_alloc&) {
    end_report(json, report, Error(ErrorKind::limit, "out of memory"), spelling, writing);
    throw;
  }
  end_report(json, report, report.error, spelling, writing);
}

void write_json(const Report& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [](JsonWriter&) {});
}

void add_findings(JsonWriter& json, const std::vector<Finding>& findings,
                  const Spelling& spelling) {
  add_rows(json, "findings", findings, [&](const Finding& finding) {
    json.member("name", finding.name).member("kind", finding.kind);
    if (finding.mismatched) json.member("mismatched", *finding.mismatched);
    if (finding.max_abs) json.member("max_abs", *finding.max_abs);
    if (finding.first_index) json.member("first_index", *finding.first_index);
    if (finding.max_index) json.member("max_index", *finding.max_index);
    json.member("message", spelled(finding.message, finding.wording, spelling));
    if (!finding.hint.empty())
      json.member("hint", spelled(finding.hint, finding.hint_wording, spelling));
  });
}

void add_unchecked(JsonWriter& json, const std::vector<UncheckedFile>& files) {
  add_rows(json, "unchecked", files, [&](const UncheckedFile& file) {
    json.member("path", file.path).member("reason", file.reason);
  });
}

std::string spelled(const std::string& text, const Wording& wording, const Spelling& spelling) {
  return wording.empty() ? text : spell(wording, spelling);
}

}  // namespace ckpt::commands
