#include "terminal/interruption.h"

#include <csignal>

namespace ckpt::app {
namespace {

constexpr int kStopSignals[] = {SIGINT, SIGTERM, SIGHUP};

std::atomic<bool> stop_requested = false;
std::atomic<int> caught_signal = 0;

extern "C" void note_signal(int number) {
  caught_signal = number;
  stop_requested = true;
}

// No SA_RESTART: a write to a full pipe has to return.
void handle(int number, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(SA_RESETHAND);
  sigaction(number, &action, nullptr);
}

// As under nohup.
bool is_ignored(int number) {
  struct sigaction current {};
  return sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_IGN;
}

}  // namespace

CleanInterruption::CleanInterruption() {
  for (const int number : kStopSignals) {
    if (!is_ignored(number)) handle(number, note_signal);
  }
  // These become errors of the write that caused them.
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
}

CleanInterruption::~CleanInterruption() {
  for (const int number : kStopSignals) {
    if (!is_ignored(number)) handle(number, SIG_DFL);
  }
  handle(SIGPIPE, SIG_DFL);
}

const std::atomic<bool>& interrupted() {
  return stop_requested;
}

void end_if_interrupted() {
  if (stop_requested) static_cast<void>(std::raise(caught_signal));
}

}  // namespace ckpt::app
