#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "storage/remote/s3/account.h"
#include "storage/remote/s3/timestamps.h"
#include "support/helpers.h"

// Nothing here makes a request.

namespace ckpt::test {
namespace {

std::string bucket_url(const std::string& bucket, s3::IniSection variables,
                       std::string_view profile = "") {
  const s3::Endpoints endpoints(
      {std::move(variables), s3::parse_ini("[default]\n" + std::string(profile))}, "s3");
  return endpoints.of_bucket(bucket, endpoints.usual_region().value).url();
}

class AwsVariable {
 public:
  AwsVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    ::setenv(name, value.c_str(), 1);
  }
  AwsVariable(const AwsVariable&) = delete;
  AwsVariable& operator=(const AwsVariable&) = delete;
  ~AwsVariable() { old_ ? ::setenv(name_, old_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

// Its keys come from a shell script in that folder.
s3::Configuration with_key_script(const Scratch& folder, std::string_view script) {
  write_file(folder / "script", "cd \"$(dirname \"$0\")\"\n" + std::string(script));
  write_file(folder / "config", "[default]\ncredential_process = sh '" + folder / "script" + "'");
  return s3::Configuration{{{"AWS_CONFIG_FILE", folder / "config"},
                            {"AWS_EC2_METADATA_DISABLED", "true"},
                            {"HOME", folder.path()}}}
      .reread();
}

std::string keys_as_json(const std::string& id, const std::string& expiry) {
  return R"({"Version": 1, "SecretAccessKey": "s", "AccessKeyId": ")" + id +
         R"(", "Expiration": ")" + expiry + "\"}";
}

TEST_CASE("a bucket is in the host's name only where that works") {
  CHECK(bucket_url("models", {}) == "https://models.s3.us-east-1.amazonaws.com");
  CHECK(bucket_url("my.models", {}) == "https://s3.us-east-1.amazonaws.com/my.models");
  CHECK(bucket_url("Old_Name", {}) == "https://s3.us-east-1.amazonaws.com/Old_Name");
  CHECK(bucket_url("models", {}, "s3 =\n addressing_style = path\nregion = cn-north-1") ==
        "https://s3.cn-north-1.amazonaws.com.cn/models");
  CHECK(bucket_url("models", {{"AWS_USE_FIPS_ENDPOINT", "true"}}, "use_dualstack_endpoint=True") ==
        "https://models.s3-fips.dualstack.us-east-1.amazonaws.com");

  const s3::IniSection own = {{"AWS_ENDPOINT_URL", "HTTPS://Store.example:443/s3/"}};
  const std::string_view in_host = "s3 =\n addressing_style = virtual";
  CHECK(bucket_url("models", own) == "https://store.example/s3/models");
  CHECK(bucket_url("models", own, in_host) == "https://models.store.example/s3");
  CHECK(bucket_url("models", {{"AWS_ENDPOINT_URL", "http://[::1]:90"}}, in_host) ==
        "http://[::1]:90/models");
  CHECK(bucket_url("models", {}, "s3 =\n endpoint_url = http://a:80") == "http://a/models");
  CHECK(bucket_url("models", {},
                   "endpoint_url = http://a\nservices = own\n"
                   "[services own]\ns3 =\n\tendpoint_url = http://b/") == "http://b/models");
  CHECK(bucket_url("models", own, "ignore_configured_endpoint_urls = true") ==
        "https://models.s3.us-east-1.amazonaws.com");
}

TEST_CASE("STS has a host of its own for FIPS, except in GovCloud") {
  const s3::Endpoints sts({{{"AWS_USE_FIPS_ENDPOINT", "true"}}}, "sts");
  CHECK(sts.in_region("us-east-2").host == "sts-fips.us-east-2.amazonaws.com");
  CHECK(sts.in_region("us-gov-west-1").host == "sts.us-gov-west-1.amazonaws.com");
}

TEST_CASE("times are read in each form that sources of keys use") {
  for (const char* text :
       {"2024-02-29T23:59:01Z", "2024-02-29T23:59:01.123456+00:00", "2024-03-01T05:29:01+05:30",
        "2024-02-29 15:59:01-0800", "2024-02-29T23:59:01UTC", "2024-02-29T23:59:01"})
    CHECK(s3::compact_timestamp(s3::parse_timestamp(text).value()) == "20240229T235901Z");
  for (const char* text : {"", "soon", "2024-02-29", "2024-02-29T23:59:01 or so"})
    CHECK(!s3::parse_timestamp(text));
}

TEST_CASE("a process gets new S3 settings once its variables or files change") {
  const Scratch folder;
  const AwsVariable config("AWS_CONFIG_FILE", folder / "config");
  const AwsVariable credentials("AWS_SHARED_CREDENTIALS_FILE", folder / "none");
  const AwsVariable profile("AWS_PROFILE", "default");
  const AwsVariable region("AWS_REGION", "");
  const AwsVariable default_region("AWS_DEFAULT_REGION", "");
  const auto first = s3::Account::current();
  CHECK(s3::Account::current() == first);
  write_file(folder / "config", "[default]\nregion = one");
  CHECK(s3::Account::current()->region_of("b") == "one");
  const AwsVariable changed("AWS_REGION", "two");
  CHECK(s3::Account::current()->region_of("b") == "two");
}

TEST_CASE("keys that cannot be renewed serve until they expire") {
  const Scratch folder;
  s3::Account account(with_key_script(folder, "cat keys"));
  write_file(folder / "keys", keys_as_json("lasting", "2999-01-01T00:00:00Z"));
  const s3::AccessKeys lasting = account.keys();
  write_file(folder / "keys", "");
  CHECK(!account.replace_keys(lasting));
  CHECK(account.keys().id == "lasting");

  write_file(folder / "keys", keys_as_json("over", "2001-01-01T00:00:00Z"));
  CHECK(account.replace_keys(lasting));
  const s3::AccessKeys over = account.keys();
  write_file(folder / "config", "");
  CHECK_FAILS(account.replace_keys(over), "have expired, and it gives no new ones");
}

TEST_CASE("a forked child does not wait for its parent's search for keys") {
  const Scratch folder;
  // The first run lasts until a second one has begun.
  s3::Account account(
      with_key_script(folder,
                      "if mkdir first; then until [ -e second ]; do sleep 0.01; done; fi\n"
                      "touch second; cat keys"));
  write_file(folder / "keys", keys_as_json("id", ""));
  std::thread searching([&] { account.keys(); });
  while (::access((folder / "first").c_str(), F_OK) != 0) ::usleep(1000);
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::_exit(account.keys().id == "id" ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  write_file(folder / "second", "");
  searching.join();
  CHECK(status == 0);
}

}  // namespace
}  // namespace ckpt::test
