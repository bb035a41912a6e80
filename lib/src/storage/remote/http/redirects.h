#pragma once

#include "storage/remote/http/client.h"

namespace ckpt::http {

/// Whether it has a `Location` to follow.
bool is_redirect(const Response& response);

/// As `send`, but follows the redirects of a GET or HEAD, for which it asks for no sink. Another
/// scheme, host or port gets only the headers that say which bytes are wanted. A loop, or a step
/// down from HTTPS or to another protocol, is a failure that does not pass.
/// `final_url` gets the last URL that was asked for, which may hold secrets.
Response send_following(Request request, std::string* final_url = nullptr);

}  // namespace ckpt::http
