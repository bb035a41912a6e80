#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "terminal/terminal.h"

namespace ckpt::app {

/// A line that is redrawn in place, once work has taken a second.
class ProgressBar {
 public:
  explicit ProgressBar(const Terminal& terminal) : terminal_(terminal) {}

  void update(std::string_view phase, std::uint64_t done, std::uint64_t total);
  /// Before anything else is printed.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  const Terminal& terminal_;
  Clock::time_point next_drawing_ = Clock::now() + std::chrono::seconds(1);
  Clock::time_point phase_start_;
  bool visible_ = false;
};

}  // namespace ckpt::app
