#include "storage/local/read_watch.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <exception>
#include <filesystem>
#include <map>
#include <set>
#include <thread>

#include "base/bytes.h"
#include "base/error.h"
#include "ckpt/files.h"
#include "runtime/job.h"
#include "runtime/rank_group.h"
#include "runtime/workers.h"
#include "storage/local/commit/journal.h"
#include "storage/local/entries.h"
#include "storage/local/file_status.h"
#include "storage/path.h"

namespace ckpt {
namespace {

std::size_t digest_of(const std::vector<std::string>& names) {
  std::size_t digest = 0;
  for (const std::string& name : names) {
    if (!name.starts_with(kHiddenPrefix)) digest = digest * 31 + std::hash<std::string>()(name);
  }
  return digest;
}

/// What one attempt found on disk.
struct DiskObservations {
  std::deque<std::pair<std::string, FileVersion>> opened;
  std::set<std::string> present;
  std::set<std::pair<std::string, bool>> missing;
  std::set<std::pair<std::string, std::size_t>> listed;
  std::multimap<std::string, WatchedViewPtr> views;
  bool is_shared_by_ranks = false;
  bool consumed = false;
  std::string working_folder;
  bool ignores_listings = false;

  std::size_t first_changed_file() const {
    constexpr std::size_t kFilesPerTask = 1024;
    std::vector<char> is_changed(opened.size());
    parallel_for({}, divide_up(opened.size(), kFilesPerTask), [&](std::size_t task, unsigned) {
      const std::size_t end = std::min((task + 1) * kFilesPerTask, opened.size());
      for (std::size_t i = task * kFilesPerTask; i < end; ++i) {
        const auto status = status_of(opened[i].first);
        is_changed[i] = static_cast<char>(!status || !opened[i].second.is_found_in(*status));
      }
    });
    return static_cast<std::size_t>(std::ranges::find(is_changed, 1) - is_changed.begin());
  }

  std::string folder_with_new_journal() const {
    for (const auto& [path, follows_links] : missing) {
      if (path.ends_with(kJournalName) && status_of_entry(path)) return parent_of(path);
    }
    return {};
  }

  std::size_t remote_files() const {
    std::size_t count = 0;
    for (const auto& [key, view] : views) count += view->opened_files();
    return count;
  }

  // Every read of an object is pinned to one version, so one object alone needs no second look.
  std::string first_remote_change() const {
    if (!is_shared_by_ranks && remote_files() + opened.size() < 2) return {};
    for (const auto& [key, view] : views) {
      if (std::string path = view->first_change(); !path.empty()) return path;
    }
    return {};
  }

  bool is_one_file() const {
    const auto is_journal = [](const auto& each) { return each.first.ends_with(kJournalName); };
    return listed.empty() && remote_files() == 0 && std::ranges::all_of(missing, is_journal) &&
           std::ssize(opened) - std::ranges::count_if(opened, is_journal) == 1;
  }

  /// Whether these are the files that `earlier` found, and they have been in place ever since.
  bool confirms(const DiskObservations& earlier) const {
    return !opened.empty() && opened.size() == earlier.opened.size() &&
           earlier.first_changed_file() == opened.size();
  }

