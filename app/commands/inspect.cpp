#include <fmt/format.h>

#include "ckpt/text.h"
#include "commands/commands.h"
#include "pages/pages.h"
#include "report/listing.h"

namespace ckpt::app {
namespace {

// Metadata can take many megabytes. Its start ends with a whole character.
std::string_view start_of(std::string_view text) {
  std::size_t end = std::min<std::size_t>(text.size(), 4096);
  while (end < text.size() && (text[end] & 0xC0) == 0x80) ++end;
  return text.substr(0, end);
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
    const std::string_view start = start_of(value);
    const std::string text =
        fmt::format("metadata: {}={}{}", key, start, start.size() < value.size() ? "…" : "");
    out.line(shortened(printable(text), out.width().value_or(SIZE_MAX)));
  }
  std::string classes;
  for (const std::string& name : summary.foreign_classes)
    classes += (classes.empty() ? "" : ", ") + printable(name);
  if (!classes.empty()) out.wrapped("foreign classes: " + classes);
}

void print_listing(const commands::InspectReport& report, const ListingArguments& own, bool stats,
                   const Terminal& out) {
  const Summary& summary = report.summary;
  // A pipe may feed grep, so it gets every name of any model that a person could still scroll
  // through.
  const std::size_t most_rows = own.all ? SIZE_MAX : out.is_interactive() ? 100 : 1000;
  if (own.tree) print_tree(summary, own.depth, !own.all, out);
  if (own.tree && stats) out.line();
  if (!own.tree || stats)
    print_tensor_table(summary, report.statistics, summary.tensors.size() > most_rows, out);
  if (!summary.tensors.empty()) out.line();
  if (!own.tree && summary.values > 0) {
    print_value_table(report.checkpoint, summary.values > most_rows, out);
    out.line();
  }
  print_totals(report.checkpoint, summary, out);
}

void print_one(const Checkpoint& checkpoint, const std::string& name, const Terminal& out) {
  show(checkpoint, name, ShowAs::text, [&](std::string_view piece) { out.write(piece); });
  out.line();
}

// Freeing a large index piece by piece is a tenth of the command's time.
void leave_to_exit(commands::InspectReport report) {
  [[maybe_unused]] static auto* volatile const kept =
      new commands::InspectReport(std::move(report));
}

}  // namespace

Exit run_inspect(const Arguments& arguments, const commands::Context& context, Console& console) {
  commands::InspectRequest request = arguments.inspect;
  if (!arguments.html.empty()) {
    require_page_target(arguments.html);
    request.stats = true;
  }
  commands::InspectReport report = commands::inspect(request, context);
  if (!arguments.html.empty()) {
    save_page(arguments.html, inspect_page(request, report), report, console);
    if (!arguments.inspect.stats) report.statistics.clear();
  }
  if (console.json()) {
    console.print_json(report);
  } else if (report.show) {
    print_one(report.checkpoint, *report.show, console.out());
  } else {
    print_listing(report, arguments.listing, arguments.inspect.stats, console.out());
  }
  leave_to_exit(std::move(report));
  return Exit::success;
}

}  // namespace ckpt::app
