#include "ckpt/mpi.h"
#include "distributed/merge.h"
#include "distributed/mpi_loader.h"
#include "distributed/remote_parts.h"
#include "ops/save.h"

namespace ckpt {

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
  const std::shared_ptr<Channel>& channel = state_->channel;
  channel->exchange("gather", {});
  if (!leads()) {
    std::vector<Warning> said_by_leader;
    serve_parts(*channel, contents_of(own),
                share_of(contents_of(own), placement, runtime, said_by_leader), runtime);
    return std::nullopt;
  }
  Checkpoint whole = own;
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
  Channel& channel = *state_->channel;
  SaveReport report =
      save_and_notify(own, path, options, without_crew(runtime),
                      [&](const StagedOutput&) { channel.exchange("written", {}); });
  for (const Finding& finding : report.findings)
    throw Error(ErrorKind::damaged, "the output did not read back equal: " + finding.message, path,
                finding.name);
  channel.exchange("committed", {});
  return report;
}

void MpiJob::report(const Error& error) {
  state_->channel->report(error);
}

int MpiJob::finish(int status) {
  return state_->channel->finish(status);
}

}  // namespace ckpt
