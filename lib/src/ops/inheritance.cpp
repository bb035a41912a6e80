#include "ops/inheritance.h"

#include <bit>

#include "io/path.h"

namespace ckpt {

Inheritance::Inheritance(std::string folder, const Change& change) : folder_(std::move(folder)) {
  if (!change.replace) return;
  const auto openness = [](const Permissions& each) { return std::popcount(each.mode & 077U); };
  for (const auto* names : {&change.installs, &change.removals}) {
    for (const std::string& name : *names) {
      auto old = Permissions::of(join_path(folder_, name));
      if (!old) continue;
      std::optional<Permissions>& closest = old->is_folders() ? subfolder_ : file_;
      if (!closest || openness(*old) < openness(*closest)) closest = std::move(old);
    }
  }
}

void Inheritance::pass_on(const OutputPlan& plan, const std::string& staged) const {
  if (!file_ && !subfolder_) return;
  const auto pass = [&](const std::string& path, bool is_folder) {
    auto old = Permissions::of(join_path(folder_, path));
    if (!old || old->is_folders() != is_folder) old = is_folder ? subfolder_ : file_;
    if (old) old->give_to(join_path(staged, path));
  };
  for (std::size_t i = 0; i < plan.size(); ++i) {
    pass(plan[i].path, false);
    const std::string above = parent_of(plan[i].path);
    if (above != "." && (i + 1 == plan.size() || parent_of(plan[i + 1].path) != above))
      pass(above, true);
  }
}

}  // namespace ckpt
