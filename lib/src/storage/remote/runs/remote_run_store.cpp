#include "storage/remote/runs/remote_run_store.h"

#include <algorithm>
#include <map>

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/remote/commit/writer_id.h"
#include "storage/remote/committed_view.h"
#include "storage/remote/remote_file.h"
#include "storage/remote/runs/checkpoint_objects.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

// Not "lock", which a run that was copied from a disk has.
constexpr std::string_view kRunLeaseName = "lease";

class RemoteRunStore final : public RunStore {
 public:
  RemoteRunStore(std::string path, Address address, Runtime runtime)
      : RunStore(std::move(path)),
        store_(std::move(address.store)),
        run_{store_->bucket() != nullptr ? BucketPtr(store_, store_->bucket()) : nullptr,
             prefix_of(address.key)},
        hidden_(run_.key_of(kHiddenFolder) + '/'),
        runtime_(std::move(runtime)) {}

  bool is_remote() const override { return true; }

  void require_writable() const override {
    if (!run_.bucket)
      throw Error(ErrorKind::usage, "a run in this location can only be read", folder());
  }

  bool exists() override { return !list_state().empty() || !look()->names().empty(); }

  bool lock(Access access) override {
    if (access == Access::read) return true;
    require_writable();
    writer_ = new_writer_id();
    lease_ = Lease::take(run_.bucket, key_of(kRunLeaseName));
    return true;
  }

  void unlock() override { lease_.reset(); }

  std::string lock_problem() const override {
    if (!lease_ || !run_.bucket->lacks_conditions()) return {};
    return "the store has no conditional writes, so let only one process save or prune at a time";
  }

  FolderPtr look() override {
    state_ = list_state();
    view_ = folder_at(folder());
    // It keeps that listing.
    if (view_->names().empty() && state_.empty() && is_object()) fail_not_a_run(folder());
    return view_;
  }

  bool has_changed() const override {
    if (store_->is_immutable()) return false;
    return !std::ranges::equal(state_, list_state(), [](const auto& a, const auto& b) {
      return a.first == b.first && a.second.version == b.second.version;
    });
  }

  std::vector<std::string> names() override {
    std::vector<std::string> found;
    found.reserve(state_.size());
    for (const auto& [name, object] : state_) found.push_back(name);
    return found;
  }

  bool has(const std::string& name) const override { return state_.contains(name); }

  std::optional<std::string> read(const std::string& name) const override {
    if (!run_.bucket) {
      if (!has(name)) return std::nullopt;
      return read_bytes(*open_object(store_, state_.at(name)));
    }
    std::optional<SmallObject> file = run_.bucket->get(key_of(name), limits::kTextFileBytes);
    return file ? std::optional(std::move(file->bytes)) : std::nullopt;
  }

  // Creating a file harms nobody, so a writer that has lost its lease still records its save.
  bool write(const std::string& name, std::string_view text, bool replace) override {
    std::optional<std::string> version;
    const auto put = [&] {
      version = run_.bucket->put(key_of(name), bytes_of(text), writer_,
                                 replace ? Condition() : Condition::absent());
    };
    replace ? lease_->guard(put) : put();
    // If it was refused, something is there as well.
    state_[name] = {key_of(name), text.size(), version.value_or(""), WallTime::max()};
    return version.has_value();
  }

  bool rename(const std::string& from, const std::string& to) override {
    const std::optional<std::string> text = read(from);
    if (!text || !write(to, *text, true)) return false;
    remove_state(from);
    return true;
  }

  bool try_rename(const std::string& from, const std::string& to) override {
    return rename(from, to);
  }

  void try_remove(const std::string& name) override {
    if (has(name)) as_far_as_possible([&] { remove_state(name); });
  }

  std::optional<Witness> witness(const std::string& relative) const override {
    FirstRead file = CommittedView(store_, run_.prefix).file(run_.key_of(relative));
    if (file.outcome == FirstRead::Outcome::refused)
      fail_at(ErrorKind::io, Message(file.refusal), join_path(folder(), relative));
    if (file.outcome == FirstRead::Outcome::missing) return std::nullopt;
    std::uint64_t inode = 0;
    if (run_.bucket) {
      const std::optional<ObjectStatus> status = run_.bucket->status(file.info.key);
      if (!status || status->info.version != file.info.version)
        fail_changed(join_path(folder(), relative));
      inode = inode_for(status->writer);
    }
    return Witness{open_object(store_, std::move(file.info), std::move(file.head)), inode};
  }

