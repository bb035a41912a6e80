#pragma once

#include <map>
#include <optional>
#include <string>

namespace ckpt {

/// What the trainers of Hugging Face and PaddleNLP keep in a checkpoint's folder.
struct TrainerLog {
  double step = 0;
  std::map<std::string, double> metrics;  ///< The last of each that was logged after `since`.
};

/// Unset if the checkpoint has no `trainer_state.json`. One that is not such a log is damage.
std::optional<TrainerLog> read_trainer_log(const std::string& checkpoint, double since);

/// The numbers that Orbax's manager was given for that step. Empty for any other checkpoint.
std::map<std::string, double> read_orbax_metrics(const std::string& checkpoint);

}  // namespace ckpt
