#pragma once

#include <string>
#include <string_view>

#include "storage/remote/s3/configuration.h"

namespace ckpt::s3 {

/// Where a service is.
struct Endpoint {
  std::string scheme = "https";
  std::string host = {};    ///< As the `Host` header has it: with a port, unless that is the usual.
  std::string path = {};    ///< Empty, or from a slash on. It does not end with one.
  std::string origin = {};  ///< Where the user set it. Empty for AWS's own.

  std::string url() const { return scheme + "://" + host + path; }
  /// "the endpoint URL set by VARIABLE"
  std::string shown() const;
  std::string_view host_without_port() const;
};

/// Throws a usage error unless it is an HTTP or HTTPS URL without a user or a query.
Endpoint parse_endpoint(const Chosen& url);

/// Whether it can be part of a host's name.
bool is_region_name(std::string_view text);

/// Finds the hosts of one of AWS's services, such as "s3" or "sts".
class Endpoints {
 public:
  Endpoints(const Configuration& configuration, std::string service);

  const Chosen& usual_region() const { return region_; }
  Endpoint in_region(const std::string& region) const;
  /// With the bucket in the host or in the path.
  Endpoint of_bucket(const std::string& bucket, const std::string& region) const;

 private:
  std::string service_;
  Chosen region_;
  std::optional<Endpoint> configured_;
  std::string addressing_style_;
  bool uses_fips_;
  bool uses_dual_stack_;
};

}  // namespace ckpt::s3
