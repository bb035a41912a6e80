#include "support/helpers.h"
#include "support/real_files.h"

namespace ckpt::test {

TEST_CASE("DeepSpeed's folders give the weights that it trained") {
  check_fixtures("deepspeed");
}

TEST_CASE("DeepSpeed's folders in the corpus give the weights that it trained") {
  check_corpus("sharded", "deepspeed");
}

TEST_CASE("a damaged DeepSpeed folder gives an error or a valid result") {
  damage_fixture("deepspeed", "stage1", 6);
  damage_fixture("deepspeed", "stage3", 6);
}

}  // namespace ckpt::test
