#include "sources/element_source.h"

#include <algorithm>

namespace ckpt {

void ElementSource::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const std::size_t skipped = offset % item_size_;
    std::size_t done = out.size() - out.size() % item_size_;
    if (skipped == 0 && done > 0) {
      read_elements(offset / item_size_, done / item_size_, out.data());
    } else {
      std::byte element[16];
      read_elements(offset / item_size_, 1, element);
      done = std::min(item_size_ - skipped, out.size());
      std::copy_n(element + skipped, done, out.data());
    }
    offset += done;
    out = out.subspan(done);
  }
}

}  // namespace ckpt
