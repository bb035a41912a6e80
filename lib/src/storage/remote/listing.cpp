#include "storage/remote/listing.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/remote_file.h"

namespace ckpt {
namespace {

bool can_be_a_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

// Empty unless the key is below the prefix.
std::string_view key_below(std::string_view prefix, std::string_view key) {
  return key.starts_with(prefix) ? key.substr(prefix.size()) : std::string_view();
}

}  // namespace

std::string prefix_of(std::string_view folder_key) {
  return folder_key.empty() ? "" : std::string(folder_key) + '/';
}

std::string prefix_above(std::string_view key) {
  if (key.ends_with('/')) key.remove_suffix(1);
  return std::string(key.substr(0, key.rfind('/') + 1));
}

void Listing::add_page(const std::string& prefix, Level& level) {
  std::optional<ListPage> page = store_->list(prefix, ListDepth::level, level.next_page);
  if (!page && !level.next_page.empty())
    fail_at(ErrorKind::io, "the store refused the rest of its listing", store_->url_of(prefix));
  level.is_listable = page.has_value();
  if (!page) return;
  level.next_page = std::move(page->next);
  for (ObjectInfo& object : page->objects) {
    std::string name(key_below(prefix, object.key));
    if (can_be_a_name(name)) level.files.emplace(std::move(name), std::move(object));
  }
  for (const std::string& folder : page->folders) {
    std::string name = without_suffix(key_below(prefix, folder), "/");
    if (can_be_a_name(name)) level.folders.insert(std::move(name));
  }
}

void Listing::try_listing_all_below(const std::string& prefix, std::size_t most_pages) {
  std::map<std::string, Level> found;
  std::string next;
  do {
    if (most_pages-- == 0) return;
    std::optional<ListPage> page = store_->list(prefix, ListDepth::all, next);
    if (!page) return;
    next = std::move(page->next);
    for (ObjectInfo& object : page->objects) {
      const std::string path(key_below(prefix, object.key));
      const auto names = split(path, '/');
      if (!std::ranges::all_of(names, can_be_a_name)) continue;
      std::string above = prefix;
      for (std::size_t i = 0; i + 1 < names.size(); ++i) {
        found[above].folders.emplace(names[i]);
        above.append(names[i]) += '/';
      }
      found[above].files.emplace(names.back(), std::move(object));
    }
  } while (!next.empty());
  levels_.merge(found);
}

Listing::Level& Listing::level(const std::string& prefix) {
  if (const auto known = levels_.find(prefix); known != levels_.end()) return known->second;
  const auto parent = prefix.empty() ? levels_.end() : levels_.find(prefix_above(prefix));
  if (parent != levels_.end() && parent->second.is_listable) {
    Level& above = parent->second;
    const std::string name = without_suffix(key_below(parent->first, prefix), "/");
    if (above.is_whole() && !above.folders.contains(name)) return levels_[prefix];
    // A folder for each variable would cost a request each. But a large tree must not be listed
    // for the sake of a few of its folders, so the pages are bounded by the requests made so far.
    const unsigned listed = ++above.children_listed;
    if (listed >= 2 && (listed & (listed - 1)) == 0) {
      try_listing_all_below(parent->first, listed);
      if (const auto known = levels_.find(prefix); known != levels_.end()) return known->second;
    }
  }
  Level first;
  add_page(prefix, first);
  return levels_[prefix] = std::move(first);
}

Listing::Level& Listing::whole_level(const std::string& prefix) {
  Level& found = level(prefix);
  while (!found.next_page.empty()) add_page(prefix, found);
  return found;
}

// One file among millions is asked for by name, but many are quicker to list.
Listing::Level& Listing::level_with(const std::string& prefix, const std::string& name) {
  Level& found = level(prefix);
  constexpr unsigned kLookupsForAPage = 4;
  if (!found.next_page.empty() && !found.files.contains(name) && !found.folders.contains(name) &&
      ++found.lookups_beyond % kLookupsForAPage == 0)
    add_page(prefix, found);
  return found;
}

FirstRead Listing::file(const std::string& key) {
  const std::string prefix = prefix_above(key);
  const std::string name = key.substr(prefix.size());
  if (!can_be_a_name(name)) return {};
  std::unique_lock lock(mutex_);
  if (const auto known = probed_.find(key); known != probed_.end()) return known->second;
  const Level& around = level_with(prefix, name);
  if (const auto listed = around.files.find(name); listed != around.files.end())
    return {FirstRead::Outcome::found, listed->second};
  if (around.is_whole() || around.folders.contains(name)) return {};
  // The heads that are kept here count against the memory bound.
  constexpr std::size_t kMostHeads = 64;
  const std::size_t head_size = probed_.size() < kMostHeads ? kRemoteHeadSize : 256;
  lock.unlock();
  FirstRead first = store_->first_read(key, head_size);
  lock.lock();
  return probed_.emplace(key, std::move(first)).first->second;
}

bool Listing::is_folder(const std::string& key) {
  if (key.empty()) return true;
  const std::string prefix = prefix_above(key);
  const std::string name = key.substr(prefix.size());
  const std::lock_guard lock(mutex_);
  const Level& around = level(prefix);
  if (around.folders.contains(name)) return true;
  if (around.is_whole()) return false;
  const Level& inside = level(prefix_of(key));
  return !inside.files.empty() || !inside.folders.empty() || !inside.next_page.empty();
}

std::optional<std::vector<std::string>> Listing::names(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  const Level& found = whole_level(prefix);
  if (!found.is_listable) return std::nullopt;
  std::vector<std::string> names(found.folders.begin(), found.folders.end());
  for (const auto& [name, object] : found.files) {
    if (!found.folders.contains(name)) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> Listing::dot_names(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  Level& found = level(prefix);
  const auto is_past_them = [&] {
    return found.files.lower_bound("/") != found.files.end() ||
           found.folders.lower_bound("/") != found.folders.end();
  };
  while (!found.next_page.empty() && !is_past_them()) add_page(prefix, found);
  std::vector<std::string> names(found.folders.lower_bound("."), found.folders.lower_bound("/"));
  for (auto file = found.files.lower_bound("."); file != found.files.lower_bound("/"); ++file)
    names.push_back(file->first);
  return names;
}

void Listing::add_files_at(const std::string& key, std::vector<ObjectInfo>& files) {
  if (FirstRead first = file(key); first.outcome == FirstRead::Outcome::found)
    files.push_back(std::move(first.info));
  if (!is_folder(key)) return;
  const std::string prefix = prefix_of(key);
  for (const std::string& name : names(prefix).value_or(std::vector<std::string>()))
    add_files_at(prefix + name, files);
}

std::vector<ObjectInfo> Listing::files_at(const std::string& key) {
  std::vector<ObjectInfo> files;
  add_files_at(key, files);
  return files;
}

}  // namespace ckpt
