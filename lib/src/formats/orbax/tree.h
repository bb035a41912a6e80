#pragma once

#include <memory>
#include <string_view>

#include "model/contents.h"
#include "sources/zstd/chunks.h"
#include "storage/folder.h"

namespace ckpt {

constexpr std::string_view kTreeMetadata = "_METADATA";
constexpr std::string_view kStepMetadata = "_CHECKPOINT_METADATA";
constexpr std::string_view kCommitSuccess = "commit_success.txt";
constexpr std::string_view kOcdbtProcessPrefix = "ocdbt.process_";
/// Old versions' copy of the tree in Flax's format, which may hold arrays too.
constexpr std::string_view kAggregateFile = "checkpoint";

/// Adds the tree that Orbax saved in this folder.
Value read_orbax_tree(const Folder& folder, Contents& contents, std::shared_ptr<ZstdChunks> zstd);

/// Adds one of Orbax's JSON files.
Value read_orbax_json(Graph& graph, const Folder& folder, std::string_view name);

/// For an entry of the folder that no value came from: it is Orbax's bookkeeping, or is warned of.
void pass_over_orbax_entry(const Folder& folder, const std::string& name, Contents& contents);

/// Warns if this metadata has some of the user's own.
void warn_of_custom_metadata(const Graph& json, Value metadata, Contents& contents);

}  // namespace ckpt
