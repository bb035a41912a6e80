#include "ckpt/files.h"
#include "commands/commands.h"
#include "pages/pages.h"

namespace ckpt::app {

void save_page(const std::string& path, std::string_view page, commands::Report& report,
               Console& console) {
  // Something else may have been put there by now, which for /dev/stderr is no surprise.
  if (!path.starts_with("/dev/")) require_page_target(path);
  for (const Warning& warning : save_text(path, page)) {
    console.warn(warning);
    report.warnings.push_back(warning);
  }
}

}  // namespace ckpt::app
