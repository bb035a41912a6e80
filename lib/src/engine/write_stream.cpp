#include "engine/block_filler.h"
#include "engine/write_engine.h"
#include "runtime/workers.h"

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

}  // namespace ckpt
