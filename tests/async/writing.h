#pragma once

#include <string>

#include "async/saver.h"

namespace ckpt::test {

/// What a `BackgroundSaver` is to do with its snapshot.
inline BackgroundSaver::Write to(const std::string& path) {
  return [path](const Checkpoint& checkpoint) { return save(checkpoint, path, AsyncOptions()); };
}

}  // namespace ckpt::test
