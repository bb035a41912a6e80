#pragma once

#include "commands/caller.h"

namespace ckpt::commands {

/// The options that a request sets and that need one checkpoint to work on.
std::vector<Option> options_for_one_checkpoint(const Reading& reading);

/// `verify` with `VerifyRequest::each`.
void run_verify_each(const VerifyRequest& request, Caller& caller, VerifyReport& report);

}  // namespace ckpt::commands
