#include <unordered_set>

#include "ckpt/mpi.h"
#include "distributed/merge.h"
#include "distributed/mpi/remote_parts.h"
#include "runtime/job.h"
#include "runtime/module_loader.h"
#include "save/save.h"

namespace ckpt {
namespace {

std::unique_ptr<Transport> open_mpi_transport() {
  constexpr Module kMpi{"libckpt_mpi.so", kOpenTransport, "CKPT_MPI_MODULE",
                        "MPI is installed (on Debian, libopenmpi-dev)", true};
  std::unique_ptr<Transport> transport(
      reinterpret_cast<OpenTransport>(load_module(kMpi, Option::mpi))());
  if (!transport)
    fail_unsupported("MPI is already finalised, or does not allow MPI_THREAD_SERIALIZED");
  return transport;
}

// One process reports for all, so it has to learn what the others have to say of their own files.
// Returns the warnings of other ranks that are not among `own`.
std::vector<Warning> exchange_warnings(Channel& channel, std::string_view step,
                                       const std::vector<Warning>& own) {
  using Texts = std::vector<std::string>;
  Texts texts;
  std::unordered_set<std::string> said;
  for (const Warning& warning : own) {
    texts.insert(texts.end(), {warning.kind, warning.name, warning.message});
    said.insert(warning.message);
  }
  const Texts all = channel.exchange(step, pack(texts));
  std::vector<Warning> others;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const auto theirs = unpack<Texts>(all[rank]);
    for (std::size_t i = 0; i + 2 < theirs.size(); i += 3) {
      if (said.insert(theirs[i + 2]).second)
        others.push_back(
            {theirs[i], theirs[i + 1], fmt::format("rank {}: {}", rank, theirs[i + 2])});
    }
  }
  return others;
}

}  // namespace

struct MpiJob::State {
  std::shared_ptr<Channel> channel;
};

MpiJob::MpiJob(std::int64_t leader, const std::atomic<bool>* cancelled) {
  // First, since MPI may change the environment.
  const std::optional<World> launched = launcher_world();
  std::unique_ptr<Transport> transport = open_mpi_transport();
  const World world = transport->world();
  try {
    // Each would take its own share for the whole.
    if (launched && launched->size > 1 && world.size == 1) {
      fail_usage(
          "the launcher started {} ranks, but MPI sees this one alone; use the mpirun of the MPI "
          "that ckpt was built with",
          launched->size);
    }
    SaveOptions options;
    options.global_dst_rank = leader;
    options.world = world;
    is_destination(options);
  } catch (const Error&) {
    transport->close();
    throw;
  }
  state_ = std::make_unique<State>(State{
      std::make_shared<Channel>(std::move(transport), static_cast<unsigned>(leader), cancelled)});
}

MpiJob::~MpiJob() = default;

World MpiJob::world() const {
  return state_->channel->world();
}

bool MpiJob::leads() const {
  return state_->channel->leads();
}

std::optional<Checkpoint> MpiJob::gather(const Checkpoint& own, const Placement& placement,
                                         const Runtime& runtime) {
  const JobScope scope(runtime);
  const std::shared_ptr<Channel>& channel = state_->channel;
  const std::vector<Warning> others = exchange_warnings(*channel, "gather", own.warnings());
  if (!leads()) {
    std::vector<Warning> said_by_leader;
    serve_parts(*channel, contents_of(own),
                summarize_rank(contents_of(own), placement, runtime, said_by_leader), runtime);
    return std::nullopt;
  }
  Checkpoint whole = own;
  std::vector<Warning>& warnings = contents_of(whole).warnings;
  warnings.insert(warnings.end(), others.begin(), others.end());
  merge_into(contents_of(whole), world(), placement, runtime,
             [&](unsigned rank) { return remote_share(channel, rank); });
  contents_of(whole).check_remote_parts = [channel] { check_remote_parts(*channel); };
  return whole;
}

Runtime MpiJob::sharing(Runtime runtime) {
  runtime.crew = state_->channel.get();
  return runtime;
}

SaveReport MpiJob::save_each(const Checkpoint& own, const std::string& path,
                             const SaveOptions& options, const Runtime& runtime) {
  const JobScope scope(runtime);
  Channel& channel = *state_->channel;
  SaveReport report =
      save_and_notify(own, path, options, without_ranks(runtime),
                      [&](const StagedOutput&) { channel.exchange("written", {}); });
  for (const Finding& finding : report.findings)
    throw Error(ErrorKind::damaged, "the output did not read back equal: " + finding.message, path,
                finding.name);
  std::vector<Warning> warnings = own.warnings();
  warnings.insert(warnings.end(), report.warnings.begin(), report.warnings.end());
  for (Warning& warning : exchange_warnings(channel, "committed", warnings))
    report.warnings.push_back(std::move(warning));
  return report;
}

void MpiJob::report(const Error& error) {
  state_->channel->report(error);
}

int MpiJob::finish(int status) {
  return state_->channel->finish(status);
}

}  // namespace ckpt
