#include "cli/spelling.h"

#include <algorithm>

namespace ckpt::app {

std::string as_flag(const Setting& setting) {
  std::string flag(
      to_string(setting.option == Option::input_program ? Option::program : setting.option));
  std::replace(flag.begin(), flag.end(), '_', '-');
  return "--" + flag + (setting.value.empty() ? "" : " " + setting.value);
}

std::string with_flags(const std::string& text, const Wording& wording) {
  return wording.empty() ? text : spell(wording, as_flag);
}

}  // namespace ckpt::app
