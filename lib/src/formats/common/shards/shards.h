#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"

// A model's folder as Hugging Face and PaddleNLP lay it out: one file of weights, or shards and an
// index, beside files that are none of our business. The shards can be of any format that has a
// `model_file`.
namespace ckpt {

constexpr std::string_view kIndexSuffix = ".index.json";

/// Unset unless the input is an index.
std::optional<Contents> read_sharded(Input& input);

/// One file of weights in such a folder, or an index with its shards. `format` may be empty.
Contents read_weights(const Folder& folder, const std::string& file, const std::string& format);

/// For a checkpoint that was named on its own.
void warn_if_one_shard(Contents& contents);

/// `format` as a folder of shards, with what it can then hold.
Format sharded_variant(const Format& format);

/// Paths are relative to the folder. Everything goes into one file if it fits.
OutputPlan write_sharded(const Contents& contents, const Format& format,
                         const WriteRequest& request);

/// The files of `folder` that are weights or an index in that format.
std::vector<std::string> sharded_entries(const Folder& folder, const Format& format);

/// "model-00001-of-00003.safetensors"; `index` counts from 0.
std::string shard_name(const Format& format, std::size_t index, std::size_t count);

}  // namespace ckpt
