#include "training/run_record.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "io/folders.h"
#include "io/input_file.h"
#include "io/path.h"
#include "model/expect.h"
#include "model/limits.h"
#include "model/text.h"

namespace ckpt {
namespace {

double metric_from(const Graph& json, Value value) {
  if (json.is(value, Kind::real)) return json.real(value);
  if (json.is(value, Kind::integer))
    return static_cast<double>(expect_integer(json, value, "a metric"));
  const std::string_view text = expect_string(json, value, "a metric");
  return text == "inf" ? HUGE_VAL : text == "-inf" ? -HUGE_VAL : NAN;
}

std::uint64_t count_from(const Graph& json, Value object, std::string_view key) {
  const std::int64_t number = expect_integer(json, json.find(object, key), key);
  if (number < 1) fail_damaged("{} is not positive", key);
  return static_cast<std::uint64_t>(number);
}

}  // namespace

std::string RunRecord::to_json() const {
  std::vector<std::string> figures;
  figures.reserve(metrics.size());
  for (const auto& [metric, value] : metrics)
    figures.push_back(json_string(metric) + ": " + json_number(value));
  std::vector<std::string> quoted(entries.size());
  std::transform(entries.begin(), entries.end(), quoted.begin(), json_string);
  return fmt::format(
      R"({{"sequence": {}, "id": {}, "name": {}, "format": {}, "metrics": {{{}}}, "entries": [{}], "witness": {}, "fingerprint": "{}", "inode": {}, "keep": {}}})",
      sequence, json_string(id), json_string(name), json_string(format), join(figures, ", "),
      join(quoted, ", "), json_string(witness), fingerprint, static_cast<std::int64_t>(inode),
      retention_json(keep));
}

RunRecord RunRecord::from_json(const Graph& json, Value object) {
  const auto text = [&](std::string_view key) {
    return std::string(expect_string(json, json.find(object, key), key));
  };
  RunRecord record{
      count_from(json, object, "sequence"),
      text("id"),
      text("name"),
      text("format"),
      {},
      {},
      text("witness"),
      text("fingerprint"),
      static_cast<std::uint64_t>(expect_integer(json, json.find(object, "inode"), "inode"))};
  for (const Value entry : expect_sequence(json, json.find(object, "entries"), "entries"))
    record.entries.emplace_back(json.text(entry));
  record.keep = retention_from_json(json, json.find(object, "keep"));
  // Pruning goes by these.
  const auto is_own = [&](const std::string& entry) {
    return entry.starts_with(record.name) && file_name_problem(entry).empty();
  };
  if (!file_name_problem(record.name).empty() || !stays_inside(record.witness) ||
      !std::all_of(record.entries.begin(), record.entries.end(), is_own)) {
    fail_damaged("a record names something outside its checkpoint");
  }
  json.for_each_entry(expect_dict(json, json.find(object, "metrics"), "metrics"),
                      [&](Value key, Value value) {
                        record.metrics.emplace(json.text(key), metric_from(json, value));
                      });
  return record;
}

std::string retention_json(const Retention& keep) {
  std::vector<std::string> rules;
  rules.reserve(keep.best.size());
  for (const KeepBest& rule : keep.best) {
    rules.push_back(fmt::format(R"({{"count": {}, "metric": {}, "highest": {}}})", rule.count,
                                json_string(rule.metric), rule.highest));
  }
  return fmt::format(R"({{"last": {}, "best": [{}]}})",
                     keep.last ? std::to_string(*keep.last) : "null", join(rules, ", "));
}

Retention retention_from_json(const Graph& json, Value object) {
  Retention keep;
  if (!json.is(json.find(object, "last"), Kind::none)) keep.last = count_from(json, object, "last");
  for (const Value rule : expect_sequence(json, json.find(object, "best"), "best")) {
    keep.best.push_back({count_from(json, rule, "count"),
                         std::string(expect_string(json, json.find(rule, "metric"), "metric")),
                         expect_flag(json, json.find(rule, "highest"), "highest")});
  }
  return keep;
}

std::string fingerprint_of(const std::string& path) {
  if (path_type(path) != PathType::file) return {};
  const SourcePtr file = open_file(path);
  const std::uint64_t sample = std::min(file->size(), 64 * kKiB);
  const std::string ends =
      read_string(*file, 0, sample) + read_string(*file, file->size() - sample, sample);
  return fmt::format("{}:{:016x}", file->size(), XXH3_64bits(ends.data(), ends.size()));
}

std::uint64_t inode_of(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace ckpt
