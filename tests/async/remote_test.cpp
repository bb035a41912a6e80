#include "ckpt/async.h"
#include "support/helpers.h"

namespace ckpt::test {

// tests/remote/test_formats.py runs this alone, and looks at the bucket afterwards.
TEST_CASE("Background saves to S3 may be left pending at exit", "[saves-at-exit]") {
  const std::string folder = s3_test_folder();
  SKIP_UNLESS(!folder.empty(), "tests/remote runs this with a server");
  const Checkpoint checkpoint = checkpoint_of(R"({"w": "float32:300x7"})");
  // The network's libraries are loaded, and set their own exit handlers, after ours.
  CHECK(async_save(checkpoint, folder + "/first.pt").wait().path == folder + "/first.pt");
  async_save(checkpoint, folder + "/last.pt");
}

}  // namespace ckpt::test
