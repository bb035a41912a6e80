#pragma once

#include "formats/common/input.h"

namespace ckpt {

/// Throws if the input is empty, or is one of the things that failed downloads leave.
void refuse_failed_download(const Input& input);

/// Throws an error that says what an input which no format claimed seems to be.
[[noreturn]] void fail_unrecognised(Input& input);

/// Throws if an archive is itself a format that we do not read, whose members mean nothing alone.
void refuse_foreign_archive(const Folder& archive);

/// Whether the input is an archive, or a kind of file that we know and do not read, such as TFLite.
bool is_other_kind_of_file(const Input& input);

/// Named like weights that we do not read, or like a piece that cannot be read alone.
bool is_unreadable_weights_name(std::string_view name);

/// Whether it has a format's suffix that other programs give to other things.
bool may_be_another_programs(std::string_view name);

}  // namespace ckpt
