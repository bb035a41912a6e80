#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/dcp/common.h"
#include "sources/concat.h"

// What Megatron-core adds to torch's distributed checkpoints, and the folders around them.
namespace ckpt {

/// Whether a folder that has no file of torch's is Megatron's: a run, NeMo's, or another layout.
bool is_megatron_folder(Input& input);
bool is_megatron_run(Input& input);
/// Reads the checkpoint that such a folder stands for, or says how to. Unset for any other folder.
std::optional<Contents> read_megatron_folder(Input& input);

/// Those that it keeps beside torch's in this folder.
std::vector<std::string> megatron_files(const Folder& folder);

/// Adds the values of common.pt, and notes which of Megatron's files are missing. `is_old` says
/// that the metadata is from a version that writes that file.
void read_megatron_files(const Input& input, bool is_old, Contents& contents, Nest& nest);

/// Whether it is named KEY/shard_OFFSET_COUNT. Megatron loads such a list as one value.
bool is_megatron_object(std::string_view name);

/// The tensor of `shape` that Megatron's optimizer stored as [blocks along each axis..., a block's
/// elements]. The pieces are sorted by offset, and cover the stored tensor.
Tensor fold_megatron_blocks(DType dtype, const Shape& stored_shape,
                            const std::vector<TensorBox>& pieces, const Shape& shape);

}  // namespace ckpt
