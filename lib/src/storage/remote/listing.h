#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "storage/remote/object_store.h"

namespace ckpt {

/// Empty for the store's top, and otherwise with a slash at its end.
std::string prefix_of(std::string_view folder_key);
/// The prefix of the folder that holds it.
std::string prefix_above(std::string_view key);

/// A store's keys as files and folders. Each answer is kept, so it shows one moment, and asks the
/// store as seldom as it can. Keys that no file could have, such as those with `..`, are left out.
class Listing {
 public:
  explicit Listing(StorePtr store) : store_(std::move(store)) {}

  /// It has the file's first bytes only if no listing could tell of the file.
  FirstRead file(const std::string& key);
  bool is_folder(const std::string& key);
  /// Of files and folders, sorted. Unset if the folder cannot be listed.
  std::optional<std::vector<std::string>> names(const std::string& prefix);
  /// Those of them that start with a dot, which come early in a listing.
  std::vector<std::string> dot_names(const std::string& prefix);
  /// The file of that key, and all files in a folder of that key.
  std::vector<ObjectInfo> files_at(const std::string& key);

 private:
  struct Level {
    std::map<std::string, ObjectInfo> files;
    std::set<std::string> folders;
    std::string next_page;
    bool is_listable = true;
    unsigned lookups_beyond = 0;  // Of names that its pages so far did not have.
    unsigned children_listed = 0;

    bool is_whole() const { return is_listable && next_page.empty(); }
  };

  Level& level(const std::string& prefix);
  Level& whole_level(const std::string& prefix);
  Level& level_with(const std::string& prefix, const std::string& name);
  void add_page(const std::string& prefix, Level& level);
  void try_listing_all_below(const std::string& prefix, std::size_t most_pages);
  void add_files_at(const std::string& key, std::vector<ObjectInfo>& files);

  StorePtr store_;
  std::mutex mutex_;
  std::map<std::string, Level> levels_;
  std::map<std::string, FirstRead> probed_;
};

}  // namespace ckpt
