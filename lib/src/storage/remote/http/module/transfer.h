#pragma once

#include "storage/remote/http/module/interface.h"

namespace ckpt::http {

ExchangeEnd run_transfer(const Exchange& exchange, Listener& listener);

}  // namespace ckpt::http
