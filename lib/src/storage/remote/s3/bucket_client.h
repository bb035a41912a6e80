#pragma once

#include <functional>
#include <memory>
#include <string>

#include "storage/remote/s3/account.h"
#include "storage/remote/s3/answer.h"
#include "storage/remote/s3/signer.h"

namespace ckpt::s3 {

/// A request to a bucket, before it is addressed and signed.
struct Call {
  http::Request request = {};
  std::string key = {};  ///< Empty for the bucket itself.
  Query query = {};
  std::string_view root = {};  ///< Of the document that a success brings, if any.
  /// Is given each success, and may find it malformed.
  std::function<void(Answer&)> check = {};
  /// The body is covered by a CRC-32 if the store takes one, and else by its signed SHA-256.
  bool wants_checksum = false;
};

/// Makes the requests to one bucket. A refusal is returned, not thrown.
class BucketClient {
 public:
  BucketClient(std::shared_ptr<Account> account, std::string bucket);

  const std::string& bucket() const { return bucket_; }
  const Account& account() const { return *account_; }
  BucketFacts& facts() const { return facts_; }
  unsigned most_attempts() const { return account_->settings().most_attempts; }
  bool sends_crc() const { return account_->settings().sends_crc && !facts_.refuses_crc; }
  std::string url_of(const std::string& key) const;

  /// Retries what may pass.
  Answer send(const Call& call) const;
  /// Sends it again only to put right the region, expired keys or the kind of checksum.
  Answer attempt(const Call& call) const;

  /// Throws an I/O error such as "URL: cannot ACTION: CAUSE".
  [[noreturn]] void fail_to(std::string_view action, const std::string& key,
                            const Answer& answer) const;

 private:
  Answer exchange(const Call& call, const AccessKeys& keys, const std::string& region,
                  bool with_crc) const;

  std::shared_ptr<Account> account_;
  std::string bucket_;
  BucketFacts& facts_;
};

}  // namespace ckpt::s3
