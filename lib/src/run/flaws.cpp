#include "run/flaws.h"

#include "base/error.h"
#include "base/text.h"
#include "runtime/workers.h"
#include "storage/local/entries.h"

namespace ckpt {
namespace {

// Another process has pruned it, or is still writing it.
bool is_another_writers_doing(const Error& error) {
  return error.code() == ErrorCode::changed ||
         (!error.file().empty() && path_type(error.file()) == PathType::missing);
}

}  // namespace

Examination examine(const RunEntry& entry, ReadDepth reading, const std::string& manifest,
                    const Runtime& runtime) {
  if (reading == ReadDepth::all && entry.sequence > 0 && manifest.empty())
    return {"its manifest is missing"};
  try {
    OpenOptions options;
    options.format = entry.format;
    VerifyOptions checks;
    checks.manifest = manifest;
    VerifyReport report = check_path(entry.path, options, checks, reading, runtime);
    for (const Finding& finding : report.findings) {
      if (finding.kind == "empty") continue;
      return {(finding.name.empty() ? "" : quote(finding.name) + ": ") +
              Message(finding.message, finding.wording).text_without_remedies()};
    }
    return {{}, std::move(report.unchecked), std::move(report.warnings)};
  } catch (const Error& error) {
    throw_if_cancelled(runtime);
    if (error.kind() == ErrorKind::io && !is_another_writers_doing(error)) throw;
    const bool about_manifest = !manifest.empty() && error.file() == manifest;
    return {(about_manifest ? "its manifest is damaged: " : "") +
            cause_of(error).text_without_remedies()};
  }
}

}  // namespace ckpt
