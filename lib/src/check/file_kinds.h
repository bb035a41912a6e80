#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/contents.h"
#include "storage/location.h"

// What a file in a checkpoint's folder is meant to be. A damaged one can only be told from an
// unrelated file by its name.
namespace ckpt {

/// Named like a checkpoint in a format that we read.
bool is_checkpoint_name(std::string_view name);
/// `model.pt.gz`, or an archive whose name speaks of a model, such as `best_model.zip`.
bool is_wrapped_checkpoint_name(std::string_view name);
/// `model.safetensors.index.json`, or that of a variant: `model.safetensors.index.fp16.json`.
bool is_index_name(std::string_view name);
/// `model-00001-of-00003.safetensors`
bool is_shard_name(std::string_view name);
/// Named like what trainers save beside a model, such as `optimizer.pt`.
bool is_trainer_state_name(std::string_view name);
/// Whether the file, or one in or below the folder, is named like a checkpoint or like weights.
bool is_or_holds_checkpoint_name(const Location& location);

/// For a file with a checkpoint's name that was refused as unsupported: whether it is what is left
/// of a checkpoint or of its download, and not a sound file of a kind that we do not read.
bool is_broken_checkpoint(const Location& location);

/// For a file of any name that was refused as damaged: whether it is the start of a checkpoint.
bool is_cut_checkpoint(const Location& location, const Error& error);

/// A file for each rank, whose names differ only in the rank's number.
struct RankFiles {
  std::string prefix;
  std::string suffix;
  std::int64_t count = 0;

  std::string name_of(std::int64_t rank) const { return prefix + std::to_string(rank) + suffix; }
};

/// The set that a file belongs to, if it says how many ranks there were, as those of verl and of
/// DeepSpeed's optimizer do.
std::optional<RankFiles> rank_files_of(const std::string& name, const Contents& contents);

}  // namespace ckpt
