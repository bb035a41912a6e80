#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "storage/folder.h"
#include "storage/local/read_watch.h"
#include "storage/remote/listing.h"

namespace ckpt {

/// Entries of one folder that are not as they are listed. They are relative to `home`.
struct Overlay {
  using Entries = std::set<std::string, std::less<>>;

  std::string home;
  std::string staged = {};  ///< The prefix below which `moved` are found.
  Entries moved = {};
  Entries hidden = {};
};

/// All below one folder of a store, as its committed saves left it. Keys are whole.
class CommittedView final : public WatchedView {
 public:
  /// `own` stands for whatever journal or claim the top folder has.
  CommittedView(StorePtr store, std::string top, std::optional<Overlay> own = {});

  const StorePtr& store() const { return store_; }
  FirstRead file(const std::string& key);
  bool is_folder(const std::string& key);
  /// Sorted, and without the hidden ones of saves. Unset if the folder cannot be listed.
  std::optional<std::vector<std::string>> names(const std::string& prefix);
  /// Whether a commit has yet to replace or remove the entry, or something in it.
  bool awaits_commit_of(const std::string& key);
  /// Whether a save has been at work directly in the folder.
  bool has_hidden_names(const std::string& prefix);

  void note_opened(const std::string& key, const ObjectInfo& object);
  std::size_t opened_files() const override;
  std::string first_change() const override;

 private:
  using ListingPtr = std::shared_ptr<Listing>;

  /// Where an entry really is. The key is empty if it is hidden.
  struct Place {
    ListingPtr listing;
    std::string key;
  };

  std::vector<const Overlay*> overlays_down_to(const std::string& prefix);
  std::optional<Overlay> read_overlay(const std::string& home);
  Place place_of(const std::string& key);

  StorePtr store_;
  std::string top_;
  bool has_own_overlay_;
  mutable std::mutex mutex_;
  ListingPtr listing_;
  std::map<std::string, std::optional<Overlay>> overlays_;
  std::map<std::string, ObjectInfo> opened_;
};

}  // namespace ckpt
