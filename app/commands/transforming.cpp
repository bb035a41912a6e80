#include "cli/spelling.h"
#include "commands/commands.h"

namespace ckpt::app {

Ranks::Load opening(const std::string& path, const OpenOptions& options) {
  return [&](const auto& for_rank) { return open(for_rank(path), options); };
}

std::vector<Decision> apply_transforms(Checkpoint& checkpoint, Transforms transforms,
                                       const std::string& like, Console& console) {
  // First, since they may explain why a transform fails.
  const auto from_reading = static_cast<std::ptrdiff_t>(checkpoint.warnings().size());
  console.warn(checkpoint.warnings());
  std::optional<Checkpoint> reference;
  if (!like.empty()) transforms.like = &reference.emplace(open(like));
  const auto pass_on = [&] {
    console.warn({checkpoint.warnings().begin() + from_reading, checkpoint.warnings().end()});
  };
  try {
    std::vector<Decision> decisions = transform(checkpoint, transforms);
    pass_on();
    for (Decision& decision : decisions) spell_as_flags(decision);
    return decisions;
  } catch (const Error&) {
    pass_on();
    throw;
  }
}

}  // namespace ckpt::app
