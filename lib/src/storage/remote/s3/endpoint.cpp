#include "storage/remote/s3/endpoint.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckpt::s3 {
namespace {

bool is_made_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
}

Chosen configured_url(const Configuration& configuration, const std::string& service) {
  if (configuration.is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls"))
    return {};
  const std::string own = service == "s3" ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS";
  if (Chosen url = configuration.choose({own, "AWS_ENDPOINT_URL"}, {})) return url;
  if (const Chosen services = configuration.choose({}, "services")) {
    const auto section = configuration.config_file.find("services " + services.value);
    if (section == configuration.config_file.end()) {
      fail_usage("{} names [services {}], which the AWS config file lacks", services.origin,
                 printable(services.value));
    }
    const auto url = section->second.find(service + ".endpoint_url");
    if (url != section->second.end())
      return {url->second, fmt::format("endpoint_url in [{}]", printable(section->first))};
  }
  if (Chosen url = configuration.choose({}, "endpoint_url")) return url;
  // Older set-ups have it here, for a plugin of the AWS CLI. Their data must not go to AWS.
  return configuration.choose({}, service + ".endpoint_url");
}

bool fits_in_host_name(std::string_view bucket) {
  return bucket.size() >= 3 && bucket.size() <= 63 && !bucket.starts_with('-') &&
         !bucket.ends_with('-') && is_made_of(bucket, "abcdefghijklmnopqrstuvwxyz0123456789.-");
}

}  // namespace

std::string Endpoint::shown() const {
  return fmt::format("the endpoint {}{}", url(), origin.empty() ? "" : " set by " + origin);
}

std::string_view Endpoint::host_without_port() const {
  return std::string_view(host).substr(0, host.ends_with(']') ? host.size() : host.rfind(':'));
}

Endpoint parse_endpoint(const Chosen& url) {
  const std::string& text = url.value;
  // The text is not shown, since it may hold a password.
  if (text.find_first_of("@?#") != std::string::npos)
    fail_usage("{} must be a URL without a user, a password or a query", url.origin);
  const std::size_t colon = std::min(text.find("://"), text.size());
  Endpoint endpoint{.scheme = lowercase(text.substr(0, colon)), .origin = url.origin};
  if (colon == text.size() || (endpoint.scheme != "http" && endpoint.scheme != "https"))
    fail_usage("{} must start with https:// or http://, but is {}", url.origin, quote(text));

  const std::size_t slash = std::min(text.find('/', colon + 3), text.size());
  endpoint.host = without_suffix(lowercase(text.substr(colon + 3, slash - colon - 3)),
                                 endpoint.scheme == "http" ? ":80" : ":443");
  endpoint.path = text.substr(slash);
  while (endpoint.path.ends_with('/')) endpoint.path.pop_back();
  if (!is_made_of(endpoint.host, "abcdefghijklmnopqrstuvwxyz0123456789.-_:[]") ||
      std::ranges::any_of(endpoint.path, [](unsigned char c) { return c <= ' ' || c > '~'; }))
    fail_usage("{} is not a valid URL: {}", url.origin, quote(text));
  return endpoint;
}

bool is_region_name(std::string_view text) {
  return text.size() <= 63 && is_made_of(lowercase(text), "abcdefghijklmnopqrstuvwxyz0123456789-_");
}

Endpoints::Endpoints(const Configuration& configuration, std::string service)
    : service_(std::move(service)),
      region_(configuration.choose({"AWS_REGION", "AWS_DEFAULT_REGION"}, "region")),
      uses_fips_(configuration.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint")),
      uses_dual_stack_(
          configuration.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint")) {
  if (!region_) region_ = {"us-east-1", "the default"};
  if (!is_region_name(region_.value))
    fail_usage("{} is not the name of a region: {}", region_.origin, quote(region_.value));
  if (const Chosen url = configured_url(configuration, service_)) configured_ = parse_endpoint(url);

  const Chosen style = configuration.choose({}, "s3.addressing_style");
  if (style && style.value != "auto" && style.value != "path" && style.value != "virtual")
    fail_usage("{} must be auto, path or virtual, not {}", style.origin, quote(style.value));
  addressing_style_ = style.value;
}

Endpoint Endpoints::in_region(const std::string& region) const {
  if (configured_) return *configured_;
  const bool is_dual_stack = uses_dual_stack_ && service_ == "s3";
  // In GovCloud, the usual host of STS is the one for FIPS.
  const bool says_fips = uses_fips_ && (service_ == "s3" || !region.starts_with("us-gov-"));
  return {.host = fmt::format("{}{}{}.{}.amazonaws.com{}", service_, says_fips ? "-fips" : "",
                              is_dual_stack ? ".dualstack" : "", lowercase(region),
                              region.starts_with("cn-") ? ".cn" : "")};
}

Endpoint Endpoints::of_bucket(const std::string& bucket, const std::string& region) const {
  Endpoint endpoint = in_region(region);
  const bool is_address =
      endpoint.host.starts_with('[') || is_made_of(endpoint.host, "0123456789.:");
  // AWS's certificate does not cover a name with a dot.
  const bool is_usual = !configured_ && bucket.find('.') == std::string::npos;
  const bool in_host = addressing_style_ == "virtual" || (addressing_style_ != "path" && is_usual);
  if (in_host && !is_address && fits_in_host_name(bucket)) {
    endpoint.host.insert(0, bucket + ".");
  } else {
    endpoint.path += "/" + bucket;
  }
  return endpoint;
}

}  // namespace ckpt::s3
