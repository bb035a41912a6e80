#include "formats/torch_ranks/rank_files.h"

#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/common/parts.h"
#include "formats/registry.h"

namespace ckpt::torch_ranks {

std::optional<std::size_t> number_between(std::string_view name, std::string_view prefix,
                                          std::string_view suffix) {
  if (name.size() <= prefix.size() + suffix.size() || !name.starts_with(prefix) ||
      !name.ends_with(suffix))
    return std::nullopt;
  const std::string_view digits =
      name.substr(prefix.size(), name.size() - prefix.size() - suffix.size());
  const std::optional<std::int64_t> number = parse_integer(digits);
  if (!number || *number < 0 || std::to_string(*number) != digits) return std::nullopt;
  return static_cast<std::size_t>(*number);
}

std::size_t checked_rank_count(std::int64_t count) {
  if (count < 1) fail_damaged("it is said to come from {} ranks", count);
  if (static_cast<std::size_t>(count) > kMostRanks)
    fail(ErrorKind::limit, "it comes from {} ranks; the limit is {}", count, kMostRanks);
  return static_cast<std::size_t>(count);
}

Contents read_torch_file(const Folder& folder, const std::string& name) {
  require_parts(folder, {name}, "rank's file");
  OpenOptions options;
  options.format = "torch";
  return read_contents(locate(folder, name), options);
}

void read_later_ranks(const Folder& folder, std::size_t count,
                      const std::function<std::string(std::size_t)>& name_of,
                      const std::function<void(std::size_t, const Contents&)>& take) {
  std::set<std::string> files;
  std::map<std::string_view, std::size_t> ranks;
  for (std::size_t rank = 1; rank < count; ++rank) ranks[*files.insert(name_of(rank)).first] = rank;
  require_parts(folder, files, "rank's file");
  read_parts(
      folder, files, [&](const std::string& name) { return read_torch_file(folder, name); },
      [&](const std::string& name, const Contents& file) {
        in_file(file.path, [&] { take(ranks.at(name), file); });
      });
}

void account_for_file(const Contents& file, std::string_view own_package, Contents& whole) {
  if (&file != &whole) {
    Contents remarks;
    remarks.warnings = file.warnings;
    remarks.foreign_classes = file.foreign_classes;
    warn_of_attachments_left(file, remarks.warnings);
    whole.merge_warnings(remarks);
    whole.checksums.insert(whole.checksums.end(), file.checksums.begin(), file.checksums.end());
    whole.unfinished.insert(whole.unfinished.end(), file.unfinished.begin(), file.unfinished.end());
  }
  std::erase_if(whole.warnings, [](const Warning& each) { return each.kind == "rank-piece"; });
  std::erase_if(whole.foreign_classes,
                [&](const std::string& type) { return type.starts_with(own_package); });
}

}  // namespace ckpt::torch_ranks
