// The data of each page. Its script names the cells of each row in the same order.
#include "pages/pages.h"

#include <fmt/format.h>

#include "ckpt/text.h"
#include "pages/page_text.h"
#include "report/change_words.h"
#include "report/listing.h"
#include "report/scan.h"

namespace ckpt::app {
namespace {

// A vocabulary can have millions. The script says how many there are in all.
constexpr std::uint64_t kMostValues = 20'000;

// It ends with a whole character.
std::string excerpt(std::string_view text, bool goes_on = false) {
  std::size_t end = std::min<std::size_t>(text.size(), 2000);
  while (end < text.size() && (text[end] & 0xC0) == 0x80) ++end;
  return std::string(text.substr(0, end)) + (goes_on || end < text.size() ? "…" : "");
}

std::optional<std::vector<double>> figures_of(const commands::TensorChange& row) {
  if (!row.figures) return std::nullopt;
  const commands::ChangeFigures& of = *row.figures;
  if (row.status != commands::DiffStatus::changed) return std::vector{of.norm};
  return std::vector{of.norm,   of.distance, of.relative,
                     of.cosine, of.max_abs,  static_cast<double>(of.non_finite_after)};
}

std::optional<std::vector<double>> statistics_row(const std::optional<Statistics>& of) {
  if (!of) return std::nullopt;
  std::vector<double> row = {of->min,
                             of->max,
                             of->mean,
                             of->standard_deviation,
                             static_cast<double>(of->nans + of->infinities),
                             of->histogram_start,
                             of->bin_width};
  for (const std::uint64_t count : of->histogram) row.push_back(static_cast<double>(count));
  return row;
}

std::string inspect_in_words(const commands::InspectReport& report) {
  const Summary& summary = report.summary;
  std::uint64_t elements = 0;
  for (const TensorInfo& tensor : summary.tensors)
    elements += tensor.same_as ? 0 : element_count(tensor);
  return fmt::format("{} with {}, {} in all", counted(summary.tensors.size(), "tensor"),
                     counted(elements, "element"), format_size(summary.total_bytes));
}

}  // namespace

std::string diff_page(const commands::DiffRequest& request, const commands::DiffReport& report) {
  PageText page(diff_template(), {request.before, request.after}, diff_in_words(report), report);
  page.begin_list("tensors");
  for (const commands::TensorChange& row : report.tensors) {
    page.add_row(row.name, to_string(row.status), row.from,
                 type_text(row.after ? *row.after : *row.before), remark_on(row), row.mismatched,
                 figures_of(row));
  }
  page.begin_list("values");
  for (std::size_t i = 0; i < std::min<std::uint64_t>(report.values.size(), kMostValues); ++i) {
    const commands::ValueChange& value = report.values[i];
    page.add_row(value.name, to_string(value.status), excerpt(value.before), excerpt(value.after),
                 value.note);
  }
  page.begin_list("totals");
  page.add_row(std::uint64_t{report.values.size()}, report.summary.relative);
  return std::move(page).finish();
}

std::string inspect_page(const commands::InspectRequest& request,
                         const commands::InspectReport& report) {
  const Summary& summary = report.summary;
  PageText page(inspect_template(), {request.path}, {inspect_in_words(report)}, report);
  page.begin_list("tensors");
  for (std::size_t i = 0; i < summary.tensors.size(); ++i) {
    const TensorInfo& tensor = summary.tensors[i];
    page.add_row(tensor.name, dtype_text(tensor), shape_text(tensor), tensor.bytes, tensor.same_as,
                 statistics_row(report.statistics.at(i)));
  }
  page.begin_list("values");
  std::uint64_t listed = 0;
  stream_values(report.checkpoint, [&](const PlainValue& value) {
    if (listed++ < kMostValues)
      page.add_row(value.name, value.type, excerpt(value.json, value.write_json != nullptr));
  });
  page.begin_list("facts");
  page.add_row(std::string("format"), report.checkpoint.format());
  for (const auto& [key, text] : summary.properties) page.add_row(key, excerpt(text));
  for (const auto& [key, text] : summary.metadata) page.add_row("metadata: " + key, excerpt(text));
  for (const std::string& name : summary.foreign_classes)
    page.add_row(std::string("foreign class"), name);
  page.begin_list("totals");
  page.add_row(listed);
  return std::move(page).finish();
}

std::string scan_page(const commands::RunScanRequest& request,
                      const commands::RunScanReport& report) {
  PageText page(scan_template(), {request.folder}, scan_in_words(report), report);
  page.begin_list("checkpoints");
  for (const commands::ScannedCheckpoint& each : report.checkpoints) {
    std::vector<std::string> names;
    std::vector<double> figures;
    for (const auto& [name, figure] : each.metrics) {
      names.push_back(name);
      figures.push_back(figure);
    }
    page.add_row(each.id, each.problem,
                 each.problem.empty() ? std::optional(each.norm) : std::nullopt, each.relative,
                 each.most_changed, each.non_finite, each.first_non_finite, names, figures);
  }
  return std::move(page).finish();
}

}  // namespace ckpt::app
