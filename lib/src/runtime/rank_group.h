#pragma once

#include <span>
#include <string>
#include <vector>

#include "ckpt/runtime.h"
#include "runtime/packing.h"

namespace ckpt {

/// Processes that run the same code on the same input, and divide its slow steps. Each learns every
/// result, so all take the same turns afterwards.
class RankGroup {
 public:
  virtual ~RankGroup() = default;
  virtual World world() const = 0;
  virtual unsigned leader() const = 0;
  /// Every rank's `own`, in order. Throws if a rank failed, or gives another `step`.
  virtual std::vector<std::string> exchange(std::string_view step, std::string own) = 0;
};

/// True for a process on its own, too.
bool leads(const Runtime& runtime);

Runtime without_ranks(Runtime runtime);

/// The leader's `own`, once every rank has come this far.
std::string from_leader(const Runtime& runtime, std::string_view step, std::string own = {});

/// A rank for each job, such that all get about the same sum of sizes.
std::vector<unsigned> balanced_owners(std::span<const std::uint64_t> sizes, unsigned ranks);

/// `step`, made to differ between ranks that disagree on what there is to do.
std::string step_over(std::string_view step, std::span<const std::uint64_t> sizes);

/// One result for each job. `work` is given this rank's jobs, and returns theirs.
template <class Job, class Work>
auto share_among(RankGroup& ranks, std::string_view step, const std::vector<Job>& jobs,
                 const std::vector<unsigned>& owners, Work&& work) {
  std::vector<Job> own;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (owners[i] == ranks.world().rank) own.push_back(jobs[i]);
  }
  using Results = decltype(work(own));
  std::vector<Results> by_rank;
  for (const std::string& bytes : ranks.exchange(step, pack(work(own))))
    by_rank.push_back(unpack<Results>(bytes));
  Results results;
  std::vector<std::size_t> taken(by_rank.size());
  for (const unsigned owner : owners)
    results.push_back(std::move(by_rank[owner].at(taken[owner]++)));
  return results;
}

/// `work(jobs)`, divided by `size_of` among the runtime's rank group if it has one.
template <class Job, class Size, class Work>
auto share_out(const Runtime& runtime, std::string_view step, const std::vector<Job>& jobs,
               Size&& size_of, Work&& work) {
  if (runtime.crew == nullptr) return work(jobs);
  std::vector<std::uint64_t> sizes;
  sizes.reserve(jobs.size());
  for (const Job& job : jobs) sizes.push_back(size_of(job));
  return share_among(*runtime.crew, step_over(step, sizes), jobs,
                     balanced_owners(sizes, runtime.crew->world().size), work);
}

}  // namespace ckpt
