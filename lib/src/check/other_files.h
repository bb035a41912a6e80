#pragma once

#include <string>

#include "ckpt/verify.h"

// The verdict on a folder: the checkpoint that `open` finds there, and every other file in it.
namespace ckpt {

struct Contents;

enum class ReadDepth {
  index,  ///< Each checkpoint is only opened, which finds what is cut short or unfinished.
  all,
};

/// `verify_folder`, which also takes a file or a prefix.
VerifyReport check_path(const std::string& path, const OpenOptions& open_options,
                        const VerifyOptions& options, ReadDepth reading, const Runtime& runtime);

/// Checks the other checkpoints of a folder that was read from an archive, if it was.
void check_archived_files(const Contents& contents, VerifyReport& report, const Runtime& runtime);

}  // namespace ckpt
