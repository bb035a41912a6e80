#include "storage/staging.h"

#include "base/error.h"

namespace ckpt {

void fail_target_exists(const std::string& path) {
  fail_at(ErrorKind::usage, say("already exists", use({Option::force}, "to replace it")), path);
}

}  // namespace ckpt
