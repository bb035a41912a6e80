#include "storage/journal_record.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// Fields end with NUL, the one byte that no file name holds.
constexpr std::string_view kMagic = "ckpt-journal ";
constexpr std::string_view kVersionWithNames = "1";
constexpr std::string_view kVersionWithPaths = "2";

bool is_nested(std::string_view entry) {
  return entry.find('/') != std::string_view::npos;
}

bool is_possible(std::string_view entry, std::string_view version) {
  return (version == kVersionWithPaths || !is_nested(entry)) &&
         std::ranges::all_of(split(entry, '/'),
                             [](std::string_view name) { return file_name_problem(name).empty(); });
}

}  // namespace

JournalRecord JournalRecord::parse(std::string_view text) {
  const auto fields = split(text, '\0');
  if (!fields[0].starts_with(kMagic)) fail_damaged("this is not a journal of ckpt's");
  const std::string_view version = fields[0].substr(kMagic.size());
  if (version != kVersionWithNames && version != kVersionWithPaths) {
    fail_unsupported(
        "this journal was left by a newer ckpt, which must be used to read the folder");
  }
  if (fields.size() < 4 || fields[fields.size() - 2] != "end" ||
      !fields[1].starts_with(kStagingPrefix) || !file_name_problem(fields[1]).empty()) {
    fail_damaged("the journal of an interrupted save is incomplete");
  }
  JournalRecord journal{std::string(fields[1]), {}, {}};
  for (std::size_t i = 2; i + 2 < fields.size(); ++i) {
    const bool install = fields[i].starts_with('+');
    if ((!install && !fields[i].starts_with('-')) || !is_possible(fields[i].substr(1), version)) {
      fail_damaged("the journal has the impossible entry {}", quote(fields[i]));
    }
    (install ? journal.installs : journal.removals).emplace_back(fields[i].substr(1));
  }
  return journal;
}

std::string JournalRecord::serialize() const {
  // Earlier releases can complete the usual kind.
  const bool has_paths =
      std::ranges::any_of(installs, is_nested) || std::ranges::any_of(removals, is_nested);
  std::string text = std::string(kMagic).append(has_paths ? kVersionWithPaths : kVersionWithNames) +
                     '\0' + staging + '\0';
  for (const std::string& name : installs) text += '+' + name + '\0';
  for (const std::string& name : removals) text += '-' + name + '\0';
  return text + "end" + '\0';
}

}  // namespace ckpt
