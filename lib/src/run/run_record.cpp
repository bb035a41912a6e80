#include "run/run_record.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "model/expect.h"
#include "model/tensor.h"
#include "storage/path.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kLongestSample = 64 * kKiB;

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

std::uint64_t RunRecord::largest_file_size() const {
  return static_cast<std::uint64_t>(parse_integer(split(fingerprint, ':')[0]).value_or(0));
}

void RunRecord::take_fingerprint(const SourcePtr& bytes, std::uint64_t size) {
  fingerprint = bytes ? fingerprint_of(*bytes) : fmt::format("{}:", size);
  if (bytes) starts = starts_of(*bytes);
}

std::string RunRecord::to_json() const {
  JsonWriter json;
  json.begin_object().member("sequence", sequence).member("id", id).member("name", name);
  json.member("format", format).key("metrics").begin_object();
  for (const auto& [metric, value] : metrics) json.member(metric, value);
  json.end().member("entries", entries).member("witness", largest_file);
  json.member("fingerprint", fingerprint).member("inode", static_cast<std::int64_t>(inode));
  write_retention(keep, json.key("keep"));
  return json.member("starts", starts).end().finish();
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
  if (const Value starts = json.find(object, "starts"); starts != kAbsent) {
    for (const Value start : expect_sequence(json, starts, "starts"))
      record.starts.emplace_back(json.text(start));
  }
  // Pruning goes by these.
  const auto is_own = [&](const std::string& entry) {
    return entry.starts_with(record.name) && file_name_problem(entry).empty();
  };
  if (!file_name_problem(record.name).empty() || !stays_inside(record.largest_file) ||
      !std::all_of(record.entries.begin(), record.entries.end(), is_own)) {
    fail_damaged("a record names something outside its checkpoint");
  }
  json.for_each_entry(expect_dict(json, json.find(object, "metrics"), "metrics"),
                      [&](Value key, Value value) {
                        record.metrics.emplace(json.text(key), metric_from(json, value));
                      });
  return record;
}

void write_retention(const Retention& keep, JsonWriter& json) {
  json.begin_object().member("last", keep.last).key("best").begin_array();
  for (const KeepBest& rule : keep.best) {
    json.begin_object().member("count", rule.count).member("metric", rule.metric);
    json.member("highest", rule.highest).end();
  }
  json.end().end();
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

RunEntry entry_of(const std::string& folder, const RunRecord& record) {
  return {record.id, join_path(folder, record.name), record.format, record.sequence,
          record.metrics};
}

std::string fingerprint_of(const Source& file) {
  const std::uint64_t sample = std::min(file.size(), kLongestSample);
  const std::string ends =
      read_string(file, 0, sample) + read_string(file, file.size() - sample, sample);
  return fmt::format("{}:{:016x}", file.size(), XXH3_64bits(ends.data(), ends.size()));
}

std::vector<std::string> starts_of(const Source& file) {
  const std::string head = read_string(file, 0, std::min(file.size(), kLongestSample));
  std::vector<std::string> starts;
  for (std::size_t length = 16; length <= head.size(); length *= 16)
    starts.push_back(fmt::format("{:016x}", XXH3_64bits(head.data(), length)));
  return starts;
}

}  // namespace ckpt
