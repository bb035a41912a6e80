#include <fmt/format.h>

#include "commands/commands.h"
#include "report/listing.h"

namespace ckpt::app {
namespace {

using TextPairs = std::vector<std::pair<std::string, std::string>>;

// Metadata can take many megabytes, so it is escaped in pieces that end with a character.
std::string_view first_piece(std::string_view text) {
  std::size_t end = std::min<std::size_t>(text.size(), 4096);
  while (end < text.size() && (text[end] & 0xC0) == 0x80) ++end;
  return text.substr(0, end);
}

void add_pairs(std::string_view name, const TextPairs& pairs, JsonDocument& document) {
  document.stream(name, [&](const TextSink& sink) {
    sink("{");
    for (const auto& pair : pairs) {
      sink((&pair == pairs.data() ? "" : ", ") + json_string(pair.first) + ": \"");
      for (std::string_view rest = pair.second; !rest.empty();) {
        const std::string_view piece = first_piece(rest);
        const std::string quoted = json_string(piece);
        sink(std::string_view(quoted).substr(1, quoted.size() - 2));
        rest.remove_prefix(piece.size());
      }
      sink("\"");
    }
    sink("}");
  });
}

JsonObject tensor_json(const TensorInfo& tensor, const Statistics* statistics) {
  JsonObject object;
  object.text("name", tensor.name);
  tensor.dtype.empty() ? object.raw("dtype", "null") : object.text("dtype", tensor.dtype);
  object.raw("shape", tensor.shape ? format_shape(*tensor.shape) : "null")
      .count("bytes", tensor.bytes);
  if (tensor.layout != "dense") object.text("layout", tensor.layout);
  if (tensor.same_as) object.text("same_as", *tensor.same_as);
  if (!tensor.internal_name.empty()) object.text("internal_name", tensor.internal_name);
  if (statistics == nullptr) return object;
  return object.raw(
      "stats",
      JsonObject()
          .number("min", statistics->min)
          .number("max", statistics->max)
          .number("mean", statistics->mean)
          .number("std", statistics->standard_deviation)
          .count("nan", statistics->nans)
          .count("inf", statistics->infinities)
          .number("histogram_start", statistics->histogram_start)
          .number("bin_width", statistics->bin_width)
          .raw("histogram", json_list(statistics->histogram,
                                      [](std::uint64_t count) { return std::to_string(count); }))
          .str());
}

void add_listing(const Checkpoint& checkpoint, const Summary& summary,
                 const AllStatistics& statistics, JsonDocument& document) {
  document.text("format", checkpoint.format());
  document.count("total_bytes", summary.total_bytes);
  add_pairs("properties", summary.properties, document);
  if (!summary.metadata.empty()) add_pairs("metadata", summary.metadata, document);
  document.begin_list("tensors");
  for (std::size_t i = 0; i < summary.tensors.size(); ++i) {
    const bool measured = !statistics.empty() && statistics[i].has_value();
    document.item(tensor_json(summary.tensors[i], measured ? &statistics[i].value() : nullptr));
  }
  document.begin_list("values");
  if (summary.values > 0) {
    stream_values(checkpoint, [&](const PlainValue& value) {
      JsonObject object;
      object.text("name", value.name).text("type", value.type);
      value.write_json ? document.item(object, "value", value.write_json)
                       : document.item(object.raw("value", value.json));
    });
  }
  document.raw("foreign_classes", json_list(summary.foreign_classes, json_string));
}

void print_totals(const Checkpoint& checkpoint, const Summary& summary, const Terminal& out) {
  std::uint64_t elements = 0;
  for (const TensorInfo& tensor : summary.tensors)
    elements += tensor.same_as ? 0 : element_count(tensor);
  std::string properties;
  for (const auto& [key, value] : summary.properties)
    properties += fmt::format("{}{} {}", properties.empty() ? " (" : "; ", key, value);
  out.wrapped(fmt::format("{}{}: {}, {}, {}{}", checkpoint.format(),
                          properties.empty() ? "" : properties + ")",
                          counted(summary.tensors.size(), "tensor"), counted(elements, "element"),
                          format_size(summary.total_bytes),
                          summary.values > 0 ? "; " + counted(summary.values, "other value") : ""));
  for (const auto& [key, value] : summary.metadata) {
    const std::string_view start = first_piece(value);
    const std::string text =
        fmt::format("metadata: {}={}{}", key, start, start.size() < value.size() ? "…" : "");
    out.line(shortened(printable(text), out.width().value_or(SIZE_MAX)));
  }
  std::string classes;
  for (const std::string& name : summary.foreign_classes)
    classes += (classes.empty() ? "" : ", ") + printable(name);
  if (!classes.empty()) out.wrapped("foreign classes: " + classes);
}

void print_listing(const Checkpoint& checkpoint, const Summary& summary,
                   const AllStatistics& statistics, const InspectArguments& own,
                   const Terminal& out) {
  // A pipe may feed grep, so it gets every name of any model that a person could still scroll
  // through.
  const std::size_t most_rows = own.all ? SIZE_MAX : out.is_interactive() ? 100 : 1000;
  if (own.tree) print_tree(summary, own.depth, !own.all, out);
  if (own.tree && own.stats) out.line();
  if (!own.tree || own.stats)
    print_tensor_table(summary, statistics, summary.tensors.size() > most_rows, out);
  if (!summary.tensors.empty()) out.line();
  if (!own.tree && summary.values > 0) {
    print_value_table(checkpoint, summary.values > most_rows, out);
    out.line();
  }
  print_totals(checkpoint, summary, out);
}

void print_one(const Checkpoint& checkpoint, const std::string& name, Console& console) {
  if (!console.json()) {
    const Terminal& out = console.out();
    show(checkpoint, name, ShowAs::text, [&](std::string_view piece) { out.write(piece); });
    return out.line();
  }
  console.print_json(true, [&](JsonDocument& document) {
    document.text("format", checkpoint.format());
    document.text("name", name);
    document.stream("value",
                    [&](const TextSink& sink) { show(checkpoint, name, ShowAs::json, sink); });
  });
}

// Freeing a large index piece by piece is a tenth of the command's time.
void leave_to_exit(Checkpoint checkpoint, Summary summary) {
  [[maybe_unused]] static auto* volatile const kept =
      new std::pair(std::move(checkpoint), std::move(summary));
}

}  // namespace

Exit run_inspect(const Arguments& arguments, const Ranks& ranks, Console& console) {
  Checkpoint checkpoint = ranks
                              .read(arguments.input, opening(arguments.input, arguments.open),
                                    arguments.transforms, arguments.like)
                              .value()
                              .checkpoint;
  const InspectArguments& own = arguments.inspect;
  if (own.show) {
    print_one(checkpoint, *own.show, console);
    return Exit::success;
  }
  Summary summary = summarize(checkpoint);
  const AllStatistics all =
      own.stats ? statistics(checkpoint, console.runtime(arguments.threads)) : AllStatistics{};
  if (console.json()) {
    console.print_json(
        true, [&](JsonDocument& document) { add_listing(checkpoint, summary, all, document); });
  } else {
    print_listing(checkpoint, summary, all, own, console.out());
  }
  if (!arguments.ranks.mpi) leave_to_exit(std::move(checkpoint), std::move(summary));
  return Exit::success;
}

}  // namespace ckpt::app
