#include <mpi.h>

#include <unordered_map>

#include "distributed/mpi/transport.h"

namespace ckpt {
namespace {

// The analyser cannot follow a request from one call to another.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(bool owns_mpi) : owns_mpi_(owns_mpi) {
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
  }

  World world() const override {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(ranks_, &rank);
    MPI_Comm_size(ranks_, &size);
    return {static_cast<unsigned>(rank), static_cast<unsigned>(size)};
  }

  Request send(unsigned peer, int tag, std::span<const std::byte> data) override {
    MPI_Isend(data.data(), static_cast<int>(data.size()), MPI_BYTE, static_cast<int>(peer), tag,
              ranks_, &requests_[++last_]);
    return last_;
  }

  Request receive(unsigned peer, int tag, std::span<std::byte> buffer) override {
    MPI_Irecv(buffer.data(), static_cast<int>(buffer.size()), MPI_BYTE, static_cast<int>(peer), tag,
              ranks_, &requests_[++last_]);
    return last_;
  }

  bool is_done(Request request) override {
    int done = 0;
    MPI_Test(&requests_.at(request), &done, MPI_STATUS_IGNORE);
    if (done != 0) requests_.erase(request);
    return done != 0;
  }

  std::int64_t probe(unsigned peer, int tag) override {
    int arrived = 0;
    int size = -1;
    MPI_Status status;
    MPI_Iprobe(static_cast<int>(peer), tag, ranks_, &arrived, &status);
    if (arrived != 0) MPI_Get_count(&status, MPI_BYTE, &size);
    return size;
  }

  void close() override {
    MPI_Comm_free(&ranks_);
    if (owns_mpi_) MPI_Finalize();
  }

 private:
  bool owns_mpi_;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  std::unordered_map<Request, MPI_Request> requests_;
  Request last_ = 0;
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

}  // namespace
}  // namespace ckpt

extern "C" [[gnu::visibility("default")]] ckpt::Transport* ckpt_open_transport_v1() {
  int started = 0;
  int ended = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (ended != 0) return nullptr;
  if (started != 0) {
    MPI_Query_thread(&level);
  } else {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  }
  return level >= MPI_THREAD_SERIALIZED ? new ckpt::MpiTransport(started == 0) : nullptr;
}
