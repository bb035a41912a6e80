#include "storage/local/process/process_space.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <limits>

namespace ckpt {

std::string process_space() {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  struct stat space {};
  // Machines that were cloned while running share the other two.
  utsname machine{};
  if (boot.empty() || ::stat("/proc/self/ns/pid", &space) != 0 || ::uname(&machine) != 0) return {};
  return fmt::format("{} {} {}", boot, space.st_ino, std::string_view(machine.nodename));
}

bool process_has_ended(std::int64_t id) {
  return id > 0 && id <= std::numeric_limits<pid_t>::max() &&
         ::kill(static_cast<pid_t>(id), 0) != 0 && errno == ESRCH;
}

}  // namespace ckpt
