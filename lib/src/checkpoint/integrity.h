#pragma once

#include <vector>

#include "ckpt/io.h"
#include "model/contents.h"

namespace ckpt {

enum class RecordScope {
  in_use,  ///< Those that hold the data of the remaining tensors.
  all,
};

/// Checks recorded CRCs. Only what has not been read before is read.
std::vector<Finding> check_checksums(const Contents& contents, RecordScope which,
                                     const Runtime& runtime);

/// Throws a "damaged" error on a mismatch among the records in use.
void require_checksums(const Contents& contents, const Runtime& runtime);

/// Throws if the checkpoint is unfinished, or a dtype in it is in doubt.
void require_finished_and_typed(const Contents& contents);

/// Whether there is tensor data, and a CRC covers all of it.
bool is_checksummed(const Contents& contents);

}  // namespace ckpt
