#include "check/safety/allow_list.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/findings.h"
#include "ckpt/files.h"
#include "ckpt/suggestion.h"
#include "model/glob.h"
#include "storage/path.h"

namespace ckpt {
namespace {

// A dotted name can get from any module to any other, through what that has imported. So a wildcard
// covers it only if it reads like a class inside a class.
bool stays_in_module(const Global& global) {
  const std::vector<std::string_view> parts = split(global.name, '.');
  return parts.size() <= 1 || std::ranges::all_of(parts, [](std::string_view part) {
           const std::string_view word = part.substr(part.starts_with('_') ? 1 : 0);
           return !word.empty() && word[0] >= 'A' && word[0] <= 'Z';
         });
}

Finding allowable(std::string name, const std::string& message) {
  Finding finding{"unsafe", std::move(name), message};
  set_hint(finding,
           say("if you trust one of these, {} lets it pass", Setting(Option::allow, "NAME")));
  return finding;
}

}  // namespace

AllowList::AllowList(std::vector<std::string> globs)
    : globs_(std::move(globs)), matched_(globs_.size()) {}

template <class Covers>
bool AllowList::any_covers(const Covers& covers) {
  bool any = false;
  for (std::size_t i = 0; i < globs_.size(); ++i) {
    if (covers(globs_[i])) matched_[i] = any = true;
  }
  return any;
}

bool AllowList::allows(const Global& global) {
  const std::string name = global.dotted();
  const bool stays = stays_in_module(global);
  return any_covers([&](const std::string& glob) {
    return glob == name || glob == "*" || (stays && glob_matches(glob, name));
  });
}

// A pattern that is meant for a package's classes must not let code pass.
bool AllowList::allows_file(const std::string& path) {
  return any_covers([&](const std::string& glob) {
    return !glob.ends_with('*') &&
           (glob_matches(glob, path) || glob_matches(glob, base_name(path)));
  });
}

void AllowList::judge_globals(const std::string& path, const Exposure& exposure,
                              std::vector<Finding>& findings) {
  using Use = Exposure::Use;
  std::vector<std::string> fetched;
  for (const auto& [global, use] : exposure.globals) {
    if (use == Use::attribute && !allows(global)) fetched.push_back(global.dotted());
  }
  for (const auto& [global, use] : exposure.globals) {
    if (allows(global) || use < Use::fetches || (use == Use::fetches && fetched.empty())) continue;
    std::string message = fmt::format("loading {} could call it", printable(without_secrets(path)));
    if (use == Use::fetches) message += ", to get " + quote_some(fetched);
    findings.push_back(allowable(global.dotted(), message));
    constexpr std::size_t kMostSuggested = 1000;
    if (refused_.size() < kMostSuggested) refused_.insert(global.dotted());
    if (use != Use::fetches) continue;
    set_hint(findings.back(),
             say("getattr can reach any function, so give {} only what it gets", Option::allow));
  }
}

std::vector<Finding> AllowList::judge(const std::string& path, const Exposure& exposure) {
  std::vector<Finding> findings;
  const std::string shown = printable(without_secrets(path));
  if (!exposure.unread.empty())
    findings.push_back(
        {"unsafe", "", fmt::format("{} cannot be judged: {}", shown, exposure.unread)});
  for (const std::string_view program : exposure.programs) {
    if (!any_covers([&](const std::string& glob) { return glob == program; }))
      findings.push_back(allowable(std::string(program), shown + " holds a program"));
  }
  if (exposure.has_python_code && !allows_file(path))
    findings.push_back(allowable(base_name(path), shown + " holds code that Python can import"));
  if (!exposure.archive_kind.empty() && !allows_file(path)) {
    findings.push_back(allowable(
        base_name(path), fmt::format("{} cannot be judged: it is {}, and may hold a pickle", shown,
                                     exposure.archive_kind)));
  }
  judge_globals(path, exposure, findings);
  return findings;
}

std::vector<Warning> AllowList::unmatched() const {
  std::vector<Warning> warnings;
  for (std::size_t i = 0; i < globs_.size(); ++i) {
    if (matched_[i]) continue;
    Message message = say("{} matches nothing", Setting(Option::allow, quote(globs_[i])));
    const std::string question = did_you_mean(globs_[i], {refused_.begin(), refused_.end()});
    if (!question.empty()) message += "; " + question;
    warnings.push_back(make_warning("unmatched", globs_[i], message));
  }
  return warnings;
}

}  // namespace ckpt
