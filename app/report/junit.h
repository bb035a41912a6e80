#pragma once

#include <string>
#include <vector>

#include "ckpt/verify.h"

namespace ckpt::app {

struct JunitRun {
  std::string suite;
  std::vector<std::string> tensors;  ///< Each is a test case, which passes unless it has findings.
  std::vector<Finding> findings;
  std::vector<RoundTrip> round_trips;
  std::string error;  ///< Why the run stopped short; empty if it did not.
};

/// Throws if `path` holds anything but an earlier report: it could be a checkpoint.
void require_junit_target(const std::string& path);
std::vector<Warning> write_junit(const std::string& path, const JunitRun& run);

}  // namespace ckpt::app
