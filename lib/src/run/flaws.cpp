#include "run/flaws.h"

#include "base/error.h"
#include "base/text.h"
#include "runtime/workers.h"
#include "storage/location.h"

namespace ckpt {
namespace {

bool is_missing(const std::string& path) {
  return !path.empty() && resolve(path).type() == PathType::missing;
}

}  // namespace

Examination examine(const RunStore& store, const RunEntry& entry, ReadDepth reading,
                    const std::string& manifest_name, const Runtime& runtime) {
  if (reading == ReadDepth::all && entry.sequence > 0 && manifest_name.empty())
    return {"its manifest is missing"};
  const std::string manifest = manifest_name.empty() ? "" : store.path_of(manifest_name);
  // No lock keeps a bucket's writers from confirming or pruning it as soon as it is chosen.
  const auto has_lost_manifest = [&] { return store.is_remote() && is_missing(manifest); };
  try {
    OpenOptions options;
    options.format = entry.format;
    VerifyOptions checks;
    checks.manifest = manifest;
    VerifyReport report = check_path(entry.path, options, checks, reading, runtime);
    for (const Finding& finding : report.findings) {
      if (finding.kind == "empty") continue;
      return {.flaw = (finding.name.empty() ? "" : quote(finding.name) + ": ") +
                      Message(finding.message, finding.wording).text_without_remedies(),
              .was_overtaken = has_lost_manifest()};
    }
    return {{}, std::move(report.unchecked), std::move(report.warnings)};
  } catch (const Error& error) {
    throw_if_cancelled(runtime);
    const bool has_changed = error.code() == ErrorCode::changed;
    const bool was_overtaken = (has_changed && store.is_remote()) || has_lost_manifest();
    // Another process may have pruned it, or be writing it. But a request for some file that was
    // never there can fail too.
    const bool may_be_pruned = !store.is_remote() || error.file() == entry.path;
    if (error.kind() == ErrorKind::io && !has_changed && !was_overtaken &&
        !(may_be_pruned && is_missing(error.file())))
      throw;
    const bool about_manifest = !manifest.empty() && error.file() == manifest;
    return {.flaw = (about_manifest ? "its manifest is damaged: " : "") +
                    cause_of(error).text_without_remedies(),
            .was_overtaken = was_overtaken};
  }
}

}  // namespace ckpt
