#include "report/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ckpt/text.h"
#include "report/folding.h"
#include "terminal/table.h"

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

Table::Row row_with_statistics(const TensorInfo& tensor, const std::optional<Statistics>& found,
                               bool one_line) {
  std::vector<std::string> cells = {printable(tensor.name), dtype_text(tensor), shape_text(tensor),
                                    format_size(tensor.bytes)};
  std::string below;
  if (found && one_line) {
    cells.insert(cells.end(), {figure(found->min), figure(found->max), figure(found->mean),
                               figure(found->standard_deviation), with_commas(found->nans),
                               with_commas(found->infinities), sparkline(found->histogram)});
  } else if (found) {
    below = fmt::format("    min {}  max {}  mean {}  std {}  {}{}{}", figure(found->min),
                        figure(found->max), figure(found->mean), figure(found->standard_deviation),
                        found->nans > 0 ? fmt::format("NaN {}  ", found->nans) : "",
                        found->infinities > 0 ? fmt::format("inf {}  ", found->infinities) : "",
                        sparkline(found->histogram));
  }
  cells.resize(11);
  cells.push_back(tie_note(tensor));
  return {std::move(cells), std::move(below)};
}

Table table_with_statistics(const Summary& summary, const AllStatistics& statistics,
                            bool one_line) {
  return Table({{"NAME", false, true},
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
                {"", false, true, Style::dim}},
               [&summary, &statistics, one_line](const Table::RowVisitor& add) {
                 for (std::size_t i = 0; i < summary.tensors.size(); ++i)
                   add(row_with_statistics(summary.tensors[i], statistics[i], one_line));
               });
}

Table::Row tensor_row(const TensorInfo& tensor, std::string_view name, std::uint64_t members) {
  // All that is known of a variable without `meta` is its byte count, so that is exact.
  return {{printable(name), dtype_text(tensor), shape_text(tensor),
           tensor.shape ? format_size(tensor.bytes) : fmt::format("{} B", tensor.bytes),
           times(members), tie_note(tensor)}};
}

std::string value_cell(const PlainValue& value) {
  constexpr std::size_t kWidest = 100;
  const std::string text = shortened(value.json, kWidest);
  // Of a long one only the start is known.
  return value.write_json ? text.substr(0, text.find("…")) + "…" : text;
}

std::vector<Table::Column> value_columns() {
  return {{"NAME", false, true}, {"TYPE"}, {"VALUE", false, true}, {"", true}};
}

void print_folded_values(const Checkpoint& checkpoint, const Terminal& out) {
  constexpr std::size_t kMostGroups = 100;
  struct Group {
    std::string type;
    std::string first;
    bool varies = false;
  };
  NameGroups folder;
  std::vector<Group> groups;
  std::uint64_t left_out = 0;
  stream_values(checkpoint, [&](const PlainValue& value) {
    if (groups.size() >= kMostGroups && !folder.has_group_for(value.name, value.type)) {
      ++left_out;
      return;
    }
    const std::size_t group = folder.add(value.name, value.type);
    if (group == groups.size()) {
      groups.push_back({std::string(value.type), value_cell(value)});
    } else if (!groups[group].varies) {
      groups[group].varies = groups[group].first != value_cell(value);
    }
  });
  Table table(value_columns());
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const Group& group = groups[i];
    for (const FoldedName& name : folder.names(i)) {
      const std::string rest = group.varies && name.members > 1 ? ", …" : "";
      table.add({printable(name.text), group.type,
                 name.has_first || !group.varies ? group.first + rest : "…", times(name.members)});
    }
  }
  table.print(out);
  if (left_out > 0)
    out.wrapped(fmt::format("and {} more; --all lists them", with_commas(left_out)));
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
    const std::optional<std::size_t> width = out.width();
    return !width || wide.natural_width() <= *width
               ? wide.print(out)
               : table_with_statistics(summary, statistics, false).print(out);
  }
  NameGroups folder;
  std::vector<const TensorInfo*> firsts;
  for (const TensorInfo& tensor : summary.tensors) {
    if (fold &&
        folder.add(tensor.name, fmt::format("{} {} {} {}", dtype_text(tensor), shape_text(tensor),
                                            tensor.bytes, tie_note(tensor))) < firsts.size())
      continue;
    firsts.push_back(&tensor);
  }
  const auto rows = [&](const Table::RowVisitor& add) {
    for (std::size_t group = 0; group < firsts.size(); ++group) {
      const TensorInfo& tensor = *firsts[group];
      std::vector names{FoldedName{tensor.name}};
      if (fold) names = folder.names(group);
      for (const FoldedName& name : names) add(tensor_row(tensor, name.text, name.members));
    }
  };
  Table({{"NAME", false, true},
         {"DTYPE"},
         {"SHAPE"},
         {"SIZE", true},
         {"", true},
         {"", false, true, Style::dim}},
        rows)
      .print(out);
}

void print_value_table(const Checkpoint& checkpoint, bool fold, const Terminal& out) {
  if (fold) return print_folded_values(checkpoint, out);
  const auto rows = [&](const Table::RowVisitor& add) {
    stream_values(checkpoint, [&](const PlainValue& value) {
      add({{printable(value.name), std::string(value.type), value_cell(value)}});
    });
  };
  Table(value_columns(), rows).print(out);
}

}  // namespace ckpt::app
