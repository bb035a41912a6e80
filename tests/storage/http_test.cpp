#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/text.h"
#include "runtime/job.h"
#include "storage/local/descriptor.h"
#include "storage/remote/http/plumbing.h"
#include "storage/remote/http/range_headers.h"
#include "storage/remote/http/retry.h"
#include "storage/remote/http/url.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

bool has_network_module() {
  try {
    return !http::sha256("").empty();
  } catch (const Error&) {
    return false;
  }
}

http::Response answer_with(int status, http::Headers headers) {
  http::Response response;
  response.status = status;
  response.headers = std::move(headers);
  return response;
}

/// Answers each request on loopback with the number of its connection.
class CountingServer {
 public:
  CountingServer() : listener_(::socket(AF_INET, SOCK_STREAM, 0), "the listener") {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    REQUIRE(::bind(listener_.number(), reinterpret_cast<sockaddr*>(&address), size) == 0);
    REQUIRE(::listen(listener_.number(), 16) == 0);
    ::getsockname(listener_.number(), reinterpret_cast<sockaddr*>(&address), &size);
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    acceptor_ = std::thread([this] { accept_all(); });
  }
  CountingServer(const CountingServer&) = delete;
  CountingServer& operator=(const CountingServer&) = delete;
  ~CountingServer() {
    ::shutdown(listener_.number(), SHUT_RDWR);
    acceptor_.join();
  }

  std::string ask() const { return http::send({.url = url_, .use_proxy = false}).body; }

 private:
  static void answer_all(int socket, std::size_t number) {
    const std::string body = std::to_string(number);
    const std::string answer =
        "HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body;
    char request[4096];
    while (::recv(socket, request, sizeof request, 0) > 0)
      ::send(socket, answer.data(), answer.size(), MSG_NOSIGNAL);
  }

  void accept_all() const {
    std::vector<Descriptor> sockets;
    std::vector<std::jthread> threads;
    for (int socket = 0; (socket = ::accept(listener_.number(), nullptr, nullptr)) >= 0;) {
      sockets.emplace_back(socket, "a connection");
      threads.emplace_back(answer_all, socket, sockets.size());
    }
    for (const Descriptor& socket : sockets) ::shutdown(socket.number(), SHUT_RDWR);
  }

  Descriptor listener_;
  std::string url_;
  std::thread acceptor_;
};

bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(20);
    ::_exit(check() ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace

TEST_CASE("A Content-Range is taken only if it makes sense") {
  const auto range = http::parse_content_range("bytes 5-9/5000000000");
  REQUIRE(range);
  CHECK((range->start == 5 && range->size == 5 && range->total == std::uint64_t{5'000'000'000}));
  CHECK(!http::parse_content_range("Bytes 0-0/*").value().total);
  CHECK(http::parse_content_range("bytes */7").value().size == 0);
  for (const char* wrong : {"", "bytes", "bytes */*", "bytes 5-4/9", "bytes 0-9/9", "bytes -1-2/9",
                            "items 0-1/9", "bytes 0-1/9/9", "bytes 0-1/99999999999999999999"}) {
    INFO(wrong);
    CHECK(!http::parse_content_range(wrong));
  }
}

TEST_CASE("JSON from a server keeps its numbers exact, and is bounded") {
  const auto tree =
      http::parse_json_tree(R"([{"size": 9007199254740993, "lfs": {"oid": "\u00e9"}}, 1])");
  REQUIRE(tree);
  REQUIRE(tree->children.size() == 2);
  CHECK(tree->children[0].text_of("size") == "9007199254740993");
  CHECK(tree->children[0].child("lfs")->text_of("oid") == "é");
  CHECK(tree->children[1].name.empty());
  CHECK(http::parse_flat_json(R"({"a": true, "b": null, "c": 1.50})").value() ==
        std::map<std::string, std::string>{{"a", "true"}, {"b", ""}, {"c", "1.50"}});
  CHECK(!http::parse_flat_json("[]"));
  for (const std::string& wrong :
       {std::string(), std::string("{} {}"), std::string(99, '[') + std::string(99, ']')})
    CHECK(!http::parse_json_tree(wrong));
}

TEST_CASE("XML from a server is whole, shallow and without entities of its own") {
  SKIP_UNLESS(has_network_module(), "there is no network module");
  const auto root =
      http::parse_xml(" \n<?xml version='1.0'?><s:A xmlns:s='x'><B>&#34;a&amp;</B></s:A>");
  REQUIRE(root);
  CHECK(root->name == "A");
  CHECK(root->text_of("B") == "\"a&");
  std::string deep = "<a/>";
  for (int level = 0; level < 40; ++level) deep.insert(0, "<a>").append("</a>");
  for (const char* wrong :
       {"", "<A><B></B>", "<A/><A/>", "<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>", deep.c_str()})
    CHECK(!http::parse_xml(wrong));
}

TEST_CASE("Digests and encodings give the published results") {
  SKIP_UNLESS(has_network_module(), "there is no network module");
  CHECK(to_hex(http::sha256({})).starts_with("e3b0c44298fc1c14"));
  CHECK(
      to_hex(http::hmac_sha256("Jefe", "what do ya want for nothing?")).starts_with("5bdcc146bf"));
  CHECK(http::base64("fooba") == "Zm9vYmE=");
  CHECK(http::base64("").empty());
  const std::string odd("a-._~ /+%\0\xff", 11);
  CHECK(http::percent_encoded(odd) == "a-._~%20%2F%2B%25%00%FF");
  CHECK(http::percent_decoded(http::percent_encoded(odd)) == odd);
}

TEST_CASE("URLs are resolved as a browser does, and shown without secrets") {
  SKIP_UNLESS(has_network_module(), "there is no network module");
  const std::string base = "https://me:secret@Host.test/a/b?key=secret#c";
  CHECK(http::origin_of(base) == "https://host.test:443");
  CHECK(http::origin_of("ftp://host.test/").empty());
  CHECK(http::without_secrets(base) == "https://Host.test/a/b");
  CHECK(http::resolve_url(base, "//other.test:8/x?y=%2F") == "https://other.test:8/x?y=%2F");
  CHECK(http::resolve_url("http://a.test/b/c/d?e", "../f g") == "http://a.test/b/f%20g");
}

TEST_CASE("A server says how long to wait in one of three ways") {
  SKIP_UNLESS(has_network_module(), "there is no network module");
  const auto wait = [](int status, http::Headers headers) {
    return http::wait_asked_by(answer_with(status, std::move(headers))).count();
  };
  CHECK(wait(503, {{"retry-after", "7"}}) == 7);
  CHECK(wait(503, {{"retry-after", "Mon, 01 Jan 2024 00:01:00 GMT"},
                   {"date", "Mon, 01 Jan 2024 00:00:15 GMT"}}) == 45);
  CHECK(wait(429, {{"ratelimit", R"("api";r=0;t=55)"}}) == 55);
  // The Hub sends that header with every answer.
  CHECK(wait(500, {{"ratelimit", R"("api";r=9;t=55)"}}) == 0);
  CHECK(wait(503, {{"retry-after", "-3"}}) == 0);
  CHECK(wait(503, {{"retry-after", "soon"}}) == 0);
}

TEST_CASE("Attempts run out, unless bytes arrive in between") {
  const http::Response failed = answer_with(500, {});
  http::Backoff backoff(2);
  CHECK(backoff.wait_after(failed));
  CHECK(!backoff.wait_after(failed));
  backoff.note_progress();
  CHECK(backoff.wait_after(failed));

  const JobScope scope = JobScope::for_winding_up();
  http::Backoff hurried;
  while (hurried.wait_after(answer_with(500, {{"retry-after", "300"}}))) continue;
  CHECK(hurried.attempts() == 3);
}

TEST_CASE("A forked child makes its own connections, even while other threads are in requests") {
  SKIP_UNLESS(has_network_module(), "there is no network module");
  const CountingServer server;
  CHECK(server.ask() == "1");
  CHECK(holds_in_child([&] { return server.ask() == "2" && server.ask() == "2"; }));
  CHECK(server.ask() == "1");

  // A sanitizer's own allocator may be locked for good in such a child.
  if (::dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") != nullptr) return;
  std::atomic<int> failures = 0;
  {
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) failures += server.ask().empty() ? 1 : 0;
    });
    for (int count = 0; count < 10; ++count)
      CHECK(holds_in_child([&] { return !server.ask().empty(); }));
  }
  CHECK(failures == 0);
}

}  // namespace ckpt::test
