#include "distributed/mpi/remote_parts.h"

#include <cstring>

#include "base/bytes.h"
#include "base/limits.h"
#include "checkpoint/integrity.h"
#include "model/tensor.h"
#include "runtime/workers.h"

namespace ckpt {
namespace {

constexpr std::size_t kLargestReply = 4 * kMiB;
constexpr std::uint64_t kCheck = UINT64_MAX;

/// The answer comes under `tag`: the `size` bytes, or else an error, which is of another size.
/// The bytes for `kCheck` are a `Transfer`.
struct Request {
  std::uint64_t part = kCheck;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::int64_t tag = 0;
};

int ask(Channel& channel, unsigned rank, Request request) {
  constexpr unsigned kTags = 32000;  // MPI promises 32767.
  static std::atomic<unsigned> asked = 0;
  const int tag = Channel::kMessageTag + 1 + static_cast<int>(asked++ % kTags);
  request.tag = tag;
  channel.send(rank, pack(request));
  return tag;
}

class RemotePart final : public Source {
 public:
  RemotePart(std::shared_ptr<Channel> channel, unsigned rank, std::uint64_t part,
             std::uint64_t size)
      : channel_(std::move(channel)), rank_(rank), part_(part), size_(size) {}

  std::uint64_t size() const override { return size_; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    for (std::size_t done = 0; done < out.size(); done += kLargestReply) {
      const std::span<std::byte> buffer =
          out.subspan(done, std::min(kLargestReply, out.size() - done));
      const int tag = ask(*channel_, rank_, {part_, offset + done, buffer.size()});
      if (const auto error = channel_->receive_data(rank_, tag, buffer))
        throw unpack<PackedError>(*error).from_rank(rank_);
    }
  }

 private:
  std::shared_ptr<Channel> channel_;
  unsigned rank_;
  std::uint64_t part_;
  std::uint64_t size_;
};

}  // namespace

void serve_parts(Channel& channel, const Contents& contents, const RankShare& share,
                 const Runtime& runtime) {
  std::vector<SourcePtr> parts;
  parts.reserve(share.parts.size());
  for (const TensorNode& part : share.parts) parts.push_back(dense_bytes(part.view));
  const Buffer buffer(kLargestReply);
  channel.send(channel.leader(), pack(share.summary));

  while (const auto message = channel.receive_unless_finished(channel.leader())) {
    const auto request = unpack<Request>(*message);

    std::string failure;
    try {
      in_file(contents.path, [&] {
        if (request.part != kCheck)
          return parts.at(request.part)->read(request.offset, buffer.first(request.size));
        require_checksums(contents, without_ranks(runtime));
        const Transfer moved = channel.unreported_transfer();
        std::memcpy(buffer.data(), &moved, sizeof moved);
      });
    } catch (const Error& error) {
      failure = pack(PackedError::of(error));
    } catch (const std::exception& error) {
      failure = pack(PackedError::of(Error(ErrorKind::io, error.what())));
    }
    if (!failure.empty() && failure.size() == request.size) failure += '\0';
    const std::span<const std::byte> answer =
        failure.empty() ? buffer.first(request.size) : bytes_of(failure);
    channel.send_data(channel.leader(), static_cast<int>(request.tag), answer);
  }
}

RankShare remote_share(const std::shared_ptr<Channel>& channel, unsigned rank) {
  RankShare share{unpack<RankSummary>(channel->receive(rank)), {}};
  for (const PartSummary& part : share.summary.parts) {
    auto data = std::make_shared<RemotePart>(channel, rank, share.parts.size(),
                                             byte_size(part.dtype, part.shape));
    share.parts.push_back({.view = make_tensor(part.dtype, part.shape, std::move(data))});
  }
  return share;
}

void check_remote_parts(Channel& channel) {
  std::vector<std::pair<unsigned, int>> asked;
  for (unsigned rank = 0; rank < channel.world().size; ++rank) {
    if (rank != channel.leader())
      asked.emplace_back(rank, ask(channel, rank, {.size = sizeof(Transfer)}));
  }
  std::optional<Error> first_failure;
  for (const auto& [rank, tag] : asked) {
    Transfer moved;
    const auto error =
        channel.receive_data(rank, tag, std::as_writable_bytes(std::span(&moved, 1)));
    add_transfer(moved);
    if (error && !first_failure) first_failure = unpack<PackedError>(*error).from_rank(rank);
  }
  if (first_failure) throw Error(*first_failure);
}

}  // namespace ckpt
