#include "storage/remote/s3/credentials/fields.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/s3/configuration.h"
#include "storage/remote/s3/timestamps.h"

namespace ckpt::s3 {

bool is_plain_word(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c > ' ' && c <= '~'; });
}

AccessKeys checked_keys(AccessKeys keys) {
  if (keys.id.empty()) fail(ErrorKind::io, "the keys from {} lack the access key id", keys.origin);
  if (keys.secret.empty())
    fail(ErrorKind::io, "the keys from {} lack the secret access key", keys.origin);
  if (!is_plain_word(keys.id) || !is_plain_word(keys.token)) {
    fail(ErrorKind::io, "the {} from {} has a space, a line break or another stray character",
         is_plain_word(keys.id) ? "session token" : "access key id", keys.origin);
  }
  return keys;
}

AccessKeys keys_in_json(std::string_view text, const std::string& token_name, std::string origin) {
  auto fields = http::parse_flat_json(text);
  if (!fields) fail(ErrorKind::io, "the answer of {} is not a JSON object", origin);
  if (fields->contains("Version") && (*fields)["Version"] != "1")
    fail(ErrorKind::io, "the answer of {} has a Version other than 1", origin);
  const std::optional<WallTime> expiry = expiry_in((*fields)["Expiration"], origin);
  return checked_keys({(*fields)["AccessKeyId"], (*fields)["SecretAccessKey"],
                       (*fields)[token_name], std::move(origin), expiry});
}

std::optional<WallTime> expiry_in(std::string_view text, const std::string& origin) {
  const std::optional<WallTime> expiry = parse_timestamp(text);
  if (!expiry && !text.empty())
    fail(ErrorKind::io, "the keys from {} have an Expiration that is no ISO 8601 time", origin);
  return expiry;
}

std::string read_token_file(const std::string& path, std::string_view setting) {
  std::string token;
  try {
    token = trim(read_local_text(path));
  } catch (const Error& error) {
    fail(ErrorKind::io, "{} names {}: {}", setting, quote(path), cause_of(error));
  }
  if (token.empty()) fail(ErrorKind::io, "{} names {}, which is empty", setting, quote(path));
  return token;
}

}  // namespace ckpt::s3
