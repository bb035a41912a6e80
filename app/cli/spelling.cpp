#include "cli/spelling.h"

#include <algorithm>

namespace ckpt::app {
namespace {

void respell(std::string& text, const Wording& wording) {
  if (!wording.empty()) text = spell(wording, as_flag);
}

}  // namespace

std::string as_flag(const Setting& setting) {
  std::string flag(
      to_string(setting.option == Option::input_program ? Option::program : setting.option));
  std::replace(flag.begin(), flag.end(), '_', '-');
  return "--" + flag + (setting.value.empty() ? "" : " " + setting.value);
}

void spell_as_flags(Warning& warning) {
  respell(warning.message, warning.wording);
}

void spell_as_flags(Finding& finding) {
  respell(finding.message, finding.wording);
  respell(finding.hint, finding.hint_wording);
}

void spell_as_flags(Decision& decision) {
  respell(decision.reason, decision.wording);
}

}  // namespace ckpt::app
