#include "engine/block_filler.h"
#include "engine/write_engine.h"
#include "runtime/workers.h"
#include "storage/remote/reading/bulk_reads.h"

namespace ckpt {

void write_stream(const PlannedBytes& content, const StreamSink& sink, const Runtime& runtime,
                  const std::function<void()>& before_last_block) {
  const bool remote = has_remote_sources() && any_reads_remotely(content.sources());
  const Runtime readers = remote ? for_remote_reads(runtime) : runtime;
  const std::size_t block_size =
      remote ? remote_block_size(readers) : block_size_for(worker_count(readers));
  const Buffer buffers(block_size * worker_count(readers));
  const std::uint64_t blocks = BlockFiller::block_count(content, block_size);
  BlockFiller filler(content, block_size);
  Progress progress(runtime, "writing", content.size());
  parallel_for(readers, blocks, [&](std::size_t index, unsigned worker) {
    const std::span<std::byte> block = filler.block_in(buffers.data() + worker * block_size, index);
    filler.fill(index, block, [&] {
      if (index + 1 == blocks) before_last_block();
      sink(block);
      progress.advance(block.size());
    });
  });
}

}  // namespace ckpt
