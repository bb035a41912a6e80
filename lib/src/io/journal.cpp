#include "io/journal.h"

#include <cerrno>

#include "io/file_system.h"
#include "io/folders.h"
#include "io/input_file.h"
#include "io/path.h"
#include "model/error.h"
#include "model/text.h"

namespace ckpt {
namespace {

// Fields end with NUL, the one byte that no file name holds.
constexpr std::string_view kMagic = "ckpt-journal ";
constexpr std::string_view kVersion = "1";

Journal parse(std::string_view text) {
  const auto fields = split(text, '\0');
  if (!fields[0].starts_with(kMagic)) fail_damaged("this is not a journal of ckpt's");
  if (fields[0].substr(kMagic.size()) != kVersion) {
    fail_unsupported(
        "this journal was left by a newer ckpt, which must be used to read the folder");
  }
  if (fields.size() < 4 || fields[fields.size() - 2] != "end" ||
      !fields[1].starts_with(kStagingPrefix) || !file_name_problem(fields[1]).empty()) {
    fail_damaged("the journal of an interrupted save is incomplete");
  }
  Journal journal{std::string(fields[1]), {}, {}};
  for (std::size_t i = 2; i + 2 < fields.size(); ++i) {
    const bool install = fields[i].starts_with('+');
    if ((!install && !fields[i].starts_with('-')) ||
        !file_name_problem(fields[i].substr(1)).empty()) {
      fail_damaged("the journal has the impossible entry {}", quote(fields[i]));
    }
    (install ? journal.installs : journal.removals).emplace_back(fields[i].substr(1));
  }
  return journal;
}

void move(const std::string& from, const std::string& to, const std::string& shown) {
  if (file_system().rename(from, to, 0) != 0) fail_system("rename", shown, errno);
}

}  // namespace

std::string Journal::serialize() const {
  std::string text = std::string(kMagic).append(kVersion) + '\0' + staging + '\0';
  for (const std::string& name : installs) text += '+' + name + '\0';
  for (const std::string& name : removals) text += '-' + name + '\0';
  return text + "end" + '\0';
}

std::optional<Journal> Journal::load(const std::string& folder) {
  const std::string path = join_path(folder, kJournalName);
  if (!entry_exists(path) || is_a_strangers(path)) return std::nullopt;
  try {
    return parse(read_text_file(path));
  } catch (const Error& error) {
    if (!entry_exists(path)) return std::nullopt;  // Its writer finished just now.
    rethrow_at(error, path, {});
  }
}

void Journal::apply(const std::string& folder) const {
  const std::string fresh = join_path(folder, staging + "/new");
  const std::string old = join_path(folder, staging + "/old");
  make_folders(old);
  const auto displace = [&](const std::string& name) {
    const std::string target = join_path(folder, name);
    if (entry_exists(target)) move(target, join_path(old, name), target);
  };
  for (const std::string& name : removals) displace(name);
  for (const std::string& name : installs) {
    if (!entry_exists(join_path(fresh, name))) continue;
    displace(name);
    move(join_path(fresh, name), join_path(folder, name), join_path(folder, name));
  }
}

void Journal::undo(const std::string& folder) const {
  const std::string fresh = join_path(folder, staging + "/new");
  const std::string old = join_path(folder, staging + "/old");
  const auto restore = [&](const std::string& name) {
    const std::string target = join_path(folder, name);
    if (entry_exists(join_path(old, name))) move(join_path(old, name), target, target);
  };
  for (const std::string& name : installs) {
    const std::string target = join_path(folder, name);
    if (!entry_exists(join_path(fresh, name))) move(target, join_path(fresh, name), target);
    restore(name);
  }
  for (const std::string& name : removals) restore(name);
}

}  // namespace ckpt
