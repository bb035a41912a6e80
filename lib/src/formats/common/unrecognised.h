#pragma once

#include "formats/common/input.h"

namespace ckpt {

/// Throws if the input is empty, or is one of the things that failed downloads leave.
void refuse_failed_download(const Input& input);

/// Throws an error that says what an input which no format claimed seems to be.
[[noreturn]] void fail_unrecognised(Input& input);

/// Whether the input is a kind of file that we know and do not read, such as gzip or HDF5.
bool is_other_kind_of_file(const Input& input);

}  // namespace ckpt
