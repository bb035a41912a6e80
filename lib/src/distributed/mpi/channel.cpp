#include "distributed/mpi/channel.h"

#include <chrono>
#include <climits>
#include <thread>
#include <utility>

#include "base/bytes.h"

namespace ckpt {

Channel::Channel(std::unique_ptr<Transport> transport, unsigned leader,
                 const std::atomic<bool>* cancelled)
    : transport_(std::move(transport)),
      world_(transport_->world()),
      leader_(leader),
      cancelled_(cancelled),
      statuses_(world_.size) {}

// MPI's own waits spin, which takes cores from the ranks that have work, and ignore signals.
template <class Ready>
void Channel::wait_until(Ready&& ready) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    {
      const std::lock_guard lock(mutex_);
      // A request that was given up may point to memory that is gone, so MPI is never called again.
      if (cancelled_ != nullptr && cancelled_->load()) closed_ = true;
      if (closed_) fail(ErrorKind::io, "the MPI job has ended");
      while (!outbox_.empty() && transport_->is_done(outbox_.front().first)) outbox_.pop_front();
      if (ready()) return;
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    waited < 500us
        ? std::this_thread::yield()
        : std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 2ms));
  }
}

void Channel::complete(Transport::Request request) {
  wait_until([&] { return transport_->is_done(request); });
}

void Channel::post(unsigned peer, Sort sort, std::string_view body) {
  if (body.size() >= INT_MAX) fail(ErrorKind::limit, "a message between ranks is over 2 GiB");
  wait_until([&] {
    auto& [request, bytes] = outbox_.emplace_back(0, std::string(body) + static_cast<char>(sort));
    request = transport_->send(peer, kMessageTag, bytes_of(bytes));
    return true;
  });
}

void Channel::send(unsigned peer, std::string_view message) {
  post(peer, Sort::message, message);
}

void Channel::send_data(unsigned peer, int tag, std::span<const std::byte> data) {
  Transport::Request request = 0;
  wait_until([&] { return request = transport_->send(peer, tag, data), true; });
  complete(request);
}

std::optional<std::string> Channel::receive_data(unsigned peer, int tag,
                                                 std::span<std::byte> buffer) {
  std::optional<std::string> other;
  Transport::Request request = 0;
  wait_until([&] {
    const std::int64_t size = transport_->probe(peer, tag);
    if (size < 0) return false;
    if (static_cast<std::size_t>(size) != buffer.size())
      buffer = writable_bytes(other.emplace(static_cast<std::size_t>(size), '\0'));
    request = transport_->receive(peer, tag, buffer);
    return true;
  });
  complete(request);
  return other;
}

std::optional<std::string> Channel::receive_unless_finished(unsigned peer) {
  if (statuses_[peer]) return std::nullopt;
  std::string body = receive_data(peer, kMessageTag, {}).value();
  const auto sort = static_cast<Sort>(body.back());
  body.pop_back();
  if (sort == Sort::message) return body;
  if (sort == Sort::error) throw Error(failure_.emplace(unpack<PackedError>(body).from_rank(peer)));
  statuses_[peer] = unpack<int>(body);
  return std::nullopt;
}

std::string Channel::receive(unsigned peer) {
  if (failure_) throw Error(*failure_);
  if (auto message = receive_unless_finished(peer)) return std::move(*message);
  fail(ErrorKind::io, "rank {} stopped before the others; do they all see the same files?", peer);
}

std::vector<std::string> Channel::exchange(std::string_view step, std::string own) {
  using Messages = std::vector<std::string>;
  if (!leads()) {
    send(leader_, pack(Messages{std::string(step), std::move(own), pack(unreported_transfer())}));
    return unpack<Messages>(receive(leader_));
  }
  if (failure_) throw Error(*failure_);
  // Even after a failure: the others may be writing into a folder that is about to be removed.
  Messages all(world_.size);
  std::optional<Error> first_failure;
  for (unsigned peer = 0; peer < world_.size; ++peer) {
    if (peer == leader_) continue;
    try {
      failure_.reset();
      auto message = unpack<Messages>(receive(peer));
      if (message.at(0) != step)
        fail_usage(
            "rank {} has other work than rank {}; do they have the same arguments and files?", peer,
            leader_);
      all[peer] = std::move(message.at(1));
      add_transfer(unpack<Transfer>(message.at(2)));
    } catch (const Error& error) {
      if (!first_failure) first_failure = error;
    }
  }
  if (first_failure) throw Error(failure_.emplace(*first_failure));
  all[leader_] = std::move(own);
  const std::string everything = pack(all);
  for (unsigned peer = 0; peer < world_.size; ++peer) {
    if (peer == leader_) continue;
    send(peer, everything);
    // A copy for each of thousands of ranks would not fit the memory bound.
    wait_until([&] { return outbox_.empty(); });
  }
  return all;
}

Transfer Channel::unreported_transfer() {
  const std::shared_ptr<Job>& job = job_context().job;
  if (!job) return {};
  if (std::exchange(reported_job_, job).lock() != job) reported_ = {};
  const Transfer now = transfer_of(*job);
  return now - std::exchange(reported_, now);
}

void Channel::report(const Error& error) {
  if (!leads()) post(leader_, Sort::error, pack(PackedError::of(error)));
}

int Channel::finish(int status) {
  const auto is_peer = [&](unsigned rank) {
    return rank != world_.rank && (leads() || rank == leader_);
  };
  for (unsigned peer = 0; peer < world_.size; ++peer) {
    if (is_peer(peer)) post(peer, Sort::finished, pack(status));
  }
  for (unsigned peer = 0; peer < world_.size; ++peer) {
    while (is_peer(peer) && !statuses_[peer]) {
      const std::string body = receive_data(peer, kMessageTag, {}).value();
      if (static_cast<Sort>(body.back()) == Sort::finished) statuses_[peer] = unpack<int>(body);
    }
  }
  wait_until([&] { return outbox_.empty(); });
  const std::lock_guard lock(mutex_);
  closed_ = true;
  transport_->close();
  return statuses_[leader_].value_or(status);
}

}  // namespace ckpt
