#include "storage/remote/s3/settings.h"

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/retry.h"

namespace ckpt::s3 {
namespace {

bool wants_crc(const Configuration& configuration) {
  const Chosen chosen =
      configuration.choose({"AWS_REQUEST_CHECKSUM_CALCULATION"}, "request_checksum_calculation");
  const std::string when = lowercase(chosen.value);
  if (chosen && when != "when_supported" && when != "when_required") {
    fail_usage("{} must be when_supported or when_required, not {}", chosen.origin,
               quote(chosen.value));
  }
  return when != "when_required";
}

}  // namespace

Settings::Settings(const Configuration& configuration, std::string service)
    : endpoints(configuration, std::move(service)),
      ca_file(
          configuration.expanded_path(configuration.choose({"AWS_CA_BUNDLE"}, "ca_bundle").value)),
      most_attempts(
          configuration.count("AWS_MAX_ATTEMPTS", "max_attempts", http::Backoff::kUsualAttempts)),
      sends_crc(wants_crc(configuration)) {}

}  // namespace ckpt::s3
