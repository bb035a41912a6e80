// /proc/self/cgroup has a line "ID:CONTROLLERS:PATH" for each hierarchy, with no controllers for
// version 2. /proc/self/mountinfo says which part of a hierarchy is mounted where: a container
// often sees only its own group. See cgroups(7) and proc_pid_mountinfo(5).
#include "storage/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "base/text.h"

namespace ckpt {
namespace {

constexpr std::uint64_t kNoLimit = std::numeric_limits<std::uint64_t>::max();

std::vector<std::string> lines_of(const std::string& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

std::uint64_t limit_in(const std::string& path, std::string_view label = "") {
  for (const std::string& line : lines_of(path)) {
    if (!line.starts_with(label)) continue;
    const auto bytes = parse_integer(trim(std::string_view(line).substr(label.size())));
    if (bytes && *bytes > 0) return static_cast<std::uint64_t>(*bytes);
  }
  return kNoLimit;
}

bool lists_memory(std::string_view names) {
  const auto listed = split(names, ',');
  return std::find(listed.begin(), listed.end(), "memory") != listed.end();
}

// The kernel writes a space or a backslash in a mount's paths as three octal digits.
std::string unescaped(std::string_view field) {
  std::string path;
  for (std::size_t at = 0; at < field.size(); ++at) {
    if (field[at] == '\\' && at + 3 < field.size()) {
      path += static_cast<char>((field[at + 1] - '0') * 64 + (field[at + 2] - '0') * 8 +
                                (field[at + 3] - '0'));
      at += 3;
    } else {
      path += field[at];
    }
  }
  return path;
}

std::string own_group(const std::string& root, bool version2) {
  for (const std::string& line : lines_of(root + "/proc/self/cgroup")) {
    const auto fields = split(line, ':');
    if (fields.size() >= 3 && (version2 ? fields[1].empty() : lists_memory(fields[1])))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return {};
}

// `group` is empty or starts with a slash.
std::uint64_t tightest_up_from(const std::string& mount, std::string group, bool version2) {
  // Version 1 also tells of the parents that are not mounted.
  std::uint64_t limit =
      version2 ? kNoLimit : limit_in(mount + group + "/memory.stat", "hierarchical_memory_limit ");
  for (;; group.resize(group.rfind('/'))) {
    limit = std::min(
        limit, limit_in(mount + group + (version2 ? "/memory.max" : "/memory.limit_in_bytes")));
    if (group.empty()) return limit;
  }
}

}  // namespace

std::uint64_t memory_limit(const std::string& root) {
  std::uint64_t limit = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) *
                        static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  for (const std::string& line : lines_of(root + "/proc/self/mountinfo")) {
    const auto fields = split(line, ' ');
    const auto dash = std::find(fields.begin(), fields.end(), "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool version2 = dash[1] == "cgroup2";
    if (!version2 && (dash[1] != "cgroup" || !lists_memory(dash[3]))) continue;
    const std::string top = without_suffix(unescaped(fields[3]), "/");
    const std::string group = own_group(root, version2);
    if (!(group + "/").starts_with(top + "/")) continue;
    limit = std::min(
        limit, tightest_up_from(root + unescaped(fields[4]), group.substr(top.size()), version2));
  }
  return limit;
}

}  // namespace ckpt
