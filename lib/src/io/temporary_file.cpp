#include "io/temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "io/file_system.h"
#include "io/folders.h"
#include "io/path.h"
#include "model/error.h"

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
