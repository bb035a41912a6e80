#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "storage/folder.h"

namespace ckpt {

/// Follows symbolic links. Throws if the system will not say.
PathType path_type(const std::string& path);
/// True for a dangling symbolic link too. Throws if the system will not say.
bool entry_exists(const std::string& path);
/// Where a chain of symbolic links at `path` ends, whether or not something is there. A link to
/// something that is `off_limits` is not followed.
std::string follow_links(std::string path, bool (*off_limits)(const std::string&) = nullptr);
bool is_same_file(const std::string& first, const std::string& second);

/// Whether another user could have planted this entry: its folder is sticky, as /tmp is, and it
/// belongs neither to us, nor to root, nor to the folder's owner.
bool is_owned_by_other_user(const std::string& path);

/// Sorted names.
std::vector<std::string> list_folder(const std::string& path);
/// True if a listing alone shows these plain files and nothing else. False where it cannot tell.
bool holds_just_files(const std::string& path, std::initializer_list<std::string_view> names);

/// Makes a folder and its parents. Returns those that were new, outermost first.
std::vector<std::string> make_folder_and_parents(const std::string& path);
/// Like `mkdir`, for a name that nobody else uses: if it exists, a repeated request has made it.
int make_own_folder(const std::string& path);
void flush_folder(const std::string& path);
/// Follows no links, and ignores failures: what stays is swept up by a later save.
void remove_tree(const std::string& path) noexcept;

/// Like `rename`, but fails with EEXIST if something is at `to`.
int rename_without_replacing(const std::string& from, const std::string& to);

std::string absolute_local_path(const std::string& path);

/// $TMPDIR, or else a folder that is on a disk: /tmp is often memory.
std::string temporary_folder();

}  // namespace ckpt
