#include <utility>

#include "commands/ranks.h"
#include "commands/report_json.h"

namespace ckpt::commands {
namespace {

void add_pairs(JsonWriter& json, std::string_view key,
               const std::vector<std::pair<std::string, std::string>>& pairs) {
  json.key(key).begin_object();
  for (const auto& [name, text] : pairs) json.member(name, text);
  json.end();
}

void add_statistics(JsonWriter& json, const Statistics& found) {
  json.key("stats").begin_object();
  json.member("min", found.min).member("max", found.max);
  json.member("mean", found.mean).member("std", found.standard_deviation);
  json.member("nan", found.nans).member("inf", found.infinities);
  json.member("histogram_start", found.histogram_start).member("bin_width", found.bin_width);
  json.member("histogram", found.histogram).end();
}

void add_tensors(JsonWriter& json, const InspectReport& report) {
  auto measured = report.statistics.begin();
  add_rows(json, "tensors", report.summary.tensors, [&](const TensorInfo& tensor) {
    json.member("name", tensor.name).key("dtype");
    tensor.dtype.empty() ? json.value(nullptr) : json.value(tensor.dtype);
    json.member("shape", tensor.shape).member("bytes", tensor.bytes);
    if (tensor.layout != "dense") json.member("layout", tensor.layout);
    if (tensor.same_as) json.member("same_as", *tensor.same_as);
    if (!tensor.internal_name.empty()) json.member("internal_name", tensor.internal_name);
    if (measured == report.statistics.end()) return;
    if (const std::optional<Statistics>& found = *measured++) add_statistics(json, *found);
  });
}

// A long value can fail before its first piece, so nothing of it is written until that has come.
void add_long_value(JsonWriter& json, const std::function<void()>& begin,
                    const std::function<void(const TextSink&)>& write_pieces) {
  bool begun = false;
  write_pieces([&](std::string_view piece) {
    if (std::exchange(begun, true)) return void(json.continue_raw(piece));
    begin();
    json.raw(piece);
  });
}

void add_plain_value(JsonWriter& json, const PlainValue& value) {
  const auto begin = [&] {
    json.begin_object().member("name", value.name).member("type", value.type).key("value");
  };
  if (value.write_json) {
    add_long_value(json, begin, value.write_json);
  } else {
    begin();
    json.raw(value.json);
  }
  json.end();
}

void add_listing(JsonWriter& json, const InspectReport& report) {
  const Summary& summary = report.summary;
  json.member("total_bytes", summary.total_bytes);
  add_pairs(json, "properties", summary.properties);
  if (!summary.metadata.empty()) add_pairs(json, "metadata", summary.metadata);
  add_tensors(json, report);
  json.key("values").begin_array(JsonLayout::line_each);
  if (summary.values > 0) {
    stream_values(report.checkpoint,
                  [&](const PlainValue& value) { add_plain_value(json, value); });
  }
  json.end().member("foreign_classes", summary.foreign_classes);
}

}  // namespace

InspectReport inspect(const InspectRequest& request, const Context& context) {
  const RemoteScope scope(context.runtime);
  InspectReport report;
  Context alone = context;
  alone.job = nullptr;
  Caller caller(alone, report);
  const Reading& reading = request.reading;
  const Ranks ranks(reading, {request.path}, {}, caller);
  report.checkpoint =
      ranks
          .read(request.path, opening(request.path, reading.open), reading.transforms, reading.like)
          .value();
  report.show = request.show;
  if (!request.show) report.summary = summarize(report.checkpoint);
  if (!request.show && request.stats)
    report.statistics = statistics(report.checkpoint, context.runtime);
  report.transfer = scope.transfer();
  return report;
}

void write_json(const InspectReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    json.member("format", report.checkpoint.format());
    if (!report.show) return add_listing(json, report);
    json.member("name", *report.show);
    add_long_value(
        json, [&] { json.key("value"); },
        [&](const TextSink& pieces) {
          show(report.checkpoint, *report.show, ShowAs::json, pieces);
        });
  });
}

}  // namespace ckpt::commands
