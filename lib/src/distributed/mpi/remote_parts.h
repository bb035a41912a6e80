#pragma once

#include <memory>

#include "distributed/mpi/channel.h"
#include "distributed/rank_summary.h"

// The leader pulls ranges of the other ranks' parts, and they serve them.
namespace ckpt {

/// Sends the summary of `contents`, and answers the leader until it finishes.
void serve_parts(Channel& channel, const Contents& contents, const RankShare& share,
                 const Runtime& runtime);

/// Waits for that rank's summary. Its parts are read through the channel.
RankShare remote_share(const std::shared_ptr<Channel>& channel, unsigned rank);

/// Has every other rank check its CRCs, and throws the first failure.
void check_remote_parts(Channel& channel);

}  // namespace ckpt
