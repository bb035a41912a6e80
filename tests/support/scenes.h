#pragma once

#include "storage/local/entries.h"
#include "support/faulty_file_system.h"
#include "support/helpers.h"

// What the tests of commits save, on a disk and in a bucket.

namespace ckpt::test {

inline const Checkpoint& old_checkpoint() {
  static const Checkpoint checkpoint =
      checkpoint_of(R"({"a": "float32:4", "b": "int64:2", "gone": "int8:9"})");
  return checkpoint;
}

// Large enough for direct output.
inline const Checkpoint& new_checkpoint() {
  static const Checkpoint checkpoint = checkpoint_of(R"({"a": "float32:300000", "b": "int64:3"})");
  return checkpoint;
}

// The config and the other files that go along with a model's weights.
inline const std::string& model_files() {
  static const Scratch scratch;
  static const std::string folder = [] {
    make_folder_and_parents(scratch / "model/templates");
    write_file(scratch / "model/config.json", R"({"model_type": "made-up"})");
    write_file(scratch / "model/templates/chat.jinja", "{{ text }}");
    return scratch / "model";
  }();
  return folder;
}

/// One way of committing, with an old checkpoint in place and a new one to replace it.
struct Scene {
  std::string format;
  bool beside_other_file = false;
  std::uint64_t shard_size = 0;
  Renames renames = Renames::all;

  SaveOptions options() const {
    SaveOptions options = to_format(format);
    options.force = options.sync = true;
    options.max_shard_size = shard_size;
    if (format == "paddle-static") options.optimizer = {"b"};
    return options;
  }

  Checkpoint checkpoint(bool is_new) const {
    if (format == "npy") return checkpoint_of(is_new ? R"("float32:300000")" : R"("int8:9")");
    Checkpoint weights = is_new ? new_checkpoint() : old_checkpoint();
    if (format == "oneflow-graph")
      contents_of(weights).set_companion(
          {std::string(kProgram), format, "model.mlir", memory_source("module {}")});
    if (format == "hf") contents_of(weights).model_folder = model_files();
    if (format != "pytext") return weights;
    Checkpoint snapshot =
        checkpoint_of(R"({"data_state": null, "config_json": {"a": 1}, "tensorizers": null,
        "pytext_serialization_version": 3, "training_state": null})");
    snapshot.add("model_state", weights);
    return snapshot;
  }

  bool is_in(const std::string& target, bool is_new) const {
    return differences(checkpoint(is_new), open(target)).empty();
  }
};

}  // namespace ckpt::test
