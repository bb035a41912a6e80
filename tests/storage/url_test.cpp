#include "ckpt/files.h"
#include "storage/location.h"
#include "storage/path.h"
#include "storage/remote/address.h"
#include "support/helpers.h"

namespace ckpt {
namespace {

TEST_CASE("the top of a store is its own parent, and has no name") {
  for (const std::string top : {"s3://bucket", "hf://org/repo", "hf://org/repo@refs/pr/1",
                                "hf://datasets/org/repo@refs/convert/parquet", "http://[::1]:8"}) {
    CAPTURE(top);
    CHECK(parent_of(top) == top);
    CHECK(parent_of(top + "/") == top);
    CHECK(base_name(top).empty());
    CHECK(parent_of(top + "/a") == top);
    CHECK(parent_of(top + "/a/b/") == top + "/a");
    CHECK(base_name(top + "/a/b/") == "b");
    CHECK(normal_path(top + "/a/b") == top + "/a/b");
    CHECK(address_of(top).key.empty());
    CHECK(address_of(top + "/a/b").key == "a/b");
  }
}

TEST_CASE("a name is literal text in every store") {
  for (const std::string folder : {"s3://bucket/a", "hf://org/repo/a", "http://127.0.0.1/a"}) {
    for (const std::string name : {"b c+d", "%41%2F", "?e=1#f", "g:h@i", "\xC3\xA9"}) {
      const std::string path = join_path(folder, name);
      CHECK(plain_url(path) == path);
      CHECK(parent_of(path) == folder);
      CHECK(base_name(path) == name);
      CHECK(address_of(path).key == "a/" + name);
    }
  }
}

TEST_CASE("dots and repeated slashes are part of a key in a bucket") {
  const std::string path = "s3://bucket/a/..//b";
  CHECK(normal_path(plain_url(path)) == path);
  CHECK(join_path(parent_of(path), base_name(path)) == path);
  CHECK(address_of(parent_of(path)).key == "a/../");
  CHECK(parent_of(parent_of(path)) == "s3://bucket/a/..");
}

TEST_CASE("a plain URL holds no secret, and differs for each") {
  const std::string bare = "http://127.0.0.1/a/b.pt";
  const std::string plain = plain_url("http://me:secret@127.0.0.1/a/b.pt?secret=1");
  CHECK(plain.find("secret") == std::string::npos);
  CHECK(without_secrets(plain) == bare);
  CHECK(plain_url(plain) == plain);
  CHECK(plain_url("http://me:secret@127.0.0.1/a/b.pt?secret=1") == plain);
  CHECK(plain_url("http://me:secret@127.0.0.1/a/b.pt?secret=2") != plain);
  CHECK(plain_url(bare) == bare);
  const std::string mark = plain.substr(0, plain.find('@'));
  CHECK_FAILS(plain_url(mark + "@127.0.0.2/a/b.pt"), "the whole URL");
}

TEST_CASE("only URLs lose their secrets") {
  CHECK(without_secrets("w=https://a:b@c@host:1/d@e?f#g") == "w=https://host:1/d@e");
  for (const char* text : {"s3://bucket/a?b#c@d", "hf://org/repo@v1/a?b", "file:///a?b", "a:/b?c",
                           "a@b?c", "https://[::1]/a@b", ""})
    CHECK(without_secrets(text) == text);
}

TEST_CASE("a malformed URL says what is wrong") {
  const std::pair<std::string, std::string> cases[] = {
      {"s3://", "the bucket is missing"},
      {"s3://a b/c", "not the name of a bucket"},
      {"s3://bucket//a", "two slashes"},
      {"hf://gpt2", "with its owner"},
      {"hf://datasets/squad", "with its owner"},
      {"hf://../repo", "with its owner"},
      {"hf://org/repo@", "must follow the @"},
      {"hf://org/repo/a/../..", "out of the repository"},
      {"http://a b/c", "not the name of a host"},
      {"gs://bucket/a", "does not know"},
      {"s3:/bucket/a", "lost a slash"},
  };
  for (const auto& each : cases) CHECK_FAILS(plain_path(each.first), each.second);
  CHECK_FAILS(local_path("s3://bucket/a"), "only a local path");
}

}  // namespace
}  // namespace ckpt
