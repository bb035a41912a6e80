#include "storage/remote/hub/hub_settings.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "storage/location.h"
#include "storage/opened_files.h"
#include "storage/path.h"
#include "storage/remote/http/url.h"
#include "storage/text_file.h"
#include "storage/url_text.h"

namespace ckpt {
namespace {

std::string hub_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value != nullptr ? value : ""));
}

bool is_switched_on(const char* name) {
  const std::string value = lowercase(hub_variable(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// Empty if there is no home to look in.
std::string token_path() {
  std::string path = hub_variable("HF_TOKEN_PATH");
  if (path.empty()) {
    std::string cache = hub_variable("XDG_CACHE_HOME");
    if (cache.empty()) cache = "~/.cache";
    const std::string home = hub_variable("HF_HOME");
    path = join_path(home.empty() ? join_path(cache, "huggingface") : home, "token");
  }
  if (!path.starts_with("~/")) return path.starts_with('/') ? path : "./" + path;
  const std::string home = hub_variable("HOME");
  return home.empty() ? "" : join_path(home, path.substr(2));
}

std::string token_in_file(const std::string& path) {
  const OpenedFiles hidden;  // It is no part of the checkpoint that is being opened.
  try {
    if (!exists_at(path)) return {};
    std::string text = read_text_file(path);
    std::ranges::replace(text, '\r', '\n');
    for (const std::string_view line : split(text, '\n')) {
      if (!trim(line).empty() && !trim(line).starts_with('#')) return std::string(trim(line));
    }
    return {};
  } catch (const Error& error) {
    fail(ErrorKind::io, "cannot use the token in {}: {}", printable(path), cause_of(error));
  }
}

void find_token(HubSettings& settings) {
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    settings.token = hub_variable(name);
    settings.token_source = name;
    if (!settings.token.empty()) return;
  }
  const std::string path = token_path();
  settings.token = token_in_file(path);
  settings.token_source = printable(path);
}

}  // namespace

// A usage error would be taken to mean that the location is no path, so these are I/O errors.
HubSettings read_hub_settings() {
  if (is_switched_on("HF_HUB_OFFLINE")) {
    fail(ErrorKind::io,
         "HF_HUB_OFFLINE is set, so the Hub is not asked; unset it, or name a downloaded folder");
  }
  const std::string endpoint = hub_variable("HF_ENDPOINT");
  HubSettings settings{endpoint.empty() ? "https://huggingface.co"
                                        : without_trailing_slashes(endpoint)};
  if (store_kind(settings.endpoint) != StoreKind::web ||
      settings.endpoint.find_first_of("?#") != std::string::npos ||
      http::origin_of(settings.endpoint).empty())
    fail(ErrorKind::io, "HF_ENDPOINT is not a URL such as https://huggingface.co");
  if (!is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) find_token(settings);
  if (!std::ranges::all_of(settings.token, [](char each) { return each > ' ' && each <= '~'; })) {
    fail(ErrorKind::io, "the token in {} holds a space or another character that no token has",
         settings.token_source);
  }
  return settings;
}

}  // namespace ckpt
