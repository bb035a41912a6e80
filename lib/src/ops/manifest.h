#pragma once

#include <string>
#include <vector>

#include "io/report_file.h"
#include "ops/descriptions.h"
#include "ops/scan.h"

namespace ckpt {

/// Each tensor's dtype, shape and digest: the same for the same tensors in any format.
using Manifest = Descriptions;

/// `tensors` are the contents' `tensors_with_details`, and `scans` theirs, with digests.
Manifest make_manifest(const Contents& contents, const std::vector<Named>& tensors,
                       const std::vector<Scan>& scans);
Manifest make_manifest(const Contents& contents, const Runtime& runtime);

/// `run_member` is a JSON object that a run folder keeps with it; may be empty.
std::string manifest_text(const Manifest& manifest, std::string_view run_member = {});
Manifest read_manifest(const std::string& path);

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
