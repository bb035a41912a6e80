#include "storage/remote/s3/remove_objects.h"

#include <fmt/format.h>

#include "base/bytes.h"
#include "storage/remote/s3/object_keys.h"

namespace ckpt::s3 {
namespace {

void remove_one(const BucketClient& client, const std::string& key) {
  const Answer answer = client.send({.request = {.method = "DELETE"}, .key = key});
  if (!answer.is_ok() && answer.code != "NoSuchKey") client.fail_to("remove", key, answer);
}

// Returns the keys that may still be there. Their own requests retry, or say what is wrong.
std::vector<std::string> remove_batch(const BucketClient& client, std::vector<std::string> keys) {
  std::string body = R"(<Delete xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)";
  for (const std::string& key : keys)
    body += fmt::format("<Object><Key>{}</Key></Object>", xml_escaped(key));
  body += "</Delete>";
  const Answer answer = client.send({.request = {.method = "POST",
                                                 .headers = {{"Content-Type", "application/xml"}},
                                                 .body = bytes_of(body)},
                                     .query = {{"delete", ""}},
                                     .root = "DeleteResult",
                                     .wants_checksum = true});
  if (answer.may_pass()) client.fail_to("remove", keys.front(), answer);
  if (!answer.is_ok()) {
    // Some stores have no batches, and older ones want an MD5 with them.
    client.facts().refuses_batch_removal = true;
    return keys;
  }
  for (const http::XmlElement& entry : answer.document->children) {
    if (entry.name == "Deleted") std::erase(keys, entry.text_of("Key"));
  }
  return keys;
}

}  // namespace

void remove_objects(const BucketClient& client, std::span<const std::string> keys) {
  std::vector<std::string> batch;
  for (const std::string& key : keys) {
    // No such object is there, and the empty key would mean the bucket.
    if (!flaw_of_key(key).empty()) continue;
    if (fits_in_xml(key)) {
      batch.push_back(key);
    } else {
      remove_one(client, key);
    }
  }
  if (batch.size() > 1 && !client.facts().refuses_batch_removal)
    batch = remove_batch(client, std::move(batch));
  for (const std::string& key : batch) remove_one(client, key);
}

}  // namespace ckpt::s3
