#include "storage/local/commit/local_staging.h"

#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "storage/local/commit/inheritance.h"
#include "storage/local/commit/local_output.h"
#include "storage/local/commit/transaction.h"
#include "storage/local/entries.h"
#include "storage/path.h"

namespace ckpt {
namespace {

/// An output that takes over the permissions of what it replaces.
class ReplacingOutput final : public LocalOutput {
 public:
  ReplacingOutput(const std::string& staged, const std::string& target, bool is_new_folder,
                  Inheritance inheritance, bool flush)
      : LocalOutput(staged, target, flush),
        is_new_folder_(is_new_folder),
        inheritance_(std::move(inheritance)) {
    if (!is_new_folder) return;
    if (make_own_folder(staged) != 0) fail_system("create it", target, errno);
    // Already now, so that new files get the group and the ACL that they would have got in there.
    if (auto old = Permissions::of(target)) {
      old->mode |= S_IRWXU;
      old->give_to(staged);
    }
  }

  void keep_permissions(const std::vector<StagedFile>& files) override {
    inheritance_.pass_on(files, staged());
    if (const auto old = is_new_folder_ ? Permissions::of(target()) : std::nullopt)
      old->give_to(staged());
  }

 private:
  bool is_new_folder_;
  Inheritance inheritance_;
};

class LocalStaging final : public Staging {
 public:
  LocalStaging(const std::string& folder, bool flush, const Runtime& runtime)
      : folder_(folder), flush_(flush), transaction_(folder, flush, runtime) {}

  std::unique_ptr<OutputFolder> add_output(const std::string& subfolder,
                                           const Change& replaced) override {
    const auto below = [&](const std::string& folder) {
      return subfolder.empty() ? folder : join_path(folder, subfolder);
    };
    Inheritance inheritance(below(folder_), replaced);
    if (inheritance.is_private()) transaction_.make_private();
    return std::make_unique<ReplacingOutput>(below(transaction_.staged()), below(folder_),
                                             !subfolder.empty(), std::move(inheritance), flush_);
  }

  void reserve() override { transaction_.reserve(); }
  std::vector<Warning> commit(const Change& change) override { return transaction_.commit(change); }

 private:
  std::string folder_;
  bool flush_;
  Transaction transaction_;
};

}  // namespace

std::unique_ptr<Staging> stage_in(const std::string& folder, bool flush, const Runtime& runtime) {
  return std::make_unique<LocalStaging>(folder, flush, runtime);
}

}  // namespace ckpt
