#pragma once

#include <atomic>

namespace ckpt::app {

/// While one lives, Ctrl-C and its kin only set a flag, so that the work can remove its temporary
/// files first. A second signal ends the process at once.
class CleanInterruption {
 public:
  CleanInterruption();
  CleanInterruption(const CleanInterruption&) = delete;
  CleanInterruption& operator=(const CleanInterruption&) = delete;
  ~CleanInterruption();
};

const std::atomic<bool>& interrupted();

/// Dies of the signal that was caught, if one was, so that the shell stops a loop too.
void end_if_interrupted();

}  // namespace ckpt::app
