#pragma once

#include <functional>

#include "ckpt/tensor.h"

namespace ckpt {

/// Where some data and the header before it are thought to lie in a file.
struct LikelyPlace {
  std::uint64_t header = 0;
  std::uint64_t data = 0;
  std::uint64_t size = 0;
};

/// Data whose header is read only once the data is wanted, and in the same request if possible.
/// `locate` reads and checks that header, and returns where the data starts. No read succeeds
/// before it has. The data lies inside the file, at either place.
SourcePtr located_later(SourcePtr file, LikelyPlace place,
                        std::function<std::uint64_t(const Source& file)> locate);

}  // namespace ckpt
