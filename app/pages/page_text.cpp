#include "pages/page_text.h"

#include "ckpt/files.h"
#include "ckpt/text.h"
#include "cli/spelling.h"
#include "pages/pages.h"

namespace ckpt::app {
namespace {

// Both are in assets/page.html. The mark must stay the same, or older pages are no longer replaced.
constexpr std::string_view kPageMark = "<!doctype html>\n<!-- A page that ckpt wrote. -->";
constexpr std::string_view kDataPlace = "{DATA}";

}  // namespace

void require_page_target(const std::string& path) {
  const std::string head = start_of_replaced_file(path, kPageMark.size());
  if (!head.empty() && head != kPageMark) {
    throw Error(ErrorKind::usage,
                "already exists and is not a page that ckpt wrote, so --html does not replace it",
                path);
  }
}

PageText::PageText(std::string_view page_template, const std::vector<std::string>& paths,
                   const std::vector<std::string>& sentences, const commands::Report& report)
    : text_(page_template.substr(0, page_template.find(kDataPlace))),
      rest_(page_template.substr(text_.size() + kDataPlace.size())) {
  text_ += R"({"paths":[)";
  for (const std::string& path : paths) add(without_secrets(path));
  begin_list("sentences");
  for (const std::string& sentence : sentences) add(sentence);
  begin_list("warnings");
  for (const Warning& warning : report.warnings) add(with_flags(warning.message, warning.wording));
}

void PageText::begin_list(std::string_view key) {
  text_.append("],\n\"").append(key).append("\":[");
}

std::string PageText::finish() && {
  text_.append("]}").append(rest_);
  return std::move(text_);
}

void PageText::separate() {
  if (text_.back() != '[') text_ += ',';
}

void PageText::add(std::string_view text) {
  separate();
  // Only with a '<' could it end the element that holds the data.
  for (const char c : json_string(printable(text)))
    c == '<' ? text_.append("\\u003c") : text_.append(1, c);
}

void PageText::add(double number) {
  separate();
  text_ += json_number(number);
}

void PageText::add(std::uint64_t number) {
  separate();
  text_ += std::to_string(number);
}

}  // namespace ckpt::app
