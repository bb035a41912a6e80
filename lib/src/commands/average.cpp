#include "base/error.h"
#include "ckpt/commands.h"

namespace ckpt::commands {

SaveReport average(const AverageRequest& /*request*/, const Context& /*context*/) {
  fail_unsupported("this command is not built yet");
}

}  // namespace ckpt::commands
