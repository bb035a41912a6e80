#include "async/device_memory.h"
#include "base/error.h"
#include "base/text.h"
#include "check/compare.h"
#include "ckpt/async.h"
#include "ckpt/files.h"
#include "ckpt/verify.h"
#include "formats/registry.h"
#include "runtime/job.h"
#include "storage/local/commit/staging_folder.h"
#include "storage/local/entries.h"
#include "storage/path.h"
#include "storage/remote/address.h"

namespace ckpt {
namespace {

// What a format cannot hold is listed below a heading; a table has space for the first.
std::string first_obstacle(const Error& error) {
  const Wording& lines = error.problems();
  if (lines.size() == 1) return cause_of(error).text_without_remedies();
  return "cannot hold " + lines[1].text[0].substr(kBullet.size());
}

// `verify` in the options compares the file with the snapshot. This compares it with the original,
// and so covers the copy from the device too.
std::vector<Finding> through_device(const Checkpoint& original, const Checkpoint& on_device,
                                    const std::string& path, const AsyncOptions& options,
                                    const Runtime& runtime) {
  const std::string damage = damage_in([&] { async_save(on_device, path, options).wait(); });
  if (!damage.empty()) return {{"damaged", "", damage}};
  OpenOptions read_back;
  read_back.format = options.format;
  std::vector<Finding> findings =
      compare(contents_of(original), read_contents(path, read_back), std::nullopt, runtime)
          .findings;
  std::erase_if(findings, [](const Finding& finding) { return !finding.first_index; });
  return findings;
}

}  // namespace

std::vector<RoundTrip> round_trip(const Checkpoint& checkpoint, const RoundTripOptions& options,
                                  const Runtime& runtime) {
  const JobScope scope(runtime);
  std::vector<const Format*> chosen;
  chosen.reserve(options.formats.size());
  for (const std::string& name : options.formats) chosen.push_back(&format_named(name));
  for (const Format& format : all_formats()) {
    if (options.formats.empty() && format.write != nullptr) chosen.push_back(&format);
  }
  if (is_remote(options.work_dir))
    fail_usage("{} must be a local folder, not {}", Option::work_dir, quote(options.work_dir));
  const std::string work_dir =
      options.work_dir.empty() ? temporary_folder() : local_path(options.work_dir);
  std::optional<Checkpoint> on_device;
  if (!options.device.empty()) {
    // First, so that a wrong name gets the same error with and without CUDA.
    const int device = parse_device(options.device);
    on_device = copied_to_device(checkpoint, device);
  }
  sweep(work_dir, runtime);
  std::vector<RoundTrip> trips;
  for (const Format* format : chosen) {
    const StagingFolder folder(work_dir);
    const std::string_view suffix = format->suffixes.empty() ? "" : format->suffixes[0];
    AsyncOptions save_options;
    save_options.format = format->name;
    save_options.verify = true;
    save_options.sync = false;
    save_options.clone = false;  // The writing is what is to be proved.
    save_options.paddle_names = PaddleNames::structured;
    RoundTrip& trip = trips.emplace_back(RoundTrip{std::string(format->name), "passed", "", {}});
    try {
      const std::string path = join_path(folder.path(), std::string("checkpoint").append(suffix));
      trip.findings = on_device
                          ? through_device(checkpoint, *on_device, path, save_options, runtime)
                          : save(checkpoint, path, save_options, runtime).findings;
    } catch (const Error& error) {
      // An error about one tensor is about its data, which no other format would mend.
      // A format that needs more than the values may also find fault with that, as with a config.
      const bool cannot_hold = error.kind() == ErrorKind::unsupported ||
                               (error.kind() == ErrorKind::usage && format->needs_more_than_values);
      if (!options.formats.empty() || !cannot_hold || !error.name().empty()) throw;
      trip.status = "skipped";
      trip.reason = first_obstacle(error);
    }
    if (trip.findings.empty()) continue;
    trip.status = "failed";
    trip.reason = fmt::format("{}: {}", quote(trip.findings[0].name), trip.findings[0].message);
  }
  return trips;
}

}  // namespace ckpt
