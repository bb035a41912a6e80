#include "terminal/progress_bar.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "ckpt/text.h"

namespace ckpt::app {

void ProgressBar::update(std::string_view phase, std::uint64_t done, std::uint64_t total) {
  const Clock::time_point now = Clock::now();
  if (done == 0) phase_start_ = now;
  if (done == 0 || now < next_drawing_) return;
  next_drawing_ = now + std::chrono::milliseconds(100);

  const double share = std::min(static_cast<double>(done) / static_cast<double>(total), 1.0);
  const double seconds = std::max(std::chrono::duration<double>(now - phase_start_).count(), 1e-3);
  const long left = std::lround(seconds / share - seconds);
  const std::string figures =
      fmt::format(" {:3.0f}% of {}, {}/s, {}:{:02} left", 100 * share, format_size(total),
                  format_size(static_cast<std::uint64_t>(static_cast<double>(done) / seconds)),
                  left / 60, left % 60);
  // The last column stays free: writing there makes some terminals wrap.
  const std::size_t width = terminal_.width().value_or(80) - 1;
  const std::size_t cells =
      std::min<std::size_t>(width - std::min(width, phase.size() + 1 + figures.size()), 24);
  std::string bar;
  for (std::size_t cell = 0; cell < cells; ++cell)
    bar += static_cast<double>(cell + 1) <= share * static_cast<double>(cells) ? "█" : "░";
  terminal_.write(
      fmt::format("\r{}\x1b[K", shortened(fmt::format("{} {}{}", phase, bar, figures), width)));
  visible_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(visible_, false)) terminal_.write("\r\x1b[K");
}

}  // namespace ckpt::app
