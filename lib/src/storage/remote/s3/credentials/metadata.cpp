#include "storage/remote/s3/credentials/metadata.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/retry.h"
#include "storage/remote/s3/credentials/fields.h"
#include "storage/remote/s3/endpoint.h"

namespace ckpt::s3 {
namespace {

constexpr unsigned kMetadataAttempts = 3;

// A service that refuses for the moment is there, and gets further attempts. Silence gets only
// `attempts_in_silence`, since most machines have no such service.
http::Response ask_service(http::Request request, std::chrono::seconds time_limit,
                           unsigned attempts_in_silence) {
  request.body_limit = std::size_t{1} << 20;
  request.use_proxy = false;
  request.time_limit = time_limit;
  for (http::Backoff backoff(std::max(attempts_in_silence, kMetadataAttempts));;) {
    http::Response response = http::send(request);
    const bool is_absent = response.status == 0 && backoff.attempts() >= attempts_in_silence;
    if (is_absent || !http::is_transient(response) || !backoff.wait_after(response))
      return response;
  }
}

AccessKeys keys_in_response(const http::Response& response, const std::string& origin,
                            const Endpoint& endpoint) {
  if (response.status == 200) return keys_in_json(response.body, "Token", origin);
  fail(ErrorKind::io, "{} at {}://{} gives no keys: {}", origin, endpoint.scheme, endpoint.host,
       response.status == 0 ? response.failure : fmt::format("HTTP status {}", response.status));
}

bool may_serve_without_tls(const std::string& host) {
  in_addr address{};
  if (::inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127.")) return true;
  return host == "localhost" || host == "[::1]" || host == "169.254.170.2" ||
         host == "169.254.170.23" || host == "[fd00:ec2::23]";
}

Chosen container_url(const Configuration& configuration) {
  const std::string relative = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
  const std::string full = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
  const std::string path = configuration.variable(relative);
  if (path.empty()) return {configuration.variable(full), full};
  return {"http://169.254.170.2" + path, relative};
}

std::string container_token(const Configuration& configuration) {
  constexpr std::string_view kFile = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
  const std::string path = configuration.variable(kFile);
  std::string token = path.empty() ? configuration.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN")
                                   : read_token_file(path, kFile);
  if (std::ranges::any_of(token, [](unsigned char c) { return c < ' '; }))
    fail(ErrorKind::io, "the container's authorization token has a line break");
  return token;
}

Endpoint instance_endpoint(const Configuration& configuration) {
  const Chosen url =
      configuration.choose({"AWS_EC2_METADATA_SERVICE_ENDPOINT"}, "ec2_metadata_service_endpoint");
  if (url) return parse_endpoint(url);
  const Chosen mode = configuration.choose({"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"},
                                           "ec2_metadata_service_endpoint_mode");
  return {"http", lowercase(mode.value) == "ipv6" ? "[fd00:ec2::254]" : "169.254.169.254"};
}

}  // namespace

std::optional<AccessKeys> keys_of_container(const Configuration& configuration) {
  const Chosen url = container_url(configuration);
  if (!url) return std::nullopt;
  const Endpoint endpoint = parse_endpoint({url.value.substr(0, url.value.find('?')), url.origin});
  if (endpoint.scheme != "https" &&
      !may_serve_without_tls(std::string(endpoint.host_without_port()))) {
    fail(ErrorKind::io,
         "{} names the host {}, but without HTTPS only loopback and the addresses of ECS and EKS "
         "may give keys",
         url.origin, quote(endpoint.host));
  }
  http::Request request{.url = url.value};
  if (const std::string token = container_token(configuration); !token.empty())
    request.headers.emplace_back("Authorization", token);
  return keys_in_response(ask_service(request, std::chrono::seconds(2), kMetadataAttempts),
                          "the container's credential service", endpoint);
}

std::optional<AccessKeys> keys_of_instance(const Configuration& configuration) {
  if (lowercase(configuration.variable("AWS_EC2_METADATA_DISABLED")) == "true") return std::nullopt;
  const Endpoint endpoint = instance_endpoint(configuration);
  const std::chrono::seconds time_limit(
      configuration.count("AWS_METADATA_SERVICE_TIMEOUT", "metadata_service_timeout", 1));
  const unsigned attempts =
      configuration.count("AWS_METADATA_SERVICE_NUM_ATTEMPTS", "metadata_service_num_attempts", 1);

  const http::Response token =
      ask_service({.method = "PUT",
                   .url = endpoint.url() + "/latest/api/token",
                   .headers = {{"x-aws-ec2-metadata-token-ttl-seconds", "300"}}},
                  time_limit, attempts);
  http::Request request{.url = endpoint.url() + "/latest/meta-data/iam/security-credentials/"};
  // An older service has no tokens, and a container may be one hop too far to get one.
  if (token.status == 200 && is_plain_word(trim(token.body))) {
    request.headers.emplace_back("x-aws-ec2-metadata-token", trim(token.body));
  } else if (configuration.is_on("AWS_EC2_METADATA_V1_DISABLED", "ec2_metadata_v1_disabled")) {
    return std::nullopt;
  }

  const std::string origin = "the instance's metadata service";
  const bool is_there = !request.headers.empty();
  const http::Response roles =
      ask_service(request, time_limit, is_there ? kMetadataAttempts : attempts);
  if (is_there && http::is_transient(roles)) return keys_in_response(roles, origin, endpoint);
  const std::string_view role = trim(roles.body);
  // Other clouds, and the login pages of guest networks, answer at this address too.
  if (roles.status != 200 || role.empty() || !is_plain_word(role) ||
      role.find_first_of("/?#<") != std::string_view::npos)
    return std::nullopt;
  request.url += role;
  return keys_in_response(ask_service(request, time_limit, kMetadataAttempts), origin, endpoint);
}

}  // namespace ckpt::s3
