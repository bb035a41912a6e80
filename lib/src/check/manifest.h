#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "check/scan.h"
#include "checkpoint/descriptions.h"
#include "ckpt/verify.h"
#include "engine/report_file.h"

namespace ckpt {

/// What a checkpoint is, in digests: the same for equal checkpoints in any format.
struct Manifest {
  /// One for all that shares the first part of its name.
  using Digests = std::map<std::string, std::string>;

  Descriptions tensors;
  std::optional<Digests> values;  ///< Unset in a file that does not record them.
  std::optional<Digests> traits;  ///< Likewise.
  bool of_run = false;
};

/// `tensors` are the contents' `tensors_with_details`, and `scans` theirs, with digests.
Manifest make_manifest(const Contents& contents, const std::vector<Named>& tensors,
                       const std::vector<Scan>& scans, const Runtime& runtime);
Manifest make_manifest(const Contents& contents, const Runtime& runtime);

/// `run_member` is a JSON object that a run folder keeps with it; may be empty.
std::string manifest_text(const Manifest& manifest, std::string_view run_member = {});
Manifest read_manifest(const std::string& path);

/// Adds the differences to the report. A user's manifest also serves for the same tensors with or
/// without anything around them, which is then a warning; a run's does not.
void compare_manifests(const Manifest& recorded, const Manifest& actual, VerifyReport& report);

/// A manifest file to be. What could stop it from being written stops the constructor.
class ManifestOutput {
 public:
  /// An older manifest there is replaced, and any other file only with `force`.
  ManifestOutput(const std::string& path, bool force, bool flush);
  /// The file that would be written. Throws if it may not be.
  static std::string target_of(const std::string& path, bool force);

  void stage(const Manifest& manifest);
  std::vector<Warning> commit();

 private:
  bool force_;
  ReportFile file_;
};

}  // namespace ckpt
