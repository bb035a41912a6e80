#include "storage/remote/s3/credentials/chain.h"

namespace ckpt::s3 {

AccessKeys find_keys(const Configuration& configuration) {
  return {configuration.variable("AWS_ACCESS_KEY_ID"),
          configuration.variable("AWS_SECRET_ACCESS_KEY"),
          configuration.variable("AWS_SESSION_TOKEN"), "the environment"};
}

}  // namespace ckpt::s3
