#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "model/contents.h"
#include "storage/folder.h"

// Folders in which each rank has written with `torch.save`.
namespace ckpt::torch_ranks {

constexpr std::size_t kMostRanks = 65536;

/// The number in a name that is `prefix`, that number as Python prints it, and `suffix`.
std::optional<std::size_t> number_between(std::string_view name, std::string_view prefix,
                                          std::string_view suffix);

/// Throws unless a file's count of ranks is within the limit.
std::size_t checked_rank_count(std::int64_t count);

Contents read_torch_file(const Folder& folder, const std::string& name);

/// Reads the files of the ranks from 1 to `count` - 1, in any order, and keeps none of them. First
/// throws if any is missing.
void read_later_ranks(const Folder& folder, std::size_t count,
                      const std::function<std::string(std::size_t rank)>& name_of,
                      const std::function<void(std::size_t rank, const Contents& file)>& take);

/// Passes on a file's CRCs and warnings, except that it is one rank's. Classes that start with
/// `own_package` only spell the format, and do not count as foreign.
void account_for_file(const Contents& file, std::string_view own_package, Contents& whole);

}  // namespace ckpt::torch_ranks
