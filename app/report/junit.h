#pragma once

#include <string>
#include <vector>

#include "ckpt/commands.h"

namespace ckpt::app {

/// Throws if `path` holds anything but an earlier report: it could be a checkpoint.
void require_junit_target(const std::string& path);
/// Each of the report's tensors is a test case, which passes unless it has findings. With
/// `each`, every checkpoint is one.
std::vector<Warning> write_junit(const std::string& path, const commands::VerifyRequest& request,
                                 const commands::VerifyReport& report);

}  // namespace ckpt::app
