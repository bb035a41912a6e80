#pragma once

#include <string>

#include "storage/remote/s3/keys.h"

namespace ckpt::s3 {

/// Runs a `credential_process`, without a shell. It may wait for the user, so only the job's end
/// stops it. Nothing that it prints is ever shown.
AccessKeys keys_of_program(const std::string& command, const std::string& origin);

}  // namespace ckpt::s3
