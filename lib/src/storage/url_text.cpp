#include "storage/url_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace ckpt {
namespace {

std::size_t end_of_segment(std::string_view url, std::size_t start) {
  return std::min(url.find('/', start), url.size());
}

std::size_t hub_top_size(std::string_view url, std::size_t start) {
  std::size_t end = end_of_segment(url, start);
  const std::string_view first = url.substr(start, end - start);
  if (first == "datasets" || first == "spaces" || first == "models")
    end = end_of_segment(url, end + 1);
  end = end_of_segment(url, end + 1);
  // The Hub's own references are the only revisions whose slashes need no escape.
  const std::string_view rest = url.substr(end);
  if (url.substr(0, end).ends_with("@refs") &&
      (rest.starts_with("/pr/") || rest.starts_with("/convert/")))
    end = end_of_segment(url, end_of_segment(url, end + 1) + 1);
  return end;
}

std::string unescaped_except(std::string_view text, std::string_view kept) {
  std::string plain;
  while (!text.empty()) {
    const bool is_escape = text[0] == '%' && text.size() > 2;
    const std::string byte = is_escape ? from_hex(lowercase(text.substr(1, 2))).value_or("") : "";
    const bool is_undone = !byte.empty() && kept.find(byte) == std::string_view::npos;
    plain += is_undone ? byte[0] : text[0];
    text.remove_prefix(is_undone ? 3 : 1);
  }
  return plain;
}

}  // namespace

StoreKind store_kind(std::string_view path) {
  // Each of a million local paths comes here.
  const std::size_t colon = path.substr(0, 6).find(':');
  if (colon == std::string_view::npos || !path.substr(colon).starts_with("://"))
    return StoreKind::local;
  const std::string scheme = lowercase(path.substr(0, colon));
  if (scheme == "s3") return StoreKind::s3;
  if (scheme == "hf") return StoreKind::hub;
  return scheme == "http" || scheme == "https" ? StoreKind::web : StoreKind::local;
}

std::size_t store_top_size(std::string_view url) {
  const std::size_t start = url.find("://") + 3;
  return store_kind(url) == StoreKind::hub ? hub_top_size(url, start) : end_of_segment(url, start);
}

std::string escaped_path(std::string_view path) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~/";
  std::string escaped;
  for (const char each : path) {
    if (kPlain.find(each) != std::string_view::npos) {
      escaped += each;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<unsigned char>(each));
    }
  }
  return escaped;
}

std::string unescaped(std::string_view text) {
  return unescaped_except(text, {});
}

std::string unescaped_name(std::string_view name) {
  return unescaped_except(name, std::string_view("/\0", 2));
}

}  // namespace ckpt
