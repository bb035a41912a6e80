#pragma once

#include <string_view>

#include "formats/format.h"

// The two containers of `torch.save`.
namespace ckpt {

bool is_torch_zip(const ZipArchive& zip);
Contents read_torch_zip(const ZipArchive& zip);

bool starts_like_legacy_stream(std::string_view head);
Contents read_legacy_stream(const SourcePtr& file);

/// The legacy stream of one storage, which is how a plain pickle holds a tensor's data.
/// Any foreign class in it is added to those of `outer`.
Tensor read_embedded_storage(const SourcePtr& stream, Contents& outer);

/// For a plain pickle that holds torch tensors.
void lift_embedded_torch_values(Contents& pickled);

}  // namespace ckpt