  Witness staged_witness(const OutputFolder& output, const std::string& /*path*/) const override {
    return {nullptr, inode_for(output.writer())};
  }

  bool is_uncommitted(const std::string& entry) const override {
    return run_.bucket && view_->type(entry) == PathType::folder && view_->names_in(entry).empty();
  }

  bool is_gone(const RunFiles& files) const override {
    if (run_.bucket) return CheckpointObjects(run_, files).empty();
    return std::ranges::all_of(files.entries, [&](const std::string& entry) {
      return view_->type(entry) == PathType::missing;
    });
  }

  void watch(const RunFiles& files) override {
    if (!run_.bucket) return;
    CheckpointObjects objects(run_, files);
    if (lease_ && objects.has_hidden_objects()) {
      folder_at(join_path(folder(), files.entries[0]))->clear_up(runtime_);
      objects = CheckpointObjects(run_, files);
    }
    watched_.insert_or_assign(files.entries, std::move(objects));
  }

  bool is_untouched(const RunFiles& files, const std::string& manifest) const override {
    return run_.bucket && watched_.at(files.entries).are_untouched(time_of(manifest));
  }

  bool has_no_files(const RunFiles& files) const override {
    return run_.bucket ? watched_.at(files.entries).empty() : is_gone(files);
  }

  // Where nothing is removed, the mark alone can decide.
  bool is_older_than(const RunFiles& files, const std::string& mark) const override {
    return !run_.bucket || watched_.at(files.entries).are_older_than(time_of(mark));
  }

  void remove(const RunFiles& files, std::uint64_t /*sequence*/, bool& begun) override {
    watched_.at(files.entries).remove(*lease_, begun);
    watched_.erase(files.entries);
  }

 private:
  using State = std::map<std::string, ObjectInfo>;

  std::string key_of(std::string_view name) const { return std::string(hidden_).append(name); }

  // Without listing the folder above, which the user may have no right to.
  bool is_object() const {
    return !run_.prefix.empty() &&
           store_->first_read(without_suffix(run_.prefix, "/"), 1).outcome ==
               FirstRead::Outcome::found;
  }

  WallTime time_of(const std::string& name) const {
    return has(name) ? state_.at(name).modified : WallTime::max();
  }

  State list_state() const {
    State state;
    std::string next;
    do {
      std::optional<ListPage> page = store_->list(hidden_, ListDepth::level, next);
      if (!page) {
        throw Error(ErrorKind::io,
                    run_.bucket
                        ? "cannot list the run: access is denied; that needs the right "
                          "s3:ListBucket"
                        : "a run is found by listing its folder, which this server cannot do",
                    folder());
      }
      next = std::move(page->next);
      for (ObjectInfo& object : page->objects) {
        if (!object.key.starts_with(hidden_)) continue;
        std::string name = object.key.substr(hidden_.size());
        if (name != kRunLeaseName && file_name_problem(name).empty())
          state.emplace(std::move(name), std::move(object));
      }
    } while (!next.empty());
    return state;
  }

  void remove_state(const std::string& name) {
    remove_objects(*run_.bucket, {key_of(name)}, lease_.get());
    state_.erase(name);
  }

  StorePtr store_;
  Home run_;  // Its bucket is null in any other store.
  std::string hidden_;
  Runtime runtime_;
  std::string writer_;
  std::unique_ptr<Lease> lease_;
  State state_;
  FolderPtr view_;
  std::map<std::vector<std::string>, CheckpointObjects> watched_;
};

}  // namespace

std::unique_ptr<RunStore> remote_run_store(std::string folder, Address address,
                                           const Runtime& runtime) {
  return std::make_unique<RemoteRunStore>(std::move(folder), std::move(address), runtime);
}

}  // namespace ckpt
