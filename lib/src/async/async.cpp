#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "async/saver.h"
#include "ckpt/ranks.h"
#include "formats/oneflow/meta.h"
#include "model/contents.h"
#include "runtime/launcher.h"
#include "storage/location.h"
#include "storage/memory_limit.h"

namespace ckpt {
namespace {

struct ProcessSaver {
  // Protobuf sets itself up on first use, under a lock of its own. A child that was forked while
  // the saving thread held that lock would wait for it for ever.
  ProcessSaver() { parse_meta(meta_text({})); }

  pid_t process = ::getpid();
  BackgroundSaver saver{default_budget()};
};

// Never destroyed. A forked child has neither the parent's thread nor its saves to finish.
std::atomic<ProcessSaver*> current = nullptr;

void finish_at_exit() {
  ProcessSaver* own = current;
  while (own != nullptr && own->process == ::getpid()) {
    try {
      return own->saver.drain();
    } catch (const std::exception& error) {
      // There is nobody left to throw to, and a lost checkpoint must not go unsaid.
      static_cast<void>(std::fprintf(stderr, "ckpt: a save failed: %s\n", error.what()));
    }
  }
}

}  // namespace

std::uint64_t default_budget() {
  return memory_limit() / 4 / ranks_on_node();
}

void finish_saves_at_exit() {
  static_cast<void>(std::atexit(finish_at_exit));
}

BackgroundSaver& process_saver() {
  ProcessSaver* known = current;
  if (known != nullptr && known->process == ::getpid()) return known->saver;
  auto fresh = std::make_unique<ProcessSaver>();
  if (!current.compare_exchange_strong(known, fresh.get())) return known->saver;
  finish_saves_at_exit();
  return fresh.release()->saver;
}

SaveOptions with_absolute_paths(SaveOptions options) {
  options.manifest = absolute_path(options.manifest);
  options.program = absolute_path(options.program);
  return options;
}

Checkpoint to_snapshot(const Checkpoint& checkpoint, const SaveOptions& options) {
  if (!is_destination(options)) return {};
  Checkpoint snapshot = checkpoint;
  Contents& contents = contents_of(snapshot);
  if (!contents.archived_folder || contents.archived_folder->path() != contents.model_folder)
    contents.model_folder = absolute_path(contents.model_folder);
  return snapshot;
}

SaveHandle async_save(const Checkpoint& checkpoint, const std::string& path,
                      const AsyncOptions& options) {
  return process_saver().submit(
      to_snapshot(checkpoint, options),
      [target = absolute_path(path), own = with_absolute_paths(options)](
          const Checkpoint& snapshot) { return save(snapshot, target, own); },
      options.sync_other_task);
}

SaveHandle async_save(const Checkpoint& checkpoint, Stream stream, const AsyncOptions& options) {
  return process_saver().submit(
      to_snapshot(checkpoint, options),
      [target = std::move(stream), own = with_absolute_paths(options)](const Checkpoint& snapshot) {
        return save(snapshot, target, own);
      },
      options.sync_other_task);
}

void wait_for_saves() {
  process_saver().drain();
}

void set_staging_budget(std::uint64_t bytes) {
  process_saver().set_budget(bytes);
}

}  // namespace ckpt
