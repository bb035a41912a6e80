#include "storage/local/temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"
#include "storage/local/entries.h"
#include "storage/local/file_system.h"
#include "storage/path.h"

namespace ckpt {

Descriptor make_temporary_file() {
  const std::string label =
      fmt::format("a temporary file in {} (set TMPDIR to use another folder)", temporary_folder());
  std::string path;
  const int number = retrying([&] {
    path = join_path(temporary_folder(), "ckpt-XXXXXX");
    return ::mkostemp(path.data(), O_CLOEXEC);
  });
  if (number < 0) fail_system("create it", label, errno);
  retrying([&] { return ::unlink(path.c_str()); });
  return {number, label};
}

}  // namespace ckpt
