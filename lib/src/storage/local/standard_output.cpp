#include "storage/local/standard_output.h"

#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "runtime/workers.h"
#include "storage/local/file_system.h"

namespace ckpt {

std::function<void(std::span<const std::byte>)> standard_output_sink(const Runtime& runtime) {
  if (::isatty(STDOUT_FILENO) != 0) fail_usage("'-' means standard output, which is a terminal");
  return [&runtime](std::span<const std::byte> data) {
    while (!data.empty()) {
      throw_if_cancelled(runtime);
      const ssize_t count = file_system().write(STDOUT_FILENO, data);
      if (count < 0 && errno != EINTR) fail_system("write", "standard output", errno);
      if (count > 0) data = data.subspan(static_cast<std::size_t>(count));
    }
  };
}

}  // namespace ckpt
