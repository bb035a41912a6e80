#pragma once

#include <curl/curl.h>

#include "storage/remote/http/module/interface.h"

namespace ckpt::http {

/// Has servers and proxies checked against `trust`, which must outlive the request.
void verify_with(CURL* handle, const Trust& trust);

}  // namespace ckpt::http
