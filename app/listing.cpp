#include "listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ckpt/text.h"
#include "folding.h"
#include "table.h"

namespace ckpt::app {
namespace {

std::string times(std::uint64_t count) {
  return count > 1 ? "×" + with_commas(count) : "";
}

std::string figure(double number) {
  return std::isnan(number) ? "-" : fmt::format("{:.4g}", number);
}

// An empty bin is a space, so that a lone outlier still shows.
std::string sparkline(const std::vector<std::uint64_t>& histogram) {
  constexpr const char* kBars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  if (histogram.empty()) return {};
  const auto highest = static_cast<double>(*std::max_element(histogram.begin(), histogram.end()));
  std::string line;
  for (const std::uint64_t count : histogram)
    line +=
        kBars[count == 0 ? 0
                         : static_cast<int>(std::ceil(8 * static_cast<double>(count) / highest))];

  return line;
}

std::string tie_note(const TensorInfo& tensor) {
  return tensor.same_as ? "= " + printable(*tensor.same_as) : "";
}

Table table_with_statistics(const Summary& summary, const AllStatistics& statistics,
                            bool one_line) {
  Table table({{"NAME", false, true},
               {"DTYPE"},
               {"SHAPE"},
               {"SIZE", true},
               {"MIN", true},
               {"MAX", true},
               {"MEAN", true},
               {"STD", true},
               {"NAN", true},
               {"INF", true},
               {"HISTOGRAM"},
               {"", false, true, Style::dim}});
  for (std::size_t i = 0; i < summary.tensors.size(); ++i) {
    const TensorInfo& tensor = summary.tensors[i];
    std::vector<std::string> cells = {printable(tensor.name), dtype_text(tensor),
                                      shape_text(tensor), format_size(tensor.bytes)};
    std::string below;
    if (const std::optional<Statistics>& found = statistics[i]; found && one_line) {
      cells.insert(cells.end(), {figure(found->min), figure(found->max), figure(found->mean),
                                 figure(found->standard_deviation), with_commas(found->nans),
                                 with_commas(found->infinities), sparkline(found->histogram)});
    } else if (found) {
      below =
          fmt::format("    min {}  max {}  mean {}  std {}  {}{}{}", figure(found->min),
                      figure(found->max), figure(found->mean), figure(found->standard_deviation),
                      found->nans > 0 ? fmt::format("NaN {}  ", found->nans) : "",
                      found->infinities > 0 ? fmt::format("inf {}  ", found->infinities) : "",
                      sparkline(found->histogram));
    }
    cells.resize(11);
    cells.push_back(tie_note(tensor));
    table.add(std::move(cells), std::move(below));
  }
  return table;
}

}  // namespace

std::string dtype_text(const TensorInfo& tensor) {
  if (tensor.dtype.empty()) return "?";
  return printable(tensor.layout == "dense" || tensor.layout == "numpy"
                       ? tensor.dtype
                       : fmt::format("{} ({})", tensor.dtype, tensor.layout));
}

std::string shape_text(const TensorInfo& tensor) {
  return tensor.shape ? format_shape(*tensor.shape) : "?";
}

std::uint64_t element_count(const TensorInfo& tensor) {
  if (!tensor.shape) return 0;
  std::uint64_t count = 1;
  for (const std::int64_t dimension : *tensor.shape) count *= static_cast<std::uint64_t>(dimension);
  return count;
}

void print_tensor_table(const Summary& summary, const AllStatistics& statistics, bool fold,
                        const Terminal& out) {
  if (!statistics.empty()) {
    const Table wide = table_with_statistics(summary, statistics, true);
    return wide.natural_width() <= out.width().value_or(SIZE_MAX)
               ? wide.print(out)
               : table_with_statistics(summary, statistics, false).print(out);
  }
  NameFolder folder;
  std::vector<const TensorInfo*> firsts;
  for (const TensorInfo& tensor : summary.tensors) {
    const std::string likeness = fmt::format("{} {} {} {}", dtype_text(tensor), shape_text(tensor),
                                             tensor.bytes, tie_note(tensor));
    if (!fold || folder.add(tensor.name, likeness) == firsts.size()) firsts.push_back(&tensor);
  }
  Table table({{"NAME", false, true},
               {"DTYPE"},
               {"SHAPE"},
               {"SIZE", true},
               {"", true},
               {"", false, true, Style::dim}});
  for (std::size_t group = 0; group < firsts.size(); ++group) {
    const TensorInfo& tensor = *firsts[group];
    // All that is known of a variable without `meta` is its byte count, so that is exact.
    table.add({printable(fold ? folder.name(group) : tensor.name), dtype_text(tensor),
               shape_text(tensor),
               tensor.shape ? format_size(tensor.bytes) : fmt::format("{} B", tensor.bytes),
               fold ? times(folder.members(group)) : "", tie_note(tensor)});
  }
  table.print(out);
}

void print_value_table(const Checkpoint& checkpoint, bool fold, const Terminal& out) {
  constexpr std::size_t kMostFoldedRows = 100;
  constexpr std::size_t kWidestValue = 100;
  NameFolder folder;
  std::vector<std::vector<std::string>> rows;
  std::vector<bool> varies;
  std::uint64_t left_out = 0;
  for_each_value(
      checkpoint, [&](std::string_view name, std::string_view type, std::string_view json) {
        if (fold && rows.size() >= kMostFoldedRows && !folder.has_group_for(name, type)) {
          ++left_out;
          return;
        }
        std::string value = shortened(json, kWidestValue);
        const std::size_t group = fold ? folder.add(name, type) : rows.size();
        if (group == rows.size()) {
          rows.push_back({printable(name), std::string(type), std::move(value)});
          varies.push_back(false);
        } else if (rows[group][2] != value) {
          varies[group] = true;
        }
      });
  Table table({{"NAME", false, true}, {"TYPE"}, {"VALUE", false, true}, {"", true}});
  for (std::size_t group = 0; group < rows.size(); ++group) {
    if (fold)
      rows[group] = {printable(folder.name(group)), rows[group][1],
                     rows[group][2] + (varies[group] ? ", …" : ""), times(folder.members(group))};
    table.add(std::move(rows[group]));
  }
  table.print(out);
  if (left_out > 0)
    out.wrapped(fmt::format("and {} more; --all lists them", with_commas(left_out)));
}

}  // namespace ckpt::app
