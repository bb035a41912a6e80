#pragma once

#include <utility>

namespace ckpt::app {

/// Keeps a command's last value from being freed piece by piece, which for a large index is up to a
/// tenth of the command's time. Not for a checkpoint that holds an MPI job's channel.
template <class T>
void leave_to_exit(T value) {
  [[maybe_unused]] static T* volatile const kept = new T(std::move(value));
}

}  // namespace ckpt::app
