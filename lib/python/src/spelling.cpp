#include "spelling.h"

#include <algorithm>

#include "names.h"

namespace ckpt::python {
namespace {

// Nothing for a word in capitals, which stands for the caller's choice.
std::string quoted(const std::string& value) {
  const bool is_choice =
      std::none_of(value.begin(), value.end(), [](char c) { return c >= 'a' && c <= 'z'; });
  return is_choice ? "" : value.starts_with('\'') ? value : '"' + value + '"';
}

}  // namespace

std::string as_keyword(const Setting& setting) {
  std::string keyword = std::string(to_string(setting.option)) + '=';
  const std::string& value = setting.value;
  switch (setting.option) {
    case Option::from:
    case Option::to: return "format=" + quoted(value);
    case Option::allow_unfinished:
    case Option::force:
    case Option::verify: return keyword + "True";
    case Option::protocol:
    case Option::global_dst_rank: return keyword + value;
    case Option::max_shard_size:
    case Option::optimizer:
    case Option::program:
    case Option::keep_last:
    case Option::keep_best: return keyword + quoted(value);
    case Option::metadata: {
      const std::size_t equals = value.find('=');
      if (equals == std::string::npos) return keyword;
      return keyword + '{' + quoted(value.substr(0, equals)) + ": " +
             quoted(value.substr(equals + 1)) + '}';
    }
    default: return {};
  }
}

std::string as_keyword_among(const Keywords& keywords, const Setting& setting) {
  const Option option = setting.option == Option::input_program ? Option::program : setting.option;
  const auto found = keywords.find(std::string(to_string(option)));
  if (found == keywords.end()) return {};
  const auto& [keyword, takes] = found->second;
  const std::string& value = setting.value;
  if (takes == Takes::nothing) return keyword + "=True";
  const bool as_it_is = takes == Takes::number || value.empty() || value.starts_with('\'');
  return keyword + '=' + (as_it_is ? value : '"' + value + '"');
}

nb::list messages_of(const std::vector<Warning>& warnings, const Spelling& spelling) {
  nb::list list;
  for (const Warning& warning : warnings) {
    const std::string message =
        warning.wording.empty() ? warning.message : spell(warning.wording, spelling);
    list.append(nb::make_tuple(warning.kind, to_str(message, "replace")));
  }
  return list;
}

}  // namespace ckpt::python
