#include "run/trainer_log.h"

#include "base/error.h"
#include "codecs/json.h"
#include "storage/location.h"
#include "storage/text_file.h"

namespace ckpt {
namespace {

std::optional<double> logged_number(const Graph& json, Value value) {
  if (json.is(value, Kind::real)) return json.real(value);
  if (!json.is(value, Kind::integer) || json.flavor(value) == Flavor::big) return std::nullopt;
  return static_cast<double>(json.integer(value));
}

// The others count steps or time.
bool is_about_the_model(std::string_view key) {
  return !key.ends_with("step") && !key.ends_with("epoch") && !key.ends_with("_runtime") &&
         !key.ends_with("_per_second") && key != "total_flos" && key != "num_input_tokens_seen";
}

}  // namespace

std::optional<TrainerLog> read_trainer_log(const std::string& checkpoint, double since) {
  const Location folder = resolve(checkpoint);
  if (folder.type() != PathType::folder) return std::nullopt;
  const Location file = locate(*folder.as_folder(), "trainer_state.json");
  if (file.type() != PathType::file) return std::nullopt;
  return in_file(file.path, [&] {
    Graph json;
    const Value state = parse_users_json(json, read_text(*file.open()));
    const std::optional<double> step = logged_number(json, json.find(state, "global_step"));
    const Value history = json.find(state, "log_history");
    if (!step || !json.is_sequence(history)) fail_damaged("it has no step, or no log");
    TrainerLog log{*step, {}};
    for (const Value entry : json.items(history)) {
      const std::optional<double> at = logged_number(json, json.find(entry, "step"));
      if (!at || *at <= since || *at > *step) continue;
      json.for_each_entry(entry, [&](Value key, Value value) {
        const std::optional<double> figure = logged_number(json, value);
        if (figure && is_about_the_model(json.text(key)))
          log.metrics[std::string(json.text(key))] = *figure;
      });
    }
    return log;
  });
}

}  // namespace ckpt
