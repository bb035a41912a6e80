#include "storage/remote/http/module/fork_gate.h"

#include <pthread.h>

namespace ckpt::http {
namespace {

// Busy transfers overlap all the time, and would keep a fork waiting for ever.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

pthread_rwlock_t gate_lock = kOpenGate;
unsigned generation = 0;
thread_local unsigned gates_held = 0;

void reopen_in_child() {
  gate_lock = kOpenGate;
  ++generation;
}

[[maybe_unused]] const int gate_handlers =
    ::pthread_atfork([] { ::pthread_rwlock_wrlock(&gate_lock); },
                     [] { ::pthread_rwlock_unlock(&gate_lock); }, reopen_in_child);

}  // namespace

ForkGate::ForkGate() {
  if (gates_held++ == 0) ::pthread_rwlock_rdlock(&gate_lock);
}

ForkGate::~ForkGate() {
  if (--gates_held == 0) ::pthread_rwlock_unlock(&gate_lock);
}

unsigned fork_generation() {
  return generation;
}

}  // namespace ckpt::http
