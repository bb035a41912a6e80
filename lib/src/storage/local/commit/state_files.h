#pragma once

#include <string>
#include <string_view>

#include "storage/local/file_lock.h"

// Small files of state that several processes share, such as those of a run folder.

namespace ckpt {

/// A reader does without a lock that it may not open, and then gets one that is not open.
FileLock open_lock_file(const std::string& path, bool for_writing);

/// Writes `text` to `draft`, and renames that to `path`. False if another writer got in between: it
/// took that name, or cleared the draft away.
bool write_through_draft(const std::string& path, const std::string& draft, std::string_view text,
                         bool replace, bool flush);

/// False if `from` is not there.
bool rename_if_there(const std::string& from, const std::string& to);
/// False on any failure.
bool try_rename(const std::string& from, const std::string& to);

/// A file or an empty folder. That it is gone already is no failure.
void remove_if_there(const std::string& path);
/// Likewise, but ignores every failure.
void try_remove(const std::string& path);

}  // namespace ckpt
