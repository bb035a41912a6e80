#include "storage/remote/committed_view.h"

#include <algorithm>

#include "storage/remote/commit/records.h"

namespace ckpt {
namespace {

bool is_found(const FirstRead& first) {
  return first.outcome == FirstRead::Outcome::found;
}

// Whether the path is one of the entries, or lies below one.
bool is_covered(const Overlay::Entries& entries, std::string_view path) {
  for (std::size_t end = 0; end != std::string_view::npos;) {
    end = path.find('/', end + 1);
    if (entries.contains(path.substr(0, end))) return true;
  }
  return false;
}

bool has_entry_below(const Overlay::Entries& entries, std::string_view prefix) {
  const auto next = entries.lower_bound(prefix);
  return next != entries.end() && next->starts_with(prefix);
}

}  // namespace

CommittedView::CommittedView(StorePtr store, std::string top, std::optional<Overlay> own)
    : store_(std::move(store)),
      top_(std::move(top)),
      has_own_overlay_(own.has_value()),
      listing_(std::make_shared<Listing>(store_)) {
  if (own) overlays_.emplace(top_, std::move(own));
}

std::optional<Overlay> CommittedView::read_overlay(const std::string& home) {
  constexpr int kAttempts = 4;
  for (int attempt = 1;; ++attempt) {
    const std::vector<std::string> hidden = listing_->dot_names(home);
    const auto is_listed = [&](std::string_view name) {
      return std::ranges::find(hidden, name) != hidden.end();
    };
    // Who may not list a folder reads single files, which are always whole.
    if (!is_listed(kJournalName) && !is_listed(kClaimName)) return std::nullopt;
    const bool is_journal = is_listed(kJournalName);
    const auto record =
        load_record(*store_->bucket(), home + std::string(is_journal ? kJournalName : kClaimName));
    if (record) {
      Overlay::Entries installs(record->installs.begin(), record->installs.end());
      if (!is_journal) {
        if (is_found(listing_->file(home + record->installs.back()))) return std::nullopt;
        return Overlay{.home = home, .hidden = std::move(installs)};
      }
      const std::string staged = staged_prefix(home, record->staging);
      if (is_found(listing_->file(staged + record->installs.back())))
        return Overlay{
            home, staged, std::move(installs), {record->removals.begin(), record->removals.end()}};
      // It is spent, and the listing may be from before that.
      if (attempt > 1) return std::nullopt;
    }
    if (attempt == kAttempts) fail_changed(store_->url_of(home));
    listing_ = std::make_shared<Listing>(store_);
  }
}

std::vector<const Overlay*> CommittedView::overlays_down_to(const std::string& prefix) {
  std::vector<const Overlay*> found;
  if (store_->bucket() == nullptr) return found;
  for (std::size_t end = top_.size(); end <= prefix.size();) {
    const std::string home = prefix.substr(0, end);
    // What an overlay covers is replaced whole, with any journal in it.
    const auto covers = [&](const Overlay* above) {
      const std::string_view path = std::string_view(home).substr(above->home.size());
      return is_covered(above->moved, path) || is_covered(above->hidden, path);
    };
    if (std::ranges::any_of(found, covers)) break;
    auto known = overlays_.find(home);
    if (known == overlays_.end()) known = overlays_.emplace(home, read_overlay(home)).first;
    if (known->second) found.push_back(&*known->second);
    if (end == prefix.size()) break;
    end = prefix.find('/', end) + 1;
  }
  return found;
}

CommittedView::Place CommittedView::place_of(const std::string& key) {
  const std::lock_guard lock(mutex_);
  for (const Overlay* overlay : overlays_down_to(prefix_above(key))) {
    const std::string path = key.substr(overlay->home.size());
    if (is_covered(overlay->moved, path)) return {listing_, overlay->staged + path};
    if (is_covered(overlay->hidden, path)) return {listing_, ""};
  }
  return {listing_, key};
}

FirstRead CommittedView::file(const std::string& key) {
  const Place place = place_of(key);
  return place.key.empty() ? FirstRead() : place.listing->file(place.key);
}

bool CommittedView::is_folder(const std::string& key) {
  const Place place = place_of(key);
  if (place.key.empty()) return key.empty();
  if (place.key == key && awaits_commit_of(key)) {
    const auto inside = names(prefix_of(key));
    return inside && !inside->empty();
  }
  return place.listing->is_folder(place.key);
}

bool CommittedView::awaits_commit_of(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const bool is_top = prefix_of(key) == top_;
  return std::ranges::any_of(
      overlays_down_to(is_top ? top_ : prefix_above(key)), [&](const Overlay* overlay) {
        if (is_top) return true;
        const std::string path = key.substr(overlay->home.size());
        return is_covered(overlay->moved, path) || has_entry_below(overlay->moved, path + '/') ||
               is_covered(overlay->hidden, path) || has_entry_below(overlay->hidden, path + '/');
      });
}

bool CommittedView::has_hidden_names(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(listing_->dot_names(prefix), [](const std::string& name) {
    return name.starts_with(kHiddenPrefix);
  });
}

std::optional<std::vector<std::string>> CommittedView::names(const std::string& prefix) {
  std::unique_lock lock(mutex_);
  const std::vector<const Overlay*> overlays = overlays_down_to(prefix);
  const ListingPtr listing = listing_;
  lock.unlock();
  for (const Overlay* overlay : overlays) {
    const std::string path = prefix.substr(overlay->home.size());
    if (is_covered(overlay->moved, path)) return listing->names(overlay->staged + path);
    if (is_covered(overlay->hidden, path)) return std::vector<std::string>();
  }
  std::optional<std::vector<std::string>> names = listing->names(prefix);
  if (!names) return names;
  std::erase_if(*names, [](const std::string& name) { return name.starts_with(kHiddenPrefix); });
  if (overlays.empty()) return names;
  for (const Overlay* overlay : overlays) {
    const std::string path = prefix.substr(overlay->home.size());
    for (auto entry = overlay->moved.lower_bound(path);
         entry != overlay->moved.end() && entry->starts_with(path); ++entry)
      names->push_back(entry->substr(path.size(), entry->find('/', path.size()) - path.size()));
  }
  std::ranges::sort(*names);
  names->erase(std::unique(names->begin(), names->end()), names->end());
  std::erase_if(*names, [&](const std::string& name) {
    return !is_found(file(prefix + name)) && !is_folder(prefix + name);
  });
  return names;
}

void CommittedView::note_opened(const std::string& key, const ObjectInfo& object) {
  const std::lock_guard lock(mutex_);
  opened_.emplace(key, object);
}

std::size_t CommittedView::opened_files() const {
  const std::lock_guard lock(mutex_);
  return store_->is_immutable() || has_own_overlay_ ? 0 : opened_.size();
}

std::string CommittedView::first_change() const {
  if (opened_files() == 0) return {};
  CommittedView now(store_, top_);
  const std::lock_guard lock(mutex_);
  for (const auto& [key, object] : opened_) {
    // A server that ignores ranges would send all of the file again.
    if (const FirstRead before = listing_->file(object.key); before.whole) continue;
    const FirstRead again = now.file(key);
    if (!is_found(again) || again.info.key != object.key || again.info.size != object.size ||
        again.info.version != object.version)
      return store_->url_of(key);
  }
  return {};
}

}  // namespace ckpt
