#pragma once

#include "storage/remote/object_store.h"
#include "storage/remote/web/web_location.h"

namespace ckpt {

/// The files of a web server, which has no listings. Makes no request.
StorePtr web_store(WebSite site);

}  // namespace ckpt
