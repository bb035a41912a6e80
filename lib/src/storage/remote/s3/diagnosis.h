#pragma once

#include <string>

#include "storage/remote/s3/answer.h"
#include "storage/remote/s3/endpoint.h"
#include "storage/remote/s3/keys.h"

namespace ckpt::s3 {

/// Which of the keys, the clock, the region, the bucket, the endpoint or the permissions is wrong.
/// Empty if the answer does not say.
std::string diagnose(const Answer& answer, const AccessKeys& keys, const Endpoint& endpoint,
                     const std::string& region);

/// The region that a refusal names instead. Empty if there is none, or it is no plain name.
std::string region_named_by(const Answer& answer);

bool says_keys_expired(const Answer& answer);
/// Whether the keys are good, or there are none, and only the permission is lacking.
bool is_plain_denial(const Answer& answer);

}  // namespace ckpt::s3
