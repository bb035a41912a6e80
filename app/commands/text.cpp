#include "ckpt/text.h"

#include <fmt/format.h>

#include "commands/commands.h"

namespace ckpt::app {

Exit print_text(std::string_view text, Console& console) {
  if (!console.json()) {
    console.out().write(text);
    return Exit::success;
  }
  // The library has no report for what only the command line knows.
  console.out().line(fmt::format(R"({{
  "schema": 1,
  "text": {},
  "warnings": [],
  "ok": true
}})",
                                 json_string(text)));
  return Exit::success;
}

}  // namespace ckpt::app