  /// A path that is no longer as it was found; empty if there is none.
  std::string first_change() const {
    if (std::string path = first_remote_change(); !path.empty()) return path;
    if (opened.empty() && consumed) return {};
    // While a journal is under way, the files may all be as they were, and yet a mixture.
    if (std::string folder = folder_with_new_journal(); !folder.empty()) return folder;
    if (const std::size_t first = first_changed_file(); first < opened.size())
      return opened[first].first;
    for (const auto& [path, follows_links] : missing) {
      if (follows_links ? status_of(path) : status_of_entry(path)) return path;
    }
    for (const std::string& path : present) {
      if (!status_of_entry(path)) return path;
    }
    for (const auto& [folder, digest] : listed) {
      if (ignores_listings) break;
      if (!status_of(folder) || digest_of(list_folder(folder)) != digest) return folder;
    }
    return folder_with_new_journal();
  }
};

thread_local DiskObservations* current = nullptr;

std::exception_ptr watch(const std::function<void()>& opening, DiskObservations& observations) {
  std::exception_ptr failure;
  current = &observations;
  try {
    opening();
  } catch (...) {
    failure = std::current_exception();
  }
  current = nullptr;
  return failure;
}

// The file whose pinned version was gone; empty after any other failure.
std::string lost_version(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == ErrorCode::changed ? error.file() : "";
  } catch (...) {
    return {};
  }
}

// Each rank looks again once all have opened, so that there is a moment which all have seen.
std::string change_for_any_rank(RankGroup& ranks, const DiskObservations& observations,
                                const std::string& own) {
  const auto exchange = [&](std::string_view step, const std::string& path) {
    try {
      return ranks.exchange(step, path);
    } catch (const Error&) {
      return std::vector{path};  // A rank has failed, which the next shared step reports.
    }
  };
  exchange("all have opened", {});
  for (const std::string& path :
       exchange("changes", own.empty() ? observations.first_change() : own)) {
    if (!path.empty()) return path;
  }
  return {};
}

}  // namespace

void fail_changed(const std::string& path) {
  fail_at(ErrorKind::io, "it changed while it was read", path, {}, ErrorCode::changed);
}

std::size_t note_opened(const std::string& path, const FileVersion& version) {
  if (current == nullptr) return 0;
  current->opened.emplace_back(path, version);
  return current->opened.size() - 1;
}

void note_present(const std::string& entry) {
  if (current != nullptr) current->present.insert(entry);
}

void note_missing(const std::string& path, bool follows_links) {
  if (current != nullptr) current->missing.emplace(path, follows_links);
}

void note_listed(const std::string& folder, const std::vector<std::string>& names) {
  if (current != nullptr) current->listed.emplace(folder, digest_of(names));
}

WatchedViewPtr watched_view(const std::string& key, const std::function<WatchedViewPtr()>& make) {
  if (current == nullptr) return make();
  const auto known = key.empty() ? current->views.end() : current->views.find(key);
  return (known != current->views.end() ? known : current->views.emplace(key, make()))->second;
}

std::string working_folder() {
  if (current != nullptr && !current->working_folder.empty()) return current->working_folder;
  std::error_code has_no_path;
  std::string folder = std::filesystem::current_path(has_no_path);
  if (current != nullptr) current->working_folder = folder;
  return folder;
}

void note_consumed() {
  if (current != nullptr) current->consumed = true;
}

void open_together(const std::function<void()>& opening, const Runtime& runtime) {
  if (current != nullptr) return opening();
  const JobScope scope(runtime);
  constexpr int kAttempts = 6;
  DiskObservations earlier;
  for (int attempt = 1;; ++attempt) {
    DiskObservations observations;
    const std::exception_ptr failure = watch(opening, observations);
    if (!failure && runtime.crew == nullptr && observations.is_one_file()) return;
    // Then no save has come in between, and other programs' files are what comes and goes.
    observations.ignores_listings = observations.confirms(earlier);
    // Also after a failure: what looks like damage may be two halves of whole checkpoints.
    std::string changed = failure && !observations.views.empty() ? lost_version(failure) : "";
    if (changed.empty()) changed = observations.first_change();
    if (changed.empty() && failure) std::rethrow_exception(failure);
    observations.is_shared_by_ranks = runtime.crew != nullptr;
    if (runtime.crew != nullptr)
      changed = change_for_any_rank(*runtime.crew, observations, changed);
    if (changed.empty()) return;
    if (attempt == kAttempts || observations.consumed) fail_changed(changed);
    earlier = std::move(observations);
    std::this_thread::sleep_for(std::chrono::milliseconds(2 << attempt));
  }
}

}  // namespace ckpt
