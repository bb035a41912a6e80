#include "run/trainer_log.h"

#include "base/error.h"
#include "codecs/json.h"
#include "model/names.h"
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

std::optional<Location> file_in_checkpoint(const std::string& checkpoint, const std::string& name) {
  const Location folder = resolve(checkpoint);
  if (folder.type() != PathType::folder) return std::nullopt;
  Location file = locate(*folder.as_folder(), name);
  if (file.type() != PathType::file) return std::nullopt;
  return file;
}

}  // namespace

std::optional<TrainerLog> read_trainer_log(const std::string& checkpoint, double since) {
  const std::optional<Location> file = file_in_checkpoint(checkpoint, "trainer_state.json");
  if (!file) return std::nullopt;
  return in_file(file->path, [&] {
    Graph json;
    const Value state = parse_users_json(json, read_text(*file->open()));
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

std::map<std::string, double> read_orbax_metrics(const std::string& checkpoint) {
  std::map<std::string, double> metrics;
  const std::optional<Location> file = file_in_checkpoint(checkpoint, "metrics/metrics");
  if (!file) return metrics;
  in_file(file->path, [&] {
    Graph json;
    const Value tree = parse_users_json(json, read_text(*file->open()));
    for_each_leaf(json, tree, [&](const std::string& name, Value value) {
      if (const std::optional<double> figure = logged_number(json, value))
        metrics[name.empty() ? "metric" : name] = *figure;
    });
  });
  return metrics;
}

}  // namespace ckpt
