#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "engine/block_filler.h"
#include "engine/write_engine.h"
#include "runtime/workers.h"
#include "storage/local/file_system.h"

namespace ckpt {

void write_stream(const PlannedBytes& content, const StreamSink& sink, const Runtime& runtime,
                  const std::function<void()>& before_last_block) {
  const std::size_t block_size = block_size_for(worker_count(runtime));
  const Buffer buffers(block_size * worker_count(runtime));
  const std::uint64_t blocks = BlockFiller::block_count(content, block_size);
  BlockFiller filler(content, block_size);
  Progress progress(runtime, "writing", content.size());
  parallel_for(runtime, blocks, [&](std::size_t index, unsigned worker) {
    const std::span<std::byte> block = filler.block_in(buffers.data() + worker * block_size, index);
    filler.fill(index, block, [&] {
      if (index + 1 == blocks) before_last_block();
      sink(block);
      progress.advance(block.size());
    });
  });
}

StreamSink standard_output_sink(const Runtime& runtime) {
  if (::isatty(STDOUT_FILENO) != 0) fail_usage("'-' means standard output, which is a terminal");
  return [&runtime](std::span<const std::byte> data) {
    while (!data.empty()) {
      throw_if_cancelled(runtime);
      const ssize_t count = file_system().write(STDOUT_FILENO, data);
      if (count < 0 && errno != EINTR) fail_system("write", "standard output", errno);
      if (count > 0) data = data.subspan(static_cast<std::size_t>(count));
    }
  };
}

}  // namespace ckpt
