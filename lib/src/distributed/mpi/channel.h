#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "ckpt/error.h"
#include "distributed/mpi/packed_error.h"
#include "distributed/mpi/transport.h"
#include "runtime/rank_group.h"
#include "runtime/transfer.h"

namespace ckpt {

/// Messages between the leader and each other rank. Whoever stops, for whatever reason, says so in
/// place of its next message and then takes all that is still coming, so nobody waits for ever.
class Channel final : public RankGroup {
 public:
  /// The tags above this are free for `send_data` and `receive_data`.
  static constexpr int kMessageTag = 0;

  Channel(std::unique_ptr<Transport> transport, unsigned leader,
          const std::atomic<bool>* cancelled);

  World world() const override { return world_; }
  unsigned leader() const override { return leader_; }
  bool leads() const { return leader_ == world_.rank; }
  std::vector<std::string> exchange(std::string_view step, std::string own) override;

  /// Returns at once. Any thread may call it, and the two functions for data.
  void send(unsigned peer, std::string_view message);
  /// Unset if the peer has finished instead. Throws the error that it reported.
  std::optional<std::string> receive_unless_finished(unsigned peer);
  std::string receive(unsigned peer);

  void send_data(unsigned peer, int tag, std::span<const std::byte> data);
  /// The next message under `tag` goes into `buffer` if it is of just that size, or else is
  /// returned.
  std::optional<std::string> receive_data(unsigned peer, int tag, std::span<std::byte> buffer);

  /// What this thread's job has moved since the last call, for the leader to add to its own.
  Transfer unreported_transfer();

  void report(const Error& error);
  int finish(int status);

 private:
  enum class Sort : char { message, error, finished };

  void post(unsigned peer, Sort sort, std::string_view body);
  template <class Ready>
  void wait_until(Ready&& ready);
  void complete(Transport::Request request);

  std::unique_ptr<Transport> transport_;
  World world_;
  unsigned leader_;
  const std::atomic<bool>* cancelled_;
  std::mutex mutex_;
  std::list<std::pair<Transport::Request, std::string>> outbox_;
  std::vector<std::optional<int>> statuses_;  // Of the peers that have finished.
  std::optional<Error> failure_;
  std::weak_ptr<Job> reported_job_;
  Transfer reported_;
  bool closed_ = false;
};

}  // namespace ckpt
