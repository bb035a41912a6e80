#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/run.h"

// One torch-dcp checkpoint that the ranks of a job save together, each from its own memory.
namespace ckpt {

/// How the ranks of one save reach each other. Every message goes to rank 0, or comes from it.
/// A call that waits must throw once the other side has failed or is gone.
class RankLink {
 public:
  virtual ~RankLink() = default;

  virtual World world() const = 0;
  /// On rank 0, every rank's message in order. It throws only once the ranks that are still there
  /// have answered, since their files are then removed. On the others, nothing, at once.
  virtual std::vector<std::string> gather(std::string own) = 0;
  /// This rank's of the `messages`, of which rank 0 gives one for each rank and the others none.
  virtual std::string scatter(std::vector<std::string> messages) = 0;
  /// The last call. `failure` is null if the checkpoint is committed.
  virtual void close(const Error* failure) noexcept = 0;
};

/// A box of elements that one rank has.
struct HeldBox {
  Shape shape;
  Shape offset;      ///< In the whole tensor.
  Shape own_offset;  ///< In the rank's tensor.
};

/// What a rank's tensor is a part of.
struct SpreadTensor {
  Shape shape;
  std::vector<HeldBox> boxes;  ///< None, if the rank has nothing of it.
};

struct Sharding {
  std::shared_ptr<RankLink> link;
  /// By name; of tied names, one is enough. Every other value is whole on each rank that has it.
  std::map<std::string, SpreadTensor> spread = {};
  /// If set, the path is that of a run folder. Rank 0's metrics and retention count.
  std::optional<RunCommit> commit = {};
};

/// Every rank calls it, and writes its own file. What several ranks have is written once, with a
/// warning if their copies differ. Nothing is committed unless all ranks get that far.
/// `options.format` is not looked at. Only rank 0's report has more than a path and warnings.
SaveReport save_sharded(const Checkpoint& own, const Sharding& sharding, const std::string& path,
                        const SaveOptions& options = {}, const Runtime& runtime = {});

/// As `async_save`. The link is used only in the background, and not at all if this throws.
///
/// It starts even if an earlier save has failed. The ranks learn of a failure at different times,
/// and if each left out its next save, they could make each other fail in turn for ever.
SaveHandle async_save_sharded(const Checkpoint& own, const Sharding& sharding,
                              const std::string& path, const SaveOptions& options = {});

/// Throws the oldest failure of a background save that nobody has waited for. It does not wait.
void throw_failed_save();

}  // namespace ckpt
