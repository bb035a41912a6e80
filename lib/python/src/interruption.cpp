#include "interruption.h"

#include <atomic>
#include <csignal>

#include "ckpt/remote.h"

namespace ckpt::python {
namespace {

std::atomic<bool> interrupt_came = false;
std::atomic<void (*)(int)> pythons_handler = nullptr;
thread_local int open_watches = 0;

// Python's handler comes first, so that its exception is pending before any request fails.
extern "C" void note_interrupt(int number) {
  pythons_handler.load()(number);
  interrupt_came = true;
}

/// Python's own handler only takes a note, which nobody reads while the library runs.
class InterruptWatch {
 public:
  InterruptWatch() {
    ++open_watches;
    interrupt_came = false;
    sigaction(SIGINT, nullptr, &before_);
    const auto handler = before_.sa_handler;
    if ((before_.sa_flags & SA_SIGINFO) != 0 || handler == SIG_DFL || handler == SIG_IGN) return;
    if (pythons_handler.load() == nullptr) pythons_handler = handler;
    // Any other is ours, or may call ours.
    if (handler != pythons_handler.load()) return;
    struct sigaction own = before_;
    own.sa_handler = note_interrupt;
    installed_ = sigaction(SIGINT, &own, nullptr) == 0;
  }
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;

  // A framework that the call imported may have put its own there.
  ~InterruptWatch() {
    --open_watches;
    struct sigaction now {};
    if (installed_ && sigaction(SIGINT, nullptr, &now) == 0 && now.sa_handler == note_interrupt)
      sigaction(SIGINT, &before_, nullptr);
  }

 private:
  struct sigaction before_ {};
  bool installed_ = false;
};

}  // namespace

nanobind::object call_interruptibly(const nanobind::callable& work) {
  const InterruptWatch watch;
  const RemoteScope scope({.cancelled = &interrupt_came});
  return work();
}

const std::atomic<bool>* interrupt_flag() {
  return open_watches > 0 ? &interrupt_came : nullptr;
}

}  // namespace ckpt::python
