#include "base/error.h"
#include "transform/steps.h"

namespace ckpt {

void run_recipes(Transformation& /*job*/) {
  fail_unsupported("this step is not built yet");
}

}  // namespace ckpt
