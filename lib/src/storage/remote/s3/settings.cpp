#include "storage/remote/s3/settings.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "storage/remote/http/retry.h"

namespace ckpt::s3 {
namespace {

unsigned attempts_in(const Configuration& configuration) {
  const Chosen chosen = configuration.choose({"AWS_MAX_ATTEMPTS"}, "max_attempts");
  if (!chosen) return http::Backoff::kUsualAttempts;
  const std::int64_t count = parse_integer(chosen.value).value_or(0);
  if (count < 1)
    fail_usage("{} must be a whole number from 1 on, not {}", chosen.origin, quote(chosen.value));
  return static_cast<unsigned>(std::min<std::int64_t>(count, 1'000'000));
}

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
      most_attempts(attempts_in(configuration)),
      sends_crc(wants_crc(configuration)) {}

}  // namespace ckpt::s3
