#pragma once

#include <string>

#include "ckpt/diff.h"

// What `--html` writes: one file that needs no network. The scripts in assets/ draw it.
namespace ckpt::app {

/// Throws if `path` holds anything but an earlier page: it could be a checkpoint.
void require_page_target(const std::string& path);

std::string diff_page(const commands::DiffRequest& request, const commands::DiffReport& report);
/// The report has statistics.
std::string inspect_page(const commands::InspectRequest& request,
                         const commands::InspectReport& report);
std::string scan_page(const commands::RunScanRequest& request,
                      const commands::RunScanReport& report);

}  // namespace ckpt::app
